//! Beam's leaderboard: running scores for a game whose players are sometimes offline.
//!
//! Teams are scored by the hour, with early panes while the hour runs and late ones for scores
//! that come afterwards. Users are scored over all time, every ten minutes.
//!
//! ```sh
//! echo '{"user":"ana","team":"red","score":7,"at":"2026-10-25T12:00:00Z"}' > scores.jsonl
//! cargo run --example leaderboard -- scores.jsonl board
//! cat board/teams/*.jsonl board/users/*.jsonl
//! ```

use std::path::PathBuf;

use clap::Parser;
use tidemill::prelude::*;

/// Keeps the scores of teams and users.
#[derive(Parser)]
struct Arguments {
    /// JSON lines with user, team, score and at
    input: PathBuf,
    /// The folder that gets teams/ and users/
    output: PathBuf,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Clone, Serialize, Deserialize)]
struct Score {
    user: String,
    team: String,
    score: i64,
    at: Timestamp,
}

#[derive(Clone, Serialize)]
struct TeamRow {
    team: String,
    total: i64,
    hour: Timestamp,
    timing: Timing,
}

#[derive(Clone, Serialize)]
struct UserRow {
    user: String,
    total: i64,
    /// A user's row with the highest number is the current one.
    update: u32,
}

fn team_totals(scores: &PCollection<Score>) -> PCollection<(String, i64)> {
    let trigger =
        AfterWatermark::new().early(AfterDelay::of(minutes(5))).late(AfterDelay::of(minutes(10)));
    scores
        .window(Fixed::of(hours(1)).trigger(trigger).allowed_lateness(hours(2)).accumulating())
        .map("By team", |score| (score.team, score.score))
        .sum_per_key("Team totals")
}

fn user_totals(scores: &PCollection<Score>) -> PCollection<(String, i64)> {
    scores
        .window(Global.trigger(Repeatedly::forever(AfterDelay::of(minutes(10)))).accumulating())
        .map("By user", |score| (score.user, score.score))
        .sum_per_key("User totals")
}

fn main() -> tidemill::Result<()> {
    let Arguments { input, output, job } = Arguments::parse();
    let pipeline = Pipeline::new();
    let scores = pipeline.read("Read", file::lines(input)).parse_json::<Score>("Parse");
    let scores = scores.event_time("Scored at", |score| score.at, max_delay(minutes(1)));
    team_totals(&scores)
        .map_windowed("Team row", |(team, total), at| TeamRow {
            team,
            total,
            hour: at.window.start,
            timing: at.pane.timing,
        })
        .write("Store teams", file::folder(output.join("teams")));
    user_totals(&scores)
        .map_windowed("User row", |(user, total), at| UserRow {
            user,
            total,
            update: at.pane.index,
        })
        .write("Store users", file::folder(output.join("users")));
    tidemill::run_with(pipeline, &job).map(drop)
}

#[cfg(test)]
mod tests {
    use tidemill::testing::{TestPipeline, at};

    use super::*;

    fn minute(count: u64) -> Timestamp {
        at(0) + minutes(count)
    }

    fn score(user: &str, team: &str, score: i64, at: Timestamp) -> (Score, Timestamp) {
        (Score { user: user.into(), team: team.into(), score, at }, at)
    }

    #[test]
    fn a_team_gets_early_on_time_and_late_totals() {
        let test = TestPipeline::new().restoring();
        let scores = test.stream("Scores");
        let first_hour = test.watch(&team_totals(&scores)).in_window(minute(0), minute(60));

        scores.add([score("ana", "red", 3, minute(1)), score("bo", "blue", 5, minute(2))]);
        first_hour.assert_empty();
        test.advance_clock(minutes(6));
        first_hour.early().assert_values([("red".into(), 3), ("blue".into(), 5)]);

        scores.add([score("cy", "red", 4, minute(59))]).advance_watermark_to(minute(60));
        first_hour.on_time().assert_values([("red".into(), 7), ("blue".into(), 5)]);

        scores.add([score("bo", "blue", 10, minute(30))]);
        first_hour.late().assert_empty();
        test.advance_clock(minutes(11));
        first_hour.late().assert_values([("blue".into(), 15)]);

        scores.advance_watermark_to(minute(180)).add([score("ana", "red", 99, minute(5))]);
        assert_eq!(test.finish().late, 1);
        first_hour.late().assert_values([("blue".into(), 15)]);
    }

    #[test]
    fn a_user_s_total_takes_scores_of_any_age() {
        let test = TestPipeline::new().restoring();
        let scores = test.stream("Scores");
        let totals = test.watch(&user_totals(&scores));

        scores.add([score("ana", "red", 3, minute(1)), score("bo", "blue", 5, minute(2))]);
        test.advance_clock(minutes(11));
        totals.pane(0).assert_values([("ana".into(), 3), ("bo".into(), 5)]);

        scores.advance_watermark_to(minute(10_000)).add([score("ana", "red", 4, minute(0))]);
        test.advance_clock(minutes(11));
        totals.pane(1).assert_values([("ana".into(), 7)]);
        assert_eq!(test.finish().late, 0);
    }
}
