//! Conformance cases in the format of Apache Beam's `trigger_transcripts.yaml`, and scenarios,
//! which extend it.

mod case;
mod check;
mod dofn;
mod notation;
mod patterns;

use std::panic::{AssertUnwindSafe, catch_unwind};

use case::Case;
use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::script::Mode;

/// What became of a case.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// It went as written in every mode.
    Passed,
    /// It cannot be run, for this reason.
    Skipped(&'static str),
    /// It went wrong like this.
    Failed(String),
}

/// One YAML document, which holds one case.
pub struct Document(Value);

impl Document {
    /// The documents in `yaml`. One that makes no sense as a case fails only when it is judged.
    pub fn all_in(yaml: &str) -> Result<Vec<Self>, String> {
        // YAML refuses `{values:[1]}`, and reads `{index:0}` as an unknown field with no value.
        let field = Regex::new(r"(?m)((?:^[ -]*|[{,]\s*)\w+): ?").expect("the pattern is valid");
        let yaml = field.replace_all(yaml, "$1: ");
        // Strict booleans leave `y` and `n` usable as keys, and generated files can be large.
        let options = serde_saphyr::options! { strict_booleans: true, budget: None };
        let documents = serde_saphyr::from_multiple_with_options(&yaml, options);
        Ok(documents.map_err(|error| error.to_string())?.into_iter().map(Self).collect())
    }

    /// The case's name, which others may share.
    pub fn name(&self) -> String {
        self.0.get("name").map_or_else(|| "unnamed".to_owned(), text)
    }

    /// Runs the case in each of `modes`.
    pub fn judge(&self, modes: &[Mode]) -> Verdict {
        let combiner = text(&self.0["timestamp_combiner"]);
        if combiner.eq_ignore_ascii_case("OUTPUT_AT_EARLIEST_TRANSFORMED") {
            return Verdict::Skipped("only Python has OUTPUT_AT_EARLIEST_TRANSFORMED");
        }
        let wanted_error = self.0.get("error").filter(|error| !error.is_null()).map(text);
        for &mode in modes {
            let problem = match (self.run(mode), &wanted_error) {
                (Ok(()), None) => continue,
                (Err(error), Some(wanted)) if error.contains(wanted) => continue,
                (Err(error), None) => error,
                (Ok(()), Some(wanted)) => format!("it passed, and should fail with \"{wanted}\""),
                (Err(error), Some(wanted)) => format!("it should fail with \"{wanted}\": {error}"),
            };
            return Verdict::Failed(format!("{mode}: {problem}"));
        }
        Verdict::Passed
    }

    fn run(&self, mode: Mode) -> Result<(), String> {
        let case = Case::read(&self.0)?;
        // The test kit reports a job that was refused, or that failed, by panicking.
        catch_unwind(AssertUnwindSafe(|| check::run(&case, mode))).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            Err(message.or(panic.downcast_ref().copied()).unwrap_or("a panic").to_owned())
        })
    }
}

/// A scalar as text, so that `7` and `"7"` name the same key or timer.
fn text(scalar: &Value) -> String {
    scalar.as_str().map_or_else(|| scalar.to_string(), str::to_owned)
}

fn typed<T: DeserializeOwned>(name: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("{name}: {error}"))
}

fn optional<T: DeserializeOwned>(parent: &Value, field: &str) -> Result<Option<T>, String> {
    typed(field, &parent[field])
}

/// A list with nothing after its colon is empty.
fn list<T: DeserializeOwned>(name: &str, value: &Value) -> Result<Vec<T>, String> {
    typed(name, value).map(Option::unwrap_or_default)
}
