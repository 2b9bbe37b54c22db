//! `LIKE` and regular expressions. Both run as automata, so no pattern can backtrack.

use regex::Regex;

use super::node::Node;
use super::{Problem, Refusal};

/// A pattern that comes from a record is compiled for each, so its size is bounded.
const MAX_COMPUTED_BYTES: usize = 1000;

#[derive(Debug, Clone, Copy)]
pub(super) enum Syntax {
    Like { ignores_case: bool, escape: Option<char> },
    Regex,
}

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    pub source: Box<Node>,
    syntax: Syntax,
    /// Present when the source is a constant.
    compiled: Option<Regex>,
}

impl Pattern {
    pub fn new(source: Node, syntax: Syntax) -> Result<Self, Refusal> {
        let text = source.constant().and_then(|value| value.text().ok());
        let compiled = text.map(|text| syntax.compile(text)).transpose();
        let compiled = compiled.map_err(|why| format!("bad pattern {}: {why}", source.written))?;
        Ok(Self { source: Box::new(source), syntax, compiled })
    }

    /// `source` is what [`Self::source`] gave for this record.
    pub fn is_match(&self, source: &str, text: &str) -> Result<bool, Problem> {
        match &self.compiled {
            Some(regex) => Ok(regex.is_match(text)),
            None if source.len() > MAX_COMPUTED_BYTES => {
                Err("a pattern from a record may have at most 1,000 bytes; use a shorter one")
            }
            None => match self.syntax.compile(source) {
                Ok(regex) => Ok(regex.is_match(text)),
                Err(_) => Err("the pattern is not valid; for plain text, use starts_with(…) or ="),
            },
        }
    }
}

impl Syntax {
    fn compile(self, source: &str) -> Result<Regex, Refusal> {
        let regex = match self {
            Self::Regex => Regex::new(source),
            Self::Like { ignores_case, escape } => {
                let flags = if ignores_case { "si" } else { "s" };
                Regex::new(&format!("(?{flags})^{}$", like_as_regex(source, escape)?))
            }
        };
        regex.map_err(|error| error.to_string())
    }
}

fn like_as_regex(pattern: &str, escape: Option<char>) -> Result<String, Refusal> {
    let literal = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
    let (mut regex, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match character {
            _ if Some(character) == escape => {
                let lone = "it ends with the escape character; double that to match it";
                regex += &literal(characters.next().ok_or(lone)?);
            }
            '%' => regex += ".*",
            '_' => regex += ".",
            _ => regex += &literal(character),
        }
    }
    Ok(regex)
}
