//! One key's window: its holds, and the panes that it emits.

use serde::{Deserialize, Serialize};

use crate::windowing::trigger::machine::{Machine, Now, TriggerState};
use crate::{
    Moment, Pane, PaneBehavior, Timestamp, TimestampCombiner, Timing, Window, WindowingStrategy,
};

/// Everything about a window but its contents.
#[derive(Clone)]
pub(super) struct WindowState {
    pub window: Window,
    pub trigger: TriggerState,
    /// Whether anything has arrived since the last firing.
    pub is_fresh: bool,
    /// The timestamp that the next pane's elements propose.
    element_hold: Option<Timestamp>,
    /// Whether the output watermark is held at the window's expiry.
    holds_expiry: bool,
    panes: u32,
    /// How many of those were not early.
    settled_panes: u32,
}

/// Without field names, which would outweigh the rest.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredWindow(i64, i64, TriggerState, bool, Option<i64>, bool, u32, u32);

impl From<&WindowState> for StoredWindow {
    fn from(state: &WindowState) -> Self {
        let WindowState {
            window,
            trigger,
            is_fresh,
            element_hold,
            holds_expiry,
            panes,
            settled_panes,
        } = state.clone();
        let (start, end, hold) =
            (window.start.millis(), window.end.millis(), element_hold.map(Timestamp::millis));
        Self(start, end, trigger, is_fresh, hold, holds_expiry, panes, settled_panes)
    }
}

impl From<StoredWindow> for WindowState {
    fn from(stored: StoredWindow) -> Self {
        let StoredWindow(start, end, trigger, is_fresh, hold, holds_expiry, panes, settled_panes) =
            stored;
        let window = Window::new(Timestamp::from_millis(start), Timestamp::from_millis(end));
        let element_hold = hold.map(Timestamp::from_millis);
        Self { window, trigger, is_fresh, element_hold, holds_expiry, panes, settled_panes }
    }
}

/// The rules of one grouping, and its clocks.
pub(super) struct Rules {
    pub strategy: WindowingStrategy,
    pub trigger: Machine,
    pub input_watermark: Timestamp,
    /// The output watermark of the key at hand, before this bundle or these timers: the least of
    /// the input watermark and its holds. Taking it by key makes panes the same on any workers.
    pub output_watermark: Timestamp,
    pub processing: Timestamp,
    pub synchronized: Timestamp,
    pub is_draining: bool,
}

impl Rules {
    #[inline]
    pub fn now(&self, window: Window) -> Now {
        Now {
            is_past: self.input_watermark >= window.end,
            processing: self.processing,
            synchronized: self.synchronized,
        }
    }

    #[inline]
    pub fn has_expired(&self, window: Window) -> bool {
        self.input_watermark >= window.end && self.input_watermark > self.strategy.expiry(window)
    }
}

impl WindowState {
    pub fn new(window: Window) -> Self {
        let (trigger, element_hold) = (TriggerState::default(), None);
        Self {
            window,
            trigger,
            is_fresh: false,
            element_hold,
            holds_expiry: false,
            panes: 0,
            settled_panes: 0,
        }
    }

    /// Where this window holds the output watermark.
    #[inline]
    pub fn hold(&self, strategy: &WindowingStrategy) -> Option<Timestamp> {
        self.element_hold.or_else(|| self.holds_expiry.then(|| strategy.expiry(self.window)))
    }

    /// Whether the timing of its next pane could depend on the output watermark.
    pub fn is_unsettled(&self) -> bool {
        self.settled_panes == 0
    }

    #[inline]
    pub fn take_element(&mut self, timestamp: Timestamp, rules: &Rules) {
        self.is_fresh = true;
        self.propose(timestamp, rules);
        rules.trigger.element(&mut self.trigger, rules.now(self.window));
    }

    /// An element behind the output watermark never pulls a pane's timestamp back.
    #[inline]
    fn propose(&mut self, timestamp: Timestamp, rules: &Rules) {
        let max = self.window.max_timestamp();
        let proposed = match rules.strategy.timestamps() {
            TimestampCombiner::EndOfWindow => max,
            TimestampCombiner::Earliest | TimestampCombiner::Latest => timestamp.min(max),
        };
        match proposed >= rules.output_watermark && max >= rules.input_watermark {
            true => self.combine_hold(proposed, rules),
            false => self.holds_expiry = true,
        }
    }

    #[inline]
    fn combine_hold(&mut self, proposed: Timestamp, rules: &Rules) {
        self.element_hold = Some(match (self.element_hold, rules.strategy.timestamps()) {
            (Some(held), TimestampCombiner::Earliest) => held.min(proposed),
            (Some(held), _) => held.max(proposed),
            (None, _) => proposed,
        });
    }

    /// Takes over from a window that merges into this one, and gives back its trigger's state.
    #[inline]
    pub fn absorb(&mut self, part: Self, rules: &Rules) -> TriggerState {
        self.is_fresh |= part.is_fresh;
        self.holds_expiry = true;
        match (rules.strategy.timestamps(), part.element_hold) {
            (TimestampCombiner::EndOfWindow, _) => self.propose(Timestamp::MAX, rules),
            (_, Some(held)) => self.combine_hold(held, rules),
            (_, None) => {}
        }
        if part.window == self.window {
            (self.panes, self.settled_panes) = (part.panes, part.settled_panes);
            self.trigger.clone_from(&part.trigger);
        }
        part.trigger
    }

    /// Ends a pane, and says where it stands in time unless it is suppressed.
    pub fn close_pane(&mut self, is_last: bool, rules: &Rules) -> Option<Moment> {
        let max = self.window.max_timestamp();
        let timing = if rules.output_watermark > max || self.settled_panes > 0 {
            Timing::Late
        } else if rules.input_watermark <= max {
            Timing::Early
        } else {
            Timing::OnTime
        };
        let always = |behavior| behavior == PaneBehavior::FireAlways;
        let is_emitted = std::mem::take(&mut self.is_fresh)
            || (timing == Timing::OnTime && always(rules.strategy.on_time()))
            || (is_last && always(rules.strategy.closing()));
        let timestamp = self.element_hold.take().unwrap_or(max);
        self.holds_expiry = !is_last && always(rules.strategy.closing());
        if !is_emitted {
            return None;
        }
        let nonspeculative_index = (timing != Timing::Early).then_some(self.settled_panes);
        let is_partial = rules.is_draining && timing == Timing::OnTime;
        let pane = Pane { timing, index: self.panes, nonspeculative_index, is_last, is_partial };
        self.panes = self.panes.saturating_add(1);
        self.settled_panes = self.settled_panes.saturating_add(u32::from(timing != Timing::Early));
        Some(Moment { timestamp, window: self.window, pane })
    }
}
