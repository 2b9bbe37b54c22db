//! The names from which triggers are put together.

use std::time::Duration;

use super::{Kind, Shift, Trigger};

/// Fires once, when the watermark passes the end of the window, and optionally before and after.
///
/// As in Beam's Java SDK, an early or late [`AfterAny`] or [`AfterAll`] fires for every bundle
/// after its first firing. Wrap it in [`Repeatedly::forever`] to have it start afresh each time.
#[derive(Debug, Clone, Default)]
pub struct AfterWatermark {
    early: Option<Trigger>,
    late: Option<Trigger>,
}

impl AfterWatermark {
    /// Fires only on time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also fires each time `trigger` does, until the watermark passes the window.
    pub fn early(self, trigger: impl Into<Trigger>) -> Self {
        Self { early: Some(trigger.into()), ..self }
    }

    /// Also fires each time `trigger` does, after the watermark has passed the window.
    pub fn late(self, trigger: impl Into<Trigger>) -> Self {
        Self { late: Some(trigger.into()), ..self }
    }
}

impl From<AfterWatermark> for Trigger {
    fn from(AfterWatermark { early, late }: AfterWatermark) -> Self {
        if early.is_none() && late.is_none() {
            return Self::leaf(Kind::Watermark);
        }
        let early = early.unwrap_or_else(|| Never.into());
        Self { kind: Kind::Phases, children: [early].into_iter().chain(late).collect() }
    }
}

/// Fires once a pane has enough elements. Beam's Java name is `AfterPane.elementCountAtLeast`.
pub struct AfterCount;

impl AfterCount {
    /// Fires at `count` elements or more: it is asked once for each bundle.
    pub fn of(count: u64) -> Trigger {
        Trigger::leaf(Kind::Count(count))
    }
}

/// Fires once, at a processing time that is reckoned from the arrival of a pane's first element.
#[derive(Debug, Clone)]
pub struct AfterProcessingTime(Vec<Shift>);

impl AfterProcessingTime {
    /// Fires as soon as that arrival is past.
    pub fn past_first_element() -> Self {
        Self(Vec::new())
    }

    /// Fires `delay` later.
    pub fn plus_delay(mut self, delay: Duration) -> Self {
        self.0.push(Shift::Delay(delay));
        self
    }

    /// Rounds the time up to a multiple of `period` since 1970, plus `offset`.
    pub fn aligned_to(mut self, period: Duration, offset: Duration) -> Self {
        self.0.push(Shift::Align { period, offset });
        self
    }
}

impl From<AfterProcessingTime> for Trigger {
    fn from(AfterProcessingTime(shifts): AfterProcessingTime) -> Self {
        Self::leaf(Kind::ProcessingTime(shifts))
    }
}

/// The usual [`AfterProcessingTime`].
pub struct AfterDelay;

impl AfterDelay {
    /// Fires `delay` after a pane's first element arrived.
    pub fn of(delay: Duration) -> AfterProcessingTime {
        AfterProcessingTime::past_first_element().plus_delay(delay)
    }
}

macro_rules! plain_triggers {
    ($($(#[$doc:meta])* $name:ident => $kind:ident),*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy)]
        pub struct $name;

        impl From<$name> for Trigger {
            fn from(_: $name) -> Self {
                Self::leaf(Kind::$kind)
            }
        }
    )*};
}

plain_triggers! {
    /// Fires once all earlier steps have dealt with what came before a pane's first element.
    /// It is what a processing-time trigger becomes after a grouping.
    AfterSynchronizedProcessingTime => Synchronized,
    /// Never fires, so a window emits only when it expires.
    Never => Never,
    /// Fires for every bundle.
    Always => Always
}

/// Starts a trigger over each time it has fired.
pub struct Repeatedly;

impl Repeatedly {
    /// Fires whenever `trigger` does, and never finishes.
    pub fn forever(trigger: impl Into<Trigger>) -> Trigger {
        Trigger { kind: Kind::Repeatedly, children: vec![trigger.into()] }
    }
}

/// Several triggers: a tuple of up to four, or a `Vec<Trigger>`.
pub trait Triggers {
    /// The triggers, in order.
    fn into_vec(self) -> Vec<Trigger>;
}

impl Triggers for Vec<Trigger> {
    fn into_vec(self) -> Self {
        self
    }
}

macro_rules! trigger_tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: Into<Trigger>),+> Triggers for ($($part,)+) {
            fn into_vec(self) -> Vec<Trigger> {
                vec![$(self.$index.into()),+]
            }
        }
    )*};
}

trigger_tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

/// Fires once, with the first of its triggers. Beam's Java name is `AfterFirst`.
pub struct AfterAny;

impl AfterAny {
    /// Fires when any of `triggers` is ready.
    pub fn of(triggers: impl Triggers) -> Trigger {
        Trigger { kind: Kind::Any, children: triggers.into_vec() }
    }
}

/// Fires once, with the last of its triggers.
pub struct AfterAll;

impl AfterAll {
    /// Fires when all of `triggers` are ready.
    pub fn of(triggers: impl Triggers) -> Trigger {
        Trigger { kind: Kind::All, children: triggers.into_vec() }
    }
}

/// Follows its triggers one after another.
pub struct AfterEach;

impl AfterEach {
    /// Fires as the first of `triggers` does until that has finished, then as the second, and so on.
    pub fn in_order(triggers: impl Triggers) -> Trigger {
        Trigger { kind: Kind::Each, children: triggers.into_vec() }
    }
}

/// Adds [`or_finally`](Self::or_finally) to every trigger.
pub trait OrFinally: Into<Trigger> {
    /// Fires as this trigger does, and for the last time when `until` is ready.
    fn or_finally(self, until: impl Into<Trigger>) -> Trigger {
        Trigger { kind: Kind::OrFinally, children: vec![self.into(), until.into()] }
    }
}

impl<T: Into<Trigger>> OrFinally for T {}
