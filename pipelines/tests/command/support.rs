//! A scratch folder in which a test runs the command and looks at what it left.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub struct Scratch {
    folder: TempDir,
    /// Set for each command. Until a sandbox replaces them they name a closed loopback port, so
    /// that no test can reach a real service or look for real credentials.
    pub env: Vec<(String, String)>,
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(&self, status: i32, message: &str) {
        assert!(
            self.status == Some(status) && self.stderr.contains(message),
            "{:?}: {}",
            self.status,
            self.stderr
        );
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A command in the background, which is killed if the test ends first.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

impl Scratch {
    pub fn new() -> Self {
        let closed = [
            ("PUBSUB_EMULATOR_HOST", "127.0.0.1:9"),
            ("BIGQUERY_EMULATOR_HOST", "http://127.0.0.1:9"),
            ("BIGQUERY_STORAGE_EMULATOR_HOST", "127.0.0.1:9"),
            ("SNOWFLAKE_HOME", "no-such-folder"),
        ];
        let env = closed.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Self { folder: tempfile::tempdir().unwrap(), env }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// `words` are split at spaces, and `more` follow as they are.
    pub fn command(&self, words: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidemill"));
        command.args(words.split_whitespace()).args(more).current_dir(self.folder.path());
        command.env_clear().envs(self.env.iter().cloned()).stdin(Stdio::null());
        command
    }

    pub fn run(&self, words: &str, more: &[&str]) -> Outcome {
        let output = self.command(words, more).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Its standard error is added to the file `log`.
    pub fn spawn(&self, words: &str, more: &[&str]) -> Running {
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        Running(self.command(words, more).stderr(log).spawn().unwrap())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// The sorted lines of a folder's finished files.
    pub fn lines(&self, folder: &str) -> Vec<String> {
        let files =
            fs::read_dir(self.path(folder)).into_iter().flatten().map(|entry| entry.unwrap());
        let finished = files.filter(|file| !file.file_name().to_string_lossy().starts_with('.'));
        let text: String = finished.map(|file| fs::read_to_string(file.path()).unwrap()).collect();
        let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    /// `read`, `written`, `filtered`, `late`, `duplicates` and `dead_letters` from `report.json`,
    /// after a check that every step balances.
    pub fn report(&self) -> [u64; 6] {
        let report: tidemill::Ledger =
            serde_json::from_slice(&fs::read(self.path("report.json")).unwrap()).unwrap();
        assert!(
            report.balances() && report.steps.iter().all(|step| step.counts.pending == 0),
            "{report:#?}"
        );
        [
            report.read,
            report.written,
            report.filtered,
            report.late,
            report.duplicates,
            report.dead_letters,
        ]
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.run("dead-letters --state state", &[]).ok().lines()
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// `{"n":0}` and so on, one a line.
pub fn numbered(range: std::ops::Range<u32>) -> String {
    range.map(|n| format!("{{\"n\":{n}}}\n")).collect()
}

pub fn sorted_lines(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}
