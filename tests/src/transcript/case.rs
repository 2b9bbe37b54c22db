//! Reads a document as a stage and the steps to take with it.

use serde::Deserialize;
use serde_json::Value;
use tidemill::{PaneBehavior, Timestamp, TimestampCombiner};

use super::patterns::Fields;
use super::{dofn, list, notation, optional, text, typed};
use crate::script::{Event, Item, Operation, Stage, Strategy};

pub(super) struct Case {
    pub stage: Stage,
    /// Each with its place in the transcript, from 1.
    pub steps: Vec<(usize, Step)>,
    /// A transcript must list all of its output. A scenario checks only where a step asks.
    pub is_scenario: bool,
}

pub(super) enum Step {
    Play(Event),
    Expect(Vec<Fields>),
    Panes(Vec<Fields>),
    Select(Selection),
    DroppedClosed(u64),
}

#[derive(Deserialize)]
pub(super) struct Selection {
    #[serde(rename = "where")]
    pub filter: Option<Fields>,
    pub records: Vec<Fields>,
}

impl Case {
    pub fn read(document: &Value) -> Result<Self, String> {
        let lines: Vec<Fields> = typed("transcript", &document["transcript"])?;
        let (mut steps, mut watermark) = (Vec::new(), Timestamp::MIN.millis());
        for (place, line) in (1..).zip(&lines) {
            for (action, argument) in line.iter().filter(|(action, _)| *action != "state") {
                let step = Step::read(action, argument, &mut watermark);
                steps.push((place, step.map_err(|problem| format!("step {place}: {problem}"))?));
            }
        }
        let has = |action| lines.iter().any(|line| line.contains_key(action));
        let is_scenario = !has("expect")
            && (["panes", "select", "dropped_closed"].into_iter().any(has)
                || ["restates", "dofn"].iter().any(|field| document.get(field).is_some()));
        let operations = [("none", Operation::Group), ("sum", Operation::Sum)];
        let operation = match optional(document, "dofn")? {
            Some(dofn) => Operation::Stateful(dofn::program(&dofn)?),
            None => choice(document, "combine", &operations)?,
        };
        Ok(Self {
            stage: Stage { strategy: Some(strategy(document)?), operation },
            steps,
            is_scenario,
        })
    }
}

impl Step {
    fn read(action: &str, argument: &Value, watermark: &mut i64) -> Result<Self, String> {
        Ok(match action {
            "input" => {
                let items = list(action, argument)?.into_iter().map(|it| item(&it, *watermark));
                Self::Play(Event::Input(items.collect::<Result<_, _>>()?))
            }
            "watermark" => {
                let end = Timestamp::MAX.millis();
                let time = if argument == "end" { end } else { typed(action, argument)? };
                // No watermark falls, so a step that moves it back leaves it where it is.
                *watermark = time.clamp(*watermark, end);
                Self::Play(Event::Watermark(*watermark))
            }
            "clock" => Self::Play(Event::Clock(typed(action, argument)?)),
            "expect" => Self::Expect(list(action, argument)?),
            "panes" => Self::Panes(list(action, argument)?),
            "select" => Self::Select(typed(action, argument)?),
            "dropped_closed" => Self::DroppedClosed(typed(action, argument)?),
            _ => return Err(format!("Unknown action: {action}")),
        })
    }
}

/// As in a `TestStream`, an element with no timestamp is at the watermark.
fn item(item: &Value, watermark: i64) -> Result<Item, String> {
    let timestamp = match item {
        Value::Object(_) => optional(item, "ts")?.unwrap_or(watermark),
        number => typed("input", number)?,
    };
    let key = item.get("key").map(text).unwrap_or_default();
    Ok(Item { key, value: optional(item, "value")?.unwrap_or(timestamp), timestamp })
}

fn strategy(document: &Value) -> Result<Strategy, String> {
    let notation = |field| optional::<String>(document, field);
    let always = ("FIRE_ALWAYS", PaneBehavior::FireAlways);
    let if_non_empty = ("FIRE_IF_NON_EMPTY", PaneBehavior::FireIfNonEmpty);
    let modes = [("accumulating", true), ("discarding", false)];
    let combiners = [
        ("OUTPUT_AT_EOW", TimestampCombiner::EndOfWindow),
        ("OUTPUT_AT_EARLIEST", TimestampCombiner::Earliest),
        ("OUTPUT_AT_LATEST", TimestampCombiner::Latest),
    ];
    Ok(Strategy {
        windows: notation::windows(notation("window_fn")?.as_deref().unwrap_or("GlobalWindows"))?,
        trigger: notation::trigger(notation("trigger_fn")?.as_deref().unwrap_or("Default"))?,
        accumulates: choice(document, "accumulation_mode", &modes)?,
        lateness: optional(document, "allowed_lateness")?.unwrap_or(0),
        timestamps: choice(document, "timestamp_combiner", &combiners)?,
        on_time: choice(document, "on_time_behavior", &[always, if_non_empty])?,
        closing: choice(document, "closing_behavior", &[if_non_empty, always])?,
    })
}

/// The one of `choices` that `field` names, in either case. The first is the default.
fn choice<T: Clone>(document: &Value, field: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let word = optional(document, field)?.unwrap_or_else(|| choices[0].0.to_owned());
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
    chosen.map(|(_, choice)| choice.clone()).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{field}: {word} is not one of {}", names.join(", "))
    })
}
