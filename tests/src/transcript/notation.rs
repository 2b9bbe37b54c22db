//! Windows and triggers as Python writes them: `AfterWatermark(early=AfterCount(3))`.

use crate::script::{Shift, Trigger, Windows};

/// The window function that `text` names.
pub(super) fn windows(text: &str) -> Result<Windows, String> {
    let mut call = Call::read(text)?;
    let windows = match call.name {
        "GlobalWindows" => Windows::Global,
        "FixedWindows" | "CustomTimestampingFixedWindowsWindowFn" => {
            let size = call.number(&["size"])?;
            Windows::Fixed(size, call.offset(size)?)
        }
        "SlidingWindows" => {
            let (size, period) = (call.number(&["size"])?, call.number(&["period"])?);
            Windows::Sliding(size, period, call.offset(period)?)
        }
        "Sessions" => Windows::Sessions(call.number(&["gap", "gap_size"])?),
        name => return Err(format!("{name} is not a window function")),
    };
    call.end(windows)
}

/// The trigger that `text` names.
pub(super) fn trigger(text: &str) -> Result<Trigger, String> {
    let mut call = Call::read(text)?;
    let trigger = match call.name {
        "Default" | "DefaultTrigger" => Trigger::Default,
        "Never" => Trigger::Never,
        "Always" => Trigger::Always,
        "AfterCount" => Trigger::Count(call.number(&["n", "count"])?),
        "AfterProcessingTime" => {
            let delay = call.optional(&["delay"]).map_or(Ok(0), number)?;
            let mut shifts = vec![Shift::Delay(delay)];
            if let Some(period) = call.optional(&["period"]).map(number).transpose()? {
                shifts.push(Shift::Align(period, call.offset(period)?));
            }
            Trigger::ProcessingTime(shifts)
        }
        "AfterSynchronizedProcessingTime" => Trigger::Synchronized,
        "AfterWatermark" => {
            let mut phase = |name| call.optional(&[name]).map(child).transpose();
            Trigger::Watermark(phase("early")?, phase("late")?)
        }
        "Repeatedly" => Trigger::Repeatedly(child(call.required(&["t", "underlying"])?)?),
        "AfterAny" | "AfterFirst" => Trigger::Any(call.triggers()?),
        "AfterAll" => Trigger::All(call.triggers()?),
        "AfterEach" => Trigger::Each(call.triggers()?),
        "OrFinally" => Trigger::OrFinally(
            child(call.required(&["main"])?)?,
            child(call.required(&["until"])?)?,
        ),
        name => return Err(format!("{name} is not a trigger")),
    };
    call.end(trigger)
}

fn child(text: &str) -> Result<Box<Trigger>, String> {
    trigger(text).map(Box::new)
}

fn number<N: std::str::FromStr>(text: &str) -> Result<N, String> {
    text.parse().map_err(|_| format!("{text} is not a whole number of the right size"))
}

/// A name, and those of its arguments that have not been taken yet, each with its keyword.
struct Call<'a> {
    name: &'a str,
    arguments: Vec<(Option<&'a str>, &'a str)>,
}

impl<'a> Call<'a> {
    fn read(text: &'a str) -> Result<Self, String> {
        let (name, rest) = text.trim().split_once('(').unwrap_or((text, ")"));
        let inside = rest.strip_suffix(')').ok_or(format!("{text} lacks its closing bracket"))?;
        let mut depth = 0;
        let ends_argument = |letter| {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            letter == ',' && depth == 0
        };
        let arguments = (inside.split(ends_argument).map(str::trim))
            .filter(|argument| !argument.is_empty())
            .map(|argument| match argument.split_once('=') {
                Some((word, value)) if !word.contains('(') => (Some(word.trim()), value.trim()),
                _ => (None, argument),
            });
        Ok(Self { name: name.trim(), arguments: arguments.collect() })
    }

    /// The argument with one of `keywords`, or else the next that has none.
    fn optional(&mut self, keywords: &[&str]) -> Option<&'a str> {
        let words = || self.arguments.iter().map(|(word, _)| word);
        let named = words().position(|word| word.is_some_and(|word| keywords.contains(&word)));
        let place = named.or(words().position(Option::is_none))?;
        Some(self.arguments.remove(place).1).filter(|value| *value != "None")
    }

    fn required(&mut self, keywords: &[&str]) -> Result<&'a str, String> {
        self.optional(keywords).ok_or(format!("{} needs its {}", self.name, keywords[0]))
    }

    fn number(&mut self, keywords: &[&str]) -> Result<u64, String> {
        number(self.required(keywords)?)
    }

    /// Python reduces an offset modulo the period.
    fn offset(&mut self, period: u64) -> Result<u64, String> {
        let offset: i64 = self.optional(&["offset"]).map_or(Ok(0), number)?;
        Ok(offset.checked_rem_euclid(period as i64).unwrap_or(0) as u64)
    }

    fn triggers(&mut self) -> Result<Vec<Trigger>, String> {
        self.arguments.drain(..).map(|(_, argument)| trigger(argument)).collect()
    }

    fn end<T>(self, made: T) -> Result<T, String> {
        match self.arguments.first() {
            Some((word, value)) => {
                Err(format!("{} does not take {}", self.name, word.unwrap_or(value)))
            }
            None => Ok(made),
        }
    }
}
