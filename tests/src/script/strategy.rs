//! A windowing strategy whose parts can be looked at, and its translation into the engine's.

use tidemill::prelude::*;
use tidemill::{
    AfterSynchronizedProcessingTime, Always, PaneBehavior, TimestampCombiner, WindowingStrategy,
};

/// A whole windowing strategy, with nothing left to inherit.
#[derive(Debug, Clone)]
pub struct Strategy {
    /// Its windows.
    pub windows: Windows,
    /// Its trigger, which may be unsafe.
    pub trigger: Trigger,
    /// Whether panes accumulate.
    pub accumulates: bool,
    /// The allowed lateness.
    pub lateness: u64,
    /// Which timestamp a pane gets.
    pub timestamps: TimestampCombiner,
    /// Whether an empty on-time pane is emitted.
    pub on_time: PaneBehavior,
    /// Whether an empty last pane is emitted.
    pub closing: PaneBehavior,
}

/// A window function.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Windows {
    /// The global window.
    Global,
    /// Fixed windows: size and offset.
    Fixed(u64, u64),
    /// Sliding windows: size, period and offset.
    Sliding(u64, u64, u64),
    /// Sessions with this gap.
    Sessions(u64),
}

/// A tree of triggers.
#[derive(Debug, Clone, PartialEq)]
pub enum Trigger {
    /// Beam's default.
    Default,
    /// `AfterWatermark`, with its early and late triggers.
    Watermark(Option<Box<Self>>, Option<Box<Self>>),
    /// `AfterCount`.
    Count(u64),
    /// `AfterProcessingTime`.
    ProcessingTime(Vec<Shift>),
    /// `AfterSynchronizedProcessingTime`.
    Synchronized,
    /// `Never`.
    Never,
    /// `Always`.
    Always,
    /// `Repeatedly`.
    Repeatedly(Box<Self>),
    /// `AfterAny`.
    Any(Vec<Self>),
    /// `AfterAll`.
    All(Vec<Self>),
    /// `AfterEach`.
    Each(Vec<Self>),
    /// `OrFinally`: the main trigger, and the one that ends it.
    OrFinally(Box<Self>, Box<Self>),
}

/// One step from the processing time of a pane's first element to its deadline.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shift {
    /// Adds this much.
    Delay(u64),
    /// Rounds up to the next point of a period and offset.
    Align(u64, u64),
}

impl Strategy {
    pub(super) fn build(&self) -> WindowingStrategy {
        // The default trigger is refused on an endless global window. Its long form is not.
        let trigger = match (self.windows, &self.trigger) {
            (Windows::Global, Trigger::Default) => Repeatedly::forever(AfterWatermark::new()),
            (_, trigger) => trigger.build(),
        };
        let strategy = (self.windows.build().trigger(trigger).allow_unsafe_trigger())
            .allowed_lateness(millis(self.lateness))
            .timestamp_combiner(self.timestamps)
            .on_time_behavior(self.on_time)
            .closing_behavior(self.closing);
        if self.accumulates { strategy.accumulating() } else { strategy.discarding() }
    }
}

impl Windows {
    fn build(self) -> WindowingStrategy {
        match self {
            Self::Global => Global.into(),
            Self::Fixed(size, offset) => Fixed::of(millis(size)).with_offset(millis(offset)).into(),
            Self::Sliding(size, period, offset) => {
                Sliding::of(millis(size)).every(millis(period)).with_offset(millis(offset)).into()
            }
            Self::Sessions(gap) => Sessions::with_gap(millis(gap)).into(),
        }
    }
}

impl Trigger {
    fn build(&self) -> tidemill::Trigger {
        let build_all = |triggers: &[Self]| triggers.iter().map(Self::build).collect::<Vec<_>>();
        match self {
            Self::Default => tidemill::Trigger::default(),
            Self::Watermark(early, late) => {
                let trigger = AfterWatermark::new();
                let trigger = early.iter().fold(trigger, |on, early| on.early(early.build()));
                late.iter().fold(trigger, |on, late| on.late(late.build())).into()
            }
            Self::Count(count) => AfterCount::of(*count),
            Self::ProcessingTime(shifts) => {
                shifts.iter().fold(AfterProcessingTime::past_first_element(), Shift::add).into()
            }
            Self::Synchronized => AfterSynchronizedProcessingTime.into(),
            Self::Never => Never.into(),
            Self::Always => Always.into(),
            Self::Repeatedly(trigger) => Repeatedly::forever(trigger.build()),
            Self::Any(triggers) => AfterAny::of(build_all(triggers)),
            Self::All(triggers) => AfterAll::of(build_all(triggers)),
            Self::Each(triggers) => AfterEach::in_order(build_all(triggers)),
            Self::OrFinally(main, until) => main.build().or_finally(until.build()),
        }
    }
}

impl Shift {
    fn add(trigger: AfterProcessingTime, shift: &Self) -> AfterProcessingTime {
        match *shift {
            Self::Delay(delay) => trigger.plus_delay(millis(delay)),
            Self::Align(period, offset) => trigger.aligned_to(millis(period), millis(offset)),
        }
    }
}
