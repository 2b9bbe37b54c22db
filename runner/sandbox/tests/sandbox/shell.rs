//! Starting, stopping and finding a sandbox.

use std::fs;
use std::time::Duration;

use tidemill_sandbox::{Error, Remote, Sandbox};

#[test]
fn a_folder_holds_one_sandbox_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let first = Sandbox::start_shared(dir.path()).unwrap();
    assert!(matches!(Sandbox::start_shared(dir.path()), Err(Error::AlreadyRunning(_))));
    Remote::open(dir.path()).unwrap();
    drop(first);
    assert!(!dir.path().join("env").exists());
    Sandbox::start_shared(dir.path()).unwrap();
}

#[test]
fn the_env_file_of_a_killed_sandbox_is_known_to_be_stale() {
    let dir = tempfile::tempdir().unwrap();
    let env = dir.path().join("env");
    let sandbox = Sandbox::start_shared(dir.path()).unwrap();
    let left_behind = fs::read(&env).unwrap();
    drop(sandbox);
    let dir_name = dir.path().display();
    let advice = format!(
        "no sandbox is running in {dir_name}; start one with `tidemill sandbox serve --dir {dir_name}`"
    );
    assert_eq!(Remote::open(dir.path()).unwrap_err().to_string(), advice);
    fs::write(&env, left_behind).unwrap();
    assert_eq!(Remote::open(dir.path()).unwrap_err().to_string(), advice);

    let _next = Sandbox::start_shared(dir.path()).unwrap();
    Remote::open(dir.path()).unwrap();
}

#[test]
fn a_users_own_env_file_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    let env = dir.path().join("env");
    fs::write(&env, "export MINE=1\n").unwrap();
    let error = Sandbox::start_shared(dir.path()).err().unwrap();
    assert!(error.to_string().contains("no sandbox wrote it"), "{error}");
    assert_eq!(fs::read_to_string(&env).unwrap(), "export MINE=1\n");
}

#[tokio::test]
async fn a_sandbox_starts_and_stops_inside_a_runtime() {
    let sandbox = Sandbox::start().unwrap();
    let before = sandbox.now();
    sandbox.advance_clock(Duration::from_secs(3600));
    assert!((sandbox.now() - before).num_seconds() >= 3600);
}
