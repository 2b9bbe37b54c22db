//! Sums up each user's visits to a site. A visit ends after half an hour without a click.
//!
//! ```sh
//! echo '{"user":"ana","page":"/","at":"2026-10-25T12:00:00Z"}' > clicks.jsonl
//! cargo run --example user_sessions -- clicks.jsonl visits
//! cat visits/*.jsonl
//! ```

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use tidemill::prelude::*;

const GAP: Duration = minutes(30);

/// Sums up each user's visits.
#[derive(Parser)]
struct Arguments {
    /// JSON lines with user, page and at
    input: PathBuf,
    /// The folder for the visits
    output: PathBuf,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Clone, Serialize, Deserialize)]
struct Click {
    user: String,
    page: String,
    at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
struct Visit {
    user: String,
    first_click: Timestamp,
    last_click: Timestamp,
    clicks: u64,
    pages: u64,
    exit_page: Option<String>,
}

fn visits(clicks: &PCollection<Click>) -> PCollection<Visit> {
    let pages = project(|(_, page): &(Timestamp, String)| page.clone(), CountDistinct);
    clicks
        .window(Sessions::with_gap(GAP))
        .map("By user", |click| (click.user, (click.at, click.page)))
        .combine_per_key("Visits", (Count, pages, Latest))
        .map_windowed("Row", |(user, (clicks, pages, exit_page)), at| Visit {
            user,
            first_click: at.window.start,
            last_click: at.window.end - GAP,
            clicks,
            pages,
            exit_page,
        })
}

fn main() -> tidemill::Result<()> {
    let arguments = Arguments::parse();
    let pipeline = Pipeline::new();
    let clicks = pipeline
        .read("Read", file::lines(arguments.input))
        .parse_json::<Click>("Parse")
        .event_time("Clicked at", |click| click.at, max_delay(minutes(1)));
    visits(&clicks).write("Store", file::folder(arguments.output));
    tidemill::run_with(pipeline, &arguments.job).map(drop)
}

#[cfg(test)]
mod tests {
    use tidemill::testing::{TestPipeline, at};

    use super::*;

    fn click(user: &str, page: &str, minute: u64) -> (Click, Timestamp) {
        let time = at(0) + minutes(minute);
        (Click { user: user.into(), page: page.into(), at: time }, time)
    }

    #[test]
    fn a_delayed_click_joins_two_visits_into_one() {
        let test = TestPipeline::new().restoring();
        let clicks = test.stream("Clicks");
        let visits = test.watch(&visits(&clicks));

        clicks.add([click("ana", "/", 0)]).add([click("ana", "/pay", 50)]);
        clicks.add([click("ana", "/", 25)]).advance_watermark_to(at(0) + minutes(79));
        visits.assert_empty();
        clicks.advance_watermark_to(at(0) + minutes(80));
        visits.assert_values([Visit {
            user: "ana".into(),
            first_click: at(0),
            last_click: at(0) + minutes(50),
            clicks: 3,
            pages: 2,
            exit_page: Some("/pay".into()),
        }]);
    }

    #[test]
    fn a_pause_ends_a_visit_whatever_other_users_do() {
        let test = TestPipeline::new().restoring();
        let clicks = test.stream("Clicks");
        let users = test.watch(&visits(&clicks).map("User", |visit| visit.user));

        clicks.add([click("ana", "/", 0), click("bo", "/", 15), click("ana", "/", 30)]);
        test.finish();
        users.assert_values(["ana", "ana", "bo"].map(String::from));
    }
}
