//! Compares what was emitted with what a case lists, on the fields that it gives.

use serde_json::{Map, Value, json};
use tidemill::Timing;

use super::text;
use crate::script::Output;

/// An emitted pane or record, or as much of one as a case lists.
pub(super) type Fields = Map<String, Value>;

/// All that a case can say of `output`. A group has `values`, and anything else one `value`.
pub(super) fn describe(output: &Output, is_group: bool) -> Fields {
    let Output { key, window: (start, end), values, timestamp, pane } = output;
    let fields = [
        ("key", json!(key)),
        ("window", json!([start, end - 1])),
        ("values", json!(values)),
        ("value", json!(values.first().filter(|_| !is_group))),
        ("timestamp", json!(timestamp)),
        ("index", json!(pane.index)),
        ("nonspeculative_index", json!(pane.nonspeculative_index.map_or(-1, i64::from))),
        ("timing", json!(pane.timing)),
        ("early", json!(pane.timing == Timing::Early)),
        ("late", json!(pane.timing == Timing::Late)),
        ("first", json!(pane.is_first())),
        ("final", json!(pane.is_last)),
    ];
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// One record for each of the pane's values.
pub(super) fn records(pane: &Fields) -> impl Iterator<Item = Fields> {
    pane["values"].as_array().into_iter().flatten().map(|value| {
        let mut record = pane.clone();
        record["value"] = value.clone();
        record
    })
}

/// Whether `emitted` has every known field of `listed`.
pub(super) fn matches(listed: &Fields, emitted: &Fields) -> bool {
    listed.iter().all(|(name, wanted)| match (name.as_str(), wanted, emitted.get(name)) {
        (_, _, None) => true,
        ("key", key, Some(found)) => *found == text(key),
        ("values", Value::Array(values), Some(found)) => {
            let mut values = values.clone();
            values.sort_by_key(Value::as_i64);
            found.as_array() == Some(&values)
        }
        (_, _, Some(found)) => found == wanted,
    })
}

/// Checks that `listed` and `emitted` pair off, in any order.
pub(super) fn compare(listed: &[Fields], emitted: &[Fields]) -> Result<(), String> {
    let mut partners = vec![None; emitted.len()];
    for (index, pattern) in listed.iter().enumerate() {
        if !pair(index, listed, emitted, &mut partners, &mut vec![false; emitted.len()]) {
            return Err(format!("Unmatched output {}{}", json!(pattern), listing(emitted)));
        }
    }
    match partners.iter().position(Option::is_none) {
        Some(spare) => Err(format!("Unexpected output {}", line(&emitted[spare]))),
        None => Ok(()),
    }
}

/// Finds a partner for the listed pane at `index`. A vague pane that took the only one that fits
/// is moved to another.
fn pair(
    index: usize,
    listed: &[Fields],
    emitted: &[Fields],
    partners: &mut [Option<usize>],
    tried: &mut [bool],
) -> bool {
    for place in 0..emitted.len() {
        if !tried[place] && matches(&listed[index], &emitted[place]) {
            tried[place] = true;
            if partners[place].is_none_or(|other| pair(other, listed, emitted, partners, tried)) {
                partners[place] = Some(index);
                return true;
            }
        }
    }
    false
}

/// Checks that `listed` is what a series of steps emitted, in order. Within one step the model
/// orders only the output of one key and window.
pub(super) fn compare_in_order(listed: &[Fields], steps: &[Vec<Fields>]) -> Result<(), String> {
    let emitted = steps.concat();
    compare(listed, &emitted)?;
    let mut rest = listed;
    for step in steps {
        let these = rest.split_off(..step.len()).expect("the panes have paired off");
        if !can_be_ordered(these, &step.iter().collect::<Vec<_>>()) {
            return Err(format!("Unmatched output: the order differs{}", listing(&emitted)));
        }
    }
    Ok(())
}

fn can_be_ordered(listed: &[Fields], emitted: &[&Fields]) -> bool {
    let Some((next, rest)) = listed.split_first() else { return true };
    emitted.iter().enumerate().any(|(place, pane)| {
        let (before, after) = (&emitted[..place], &emitted[place + 1..]);
        let goes_first =
            |other: &&Fields| ["key", "window"].iter().all(|&by| other[by] == pane[by]);
        matches(next, pane)
            && !before.iter().any(goes_first)
            && can_be_ordered(rest, &[before, after].concat())
    })
}

fn listing(emitted: &[Fields]) -> String {
    let lines: String = emitted.iter().map(|pane| format!("\n    {}", line(pane))).collect();
    format!("\n  emitted:{}", if lines.is_empty() { " nothing" } else { &lines })
}

fn line(pane: &Fields) -> String {
    let content = if pane["value"].is_null() { "values" } else { "value" };
    let names =
        ["key", "window", content, "timestamp", "timing", "index", "nonspeculative_index", "final"];
    format!("{{{}}}", names.map(|name| format!("{name}: {}", pane[name])).join(", "))
}
