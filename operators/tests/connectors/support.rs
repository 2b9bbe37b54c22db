//! What the tests of every connector use.

use std::time::Instant;

use tidemill_engine::{millis, seconds};

pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < seconds(90), "gave up waiting for {what}");
        std::thread::sleep(millis(5));
    }
}

/// Runs the cases side by side, since they mostly wait. A failure names its case as the thread.
pub fn each<T: std::fmt::Debug + Send>(
    cases: impl IntoIterator<Item = T>,
    test: impl Fn(T) + Sync,
) {
    std::thread::scope(|scope| {
        for case in cases {
            let thread = std::thread::Builder::new().name(format!("{case:?}"));
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}
