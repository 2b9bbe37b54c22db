//! All that a collection's groupings need to know about time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use humantime::format_duration;

use super::trigger::Trigger;
use super::{Global, Layout, WindowFn, check_whole};
use crate::{Timestamp, Window, millis};

/// How a collection is windowed. Any [`WindowFn`] converts into one, and the methods of
/// [`Windowing`] refine it. What it leaves unsaid is inherited from the collection.
#[derive(Clone, Default)]
pub struct WindowingStrategy {
    windows: Option<Arc<dyn WindowFn>>,
    trigger: Option<Trigger>,
    accumulates: Option<bool>,
    lateness: Option<Duration>,
    timestamps: Option<TimestampCombiner>,
    on_time: Option<PaneBehavior>,
    closing: Option<PaneBehavior>,
    late_data: Option<LateData>,
    allows_unsafe_trigger: bool,
    /// A grouping has merged these windows, and later ones leave them alone.
    is_merged: bool,
}

/// Which timestamp a pane gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimestampCombiner {
    /// Its window's last instant. This is the default.
    EndOfWindow,
    /// That of its earliest element, which holds the watermark back until the pane is emitted.
    Earliest,
    /// That of its latest element.
    Latest,
}

/// Whether a pane is emitted when nothing has arrived since the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PaneBehavior {
    /// It is.
    FireAlways,
    /// It is not.
    FireIfNonEmpty,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LateData {
    Keep,
    Drop,
}

/// Refines a [`WindowFn`] or a [`WindowingStrategy`].
///
/// ```
/// # use tidemill_engine::*;
/// let strategy = Fixed::of(minutes(1))
///     .trigger(AfterWatermark::new().early(AfterDelay::of(seconds(10))).late(AfterCount::of(1)))
///     .allowed_lateness(hours(1))
///     .accumulating();
/// ```
pub trait Windowing: Into<WindowingStrategy> {
    /// Says when a window emits a pane. By default it does when the watermark passes its end,
    /// and again for each late bundle.
    fn trigger(self, trigger: impl Into<Trigger>) -> WindowingStrategy {
        WindowingStrategy { trigger: Some(trigger.into()), ..self.into() }
    }

    /// Keeps a window for this long after the watermark has passed it. The default is zero,
    /// and windowing again can only make it longer.
    fn allowed_lateness(self, lateness: Duration) -> WindowingStrategy {
        WindowingStrategy { lateness: Some(lateness), ..self.into() }
    }

    /// Has each pane repeat all that its window has taken so far.
    fn accumulating(self) -> WindowingStrategy {
        WindowingStrategy { accumulates: Some(true), ..self.into() }
    }

    /// Has each pane hold only what has come since the last.
    fn discarding(self) -> WindowingStrategy {
        WindowingStrategy { accumulates: Some(false), ..self.into() }
    }

    /// Says which timestamp a pane gets.
    fn timestamp_combiner(self, combiner: TimestampCombiner) -> WindowingStrategy {
        WindowingStrategy { timestamps: Some(combiner), ..self.into() }
    }

    /// Says whether the on-time pane is emitted with nothing new. By default it is.
    fn on_time_behavior(self, behavior: PaneBehavior) -> WindowingStrategy {
        WindowingStrategy { on_time: Some(behavior), ..self.into() }
    }

    /// Says whether a window's last pane is emitted with nothing new. By default it is not.
    fn closing_behavior(self, behavior: PaneBehavior) -> WindowingStrategy {
        WindowingStrategy { closing: Some(behavior), ..self.into() }
    }

    /// Only counts the elements that are too late for their window, as Beam does, rather than
    /// keeping them as dead letters.
    fn drop_late_data(self) -> WindowingStrategy {
        WindowingStrategy { late_data: Some(LateData::Drop), ..self.into() }
    }

    /// Lets a grouping take a trigger that can finish, after which its window's elements are late.
    fn allow_unsafe_trigger(self) -> WindowingStrategy {
        WindowingStrategy { allows_unsafe_trigger: true, ..self.into() }
    }
}

impl<T: Into<WindowingStrategy>> Windowing for T {}

impl<W: WindowFn> From<W> for WindowingStrategy {
    fn from(windows: W) -> Self {
        Self { windows: Some(Arc::new(windows)), ..Self::default() }
    }
}

impl WindowingStrategy {
    /// Leaves elements in the windows that they are in, so that only the rest changes.
    pub fn same_windows() -> Self {
        Self::default()
    }

    pub(crate) fn sets_windows(&self) -> bool {
        self.windows.is_some()
    }

    /// This strategy, with what it leaves unsaid taken from `earlier`.
    pub(crate) fn over(self, earlier: Self) -> Self {
        Self {
            is_merged: earlier.is_merged && self.windows.is_none(),
            windows: self.windows.or(earlier.windows),
            trigger: self.trigger.or(earlier.trigger),
            accumulates: self.accumulates.or(earlier.accumulates),
            lateness: self.lateness.max(earlier.lateness),
            timestamps: self.timestamps.or(earlier.timestamps),
            on_time: self.on_time.or(earlier.on_time),
            closing: self.closing.or(earlier.closing),
            late_data: self.late_data.or(earlier.late_data),
            allows_unsafe_trigger: self.allows_unsafe_trigger || earlier.allows_unsafe_trigger,
        }
    }

    /// The strategy of a grouping's output, under which the next grouping passes panes on promptly.
    pub(crate) fn continued(self) -> Self {
        Self { trigger: self.trigger.as_ref().map(Trigger::continuation), is_merged: true, ..self }
    }

    pub(crate) fn remerged(self) -> Self {
        Self { is_merged: false, ..self }
    }

    pub(crate) fn windows(&self) -> Arc<dyn WindowFn> {
        self.windows.clone().unwrap_or_else(|| Arc::new(Global))
    }

    pub(crate) fn is_global(&self) -> bool {
        self.windows().family() == Global.family()
    }

    /// Whether the next grouping merges windows.
    pub(crate) fn merges(&self) -> bool {
        matches!(self.windows().layout(), Layout::Merging | Layout::MergingOverlaps)
            && !self.is_merged
    }

    pub(crate) fn root_trigger(&self) -> Trigger {
        self.trigger.clone().unwrap_or_default()
    }

    /// Whether an open window's panes are the same however its elements arrive.
    pub(crate) fn is_blind_to_bundles(&self) -> bool {
        self.root_trigger().waits_for_watermark()
            && self.timestamps() == TimestampCombiner::EndOfWindow
    }

    pub(crate) fn accumulates(&self) -> bool {
        self.accumulates.unwrap_or(false)
    }

    pub(crate) fn lateness(&self) -> Duration {
        self.lateness.unwrap_or_default()
    }

    pub(crate) fn timestamps(&self) -> TimestampCombiner {
        self.timestamps.unwrap_or(TimestampCombiner::EndOfWindow)
    }

    pub(crate) fn on_time(&self) -> PaneBehavior {
        self.on_time.unwrap_or(PaneBehavior::FireAlways)
    }

    pub(crate) fn closing(&self) -> PaneBehavior {
        self.closing.unwrap_or(PaneBehavior::FireIfNonEmpty)
    }

    pub(crate) fn late_data(&self) -> LateData {
        self.late_data.unwrap_or(LateData::Keep)
    }

    /// The last instant at which the watermark may stand while `window` still takes elements.
    #[inline]
    pub(crate) fn expiry(&self, window: Window) -> Timestamp {
        (window.end - millis(1) + self.lateness()).min(Window::GLOBAL.max_timestamp())
    }

    /// What Beam refuses when a collection is windowed.
    pub(crate) fn check(&self) -> Result<(), String> {
        let (windows, trigger) = (self.windows(), self.root_trigger());
        windows.check()?;
        trigger.check()?;
        check_whole(
            format!("an allowed lateness of {}", format_duration(self.lateness())),
            &[self.lateness()],
        )?;
        let is_triggered = trigger != Trigger::default();
        if is_triggered && !self.is_global() && self.lateness.is_none() {
            return Err(format!(
                "the trigger {trigger} on {windows} needs a stated allowed_lateness(), even if it is zero"
            ));
        }
        let may_refire = is_triggered || (!self.is_global() && !self.lateness().is_zero());
        if may_refire && self.accumulates.is_none() {
            return Err(format!(
                "a window may emit several panes in {self}; call accumulating() or discarding()"
            ));
        }
        Ok(())
    }

    /// What Beam refuses when a collection is grouped.
    pub(crate) fn check_grouping(&self, is_bounded: bool) -> Result<(), String> {
        let trigger = self.root_trigger();
        if self.is_global() && !is_bounded && trigger == Trigger::default() {
            return Err("its input never ends, so the global window would never fire; call window() first, with other windows or a trigger".to_owned());
        }
        if !self.allows_unsafe_trigger && !trigger.is_safe(self.lateness()) {
            return Err(format!(
                "the trigger {trigger} can finish, after which its window takes no more elements; wrap it in Repeatedly::forever(), or call allow_unsafe_trigger()"
            ));
        }
        Ok(())
    }
}

/// All that gives stored state its meaning.
impl fmt::Display for WindowingStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.windows())?;
        if self.root_trigger() != Trigger::default() {
            write!(f, ", triggered by {}", self.root_trigger())?;
        }
        if !self.lateness().is_zero() {
            write!(f, ", with a lateness of {}", format_duration(self.lateness()))?;
        }
        if self.accumulates() {
            write!(f, ", accumulating")?;
        }
        match self.timestamps() {
            TimestampCombiner::EndOfWindow => Ok(()),
            combiner => write!(f, ", stamped {combiner:?}"),
        }
    }
}
