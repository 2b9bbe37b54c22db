//! The rules for setting a timer.

use std::time::Duration;

use super::context::{Call, Occasion};
use super::timers::Setting;
use super::{DROPPED_TIMERS, TimeDomain};
use crate::model::time::span;
use crate::{Cause, Metric, Timestamp};

/// How many timers a key's expired window may set past its horizon. That lets a short chain
/// finish, and ends one that would repeat for ever.
const OVERTIME: u8 = 100;

#[derive(Clone, Copy)]
enum OutputTimestamp {
    Default,
    At(Timestamp),
    None,
}

/// One timer of the key and window at hand. It fires once its clock is past the time that it is
/// set for. Setting it again replaces it, at once.
#[must_use = "a timer changes only when it is set or cleared"]
pub struct TimerSetter<'s, 'a> {
    call: &'s mut Call<'a>,
    domain: TimeDomain,
    id: &'s str,
    tag: &'s str,
    output: OutputTimestamp,
}

impl<'s, 'a> TimerSetter<'s, 'a> {
    #[inline]
    pub(super) fn new(call: &'s mut Call<'a>, domain: TimeDomain, id: &'s str) -> Self {
        Self { call, domain, id, tag: "", output: OutputTimestamp::Default }
    }

    /// Picks one of any number of timers that share the id.
    #[inline]
    pub fn tag(self, tag: &'s str) -> Self {
        Self { tag, ..self }
    }

    /// Stamps the timer's outputs with `timestamp`, and holds the output watermark there until it
    /// fires. The default is its own time in event time, and the moment's in processing time.
    #[inline]
    pub fn output_timestamp(self, timestamp: Timestamp) -> Self {
        Self { output: OutputTimestamp::At(timestamp), ..self }
    }

    /// Holds nothing, for a timer that emits nothing or only with timestamps of its own.
    #[inline]
    pub fn no_output_timestamp(self) -> Self {
        Self { output: OutputTimestamp::None, ..self }
    }

    /// Sets the timer for `time`. In event time that must not be after the window's expiry.
    #[inline]
    pub fn set(self, time: Timestamp) -> Result<(), Cause> {
        if self.domain == TimeDomain::EventTime && time > self.call.expiry {
            return Err(self.past_expiry("time", time));
        }
        let output = match (self.output, self.domain) {
            (OutputTimestamp::At(output), _) => {
                self.call.check_timestamp(output)?;
                if output > self.call.expiry {
                    return Err(self.past_expiry("output timestamp", output));
                }
                Some(output)
            }
            (OutputTimestamp::Default, TimeDomain::EventTime) => Some(time),
            (OutputTimestamp::Default, TimeDomain::ProcessingTime) => {
                Some(self.call.moment.timestamp.min(self.call.expiry))
            }
            (OutputTimestamp::None, _) => None,
        };
        if self.is_past_horizon(time) {
            if *self.call.overtime == OVERTIME {
                return self.drop_timer();
            }
            *self.call.overtime += 1;
        }
        let setting = Setting { domain: self.domain, time, output };
        self.call.timers.replace(self.id, self.tag, Some(setting), self.call.holds);
        Ok(())
    }

    /// Sets the timer for `offset` after its clock: processing time, or the watermark (and not
    /// the element's timestamp). In event time it is capped at the window's expiry.
    #[inline]
    pub fn set_relative(self, offset: Duration) -> Result<(), Cause> {
        let time = self.now() + offset;
        self.set_capped(time)
    }

    /// Sets the timer for the first time, from its clock's on, that is `offset` short of a multiple
    /// of `period`. In event time it is capped at the window's expiry.
    pub fn set_aligned(self, period: Duration, offset: Duration) -> Result<(), Cause> {
        if span(period) == 0 {
            let id = self.id;
            let cure = "use a millisecond or more";
            return Err(
                format!("the timer \"{id}\" cannot be aligned to {period:?}; {cure}").into()
            );
        }
        let now = self.now().millis();
        self.set_capped(Timestamp::from_millis(
            now + (-now - span(offset)).rem_euclid(span(period)),
        ))
    }

    /// Cancels the timer, if it is set.
    #[inline]
    pub fn clear(self) {
        self.call.timers.replace(self.id, self.tag, None, self.call.holds);
    }

    #[inline]
    fn now(&self) -> Timestamp {
        match self.domain {
            TimeDomain::EventTime => self.call.clocks.watermark,
            TimeDomain::ProcessingTime => self.call.clocks.processing,
        }
    }

    #[inline]
    fn set_capped(self, time: Timestamp) -> Result<(), Cause> {
        let expiry = self.call.expiry;
        match self.call.occasion {
            _ if self.domain == TimeDomain::ProcessingTime => self.set(time),
            // The cap would bring a repeating timer back to the same instant for ever.
            Occasion::Timer(due, _)
                if (due.domain(), due.time()) == (self.domain, expiry)
                    && (due.id(), due.tag()) == (self.id, self.tag) =>
            {
                self.drop_timer()
            }
            _ => self.set(time.min(expiry)),
        }
    }

    /// In an expired window every event-time timer is due at once, so a chain of them ends only
    /// if each is later than the last and there is a limit.
    #[inline]
    fn is_past_horizon(&self, time: Timestamp) -> bool {
        let Occasion::Timer(due, horizon) = self.call.occasion else { return false };
        let has_expired = self.call.clocks.watermark > self.call.expiry;
        has_expired
            && self.domain == TimeDomain::EventTime
            && (time <= due.time() || time > horizon)
    }

    #[cold]
    fn drop_timer(self) -> Result<(), Cause> {
        self.call.tally.measure(DROPPED_TIMERS, Metric::Counter(1));
        self.clear();
        Ok(())
    }

    #[cold]
    fn past_expiry(&self, what: &str, time: Timestamp) -> Cause {
        let (id, expiry) = (self.id, self.call.expiry);
        format!(
            "the {what} of the timer \"{id}\", {time}, is after its window expires at {expiry}; keep it within window_expiry(), or allow more lateness"
        )
        .into()
    }
}
