//! Triggers: when a window emits a pane.

mod builders;
pub(crate) mod machine;

use std::fmt;
use std::time::Duration;

pub use builders::{
    AfterAll, AfterAny, AfterCount, AfterDelay, AfterEach, AfterProcessingTime,
    AfterSynchronizedProcessingTime, AfterWatermark, Always, Never, OrFinally, Repeatedly,
    Triggers,
};
use humantime::format_duration;

use super::{check_whole, require};
use crate::Timestamp;
use crate::model::time::span;

/// A window keeps one finished bit for each part of its trigger, in a `u64`.
const MOST_PARTS: usize = 64;

/// Says when a window emits a pane. Build one from [`AfterWatermark`], [`AfterCount`],
/// [`AfterProcessingTime`], [`Repeatedly`] and their kin.
///
/// The default fires when the watermark passes the window's end, and for each late bundle.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trigger {
    kind: Kind,
    children: Vec<Trigger>,
}

#[derive(Debug, Clone, Default, PartialEq)]
enum Kind {
    #[default]
    Default,
    Watermark,
    /// Its children are the early trigger and, if there is one, the late.
    Phases,
    Count(u64),
    ProcessingTime(Vec<Shift>),
    Synchronized,
    Never,
    Always,
    Repeatedly,
    Any,
    All,
    Each,
    /// Its children are the main trigger and the one that ends it.
    OrFinally,
}

/// One step from the time of a pane's first element to its deadline.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Shift {
    Delay(Duration),
    Align { period: Duration, offset: Duration },
}

impl Shift {
    fn apply(self, time: Timestamp) -> Timestamp {
        match self {
            Self::Delay(delay) => time + delay,
            Self::Align { period, offset } => {
                let ahead = (span(offset) - time.millis()).rem_euclid(span(period));
                Timestamp::from_millis(time.millis() + ahead)
            }
        }
    }
}

impl Trigger {
    fn leaf(kind: Kind) -> Self {
        Self { kind, children: Vec::new() }
    }

    fn parts(&self) -> usize {
        1 + self.children.iter().map(Self::parts).sum::<usize>()
    }

    fn may_finish(&self) -> bool {
        match self.kind {
            Kind::Default | Kind::Always | Kind::Repeatedly => false,
            Kind::Each => self.children.iter().all(Self::may_finish),
            Kind::OrFinally => self.children.iter().any(Self::may_finish),
            Kind::Phases => self.children.len() == 1,
            _ => true,
        }
    }

    /// Whether it cannot finish while its window may still get elements.
    pub(crate) fn is_safe(&self, lateness: Duration) -> bool {
        let ends_with_window =
            matches!(self.kind, Kind::Watermark | Kind::Phases) && lateness.is_zero();
        !self.may_finish() || self.kind == Kind::Never || ends_with_window
    }

    /// Whether it first fires as the watermark passes the window, whatever came before and when.
    pub(crate) fn waits_for_watermark(&self) -> bool {
        match self.kind {
            Kind::Default | Kind::Watermark => true,
            Kind::Phases => self.children[0].kind == Kind::Never,
            Kind::Repeatedly => self.children[0].waits_for_watermark(),
            _ => false,
        }
    }

    /// Whether the watermark's passing the end of a window makes sure that it has fired.
    pub fn is_sure_to_fire_on_time(&self) -> bool {
        match self.kind {
            Kind::Default | Kind::Watermark | Kind::Phases | Kind::Always => true,
            Kind::Any | Kind::OrFinally => self.children.iter().any(Self::is_sure_to_fire_on_time),
            Kind::All => self.children.iter().all(Self::is_sure_to_fire_on_time),
            Kind::Repeatedly | Kind::Each => self.children[0].is_sure_to_fire_on_time(),
            Kind::Count(_) | Kind::ProcessingTime(_) | Kind::Synchronized | Kind::Never => false,
        }
    }

    pub(crate) fn continuation(&self) -> Self {
        let children = self.children.iter().map(Self::continuation).collect();
        match &self.kind {
            Kind::Count(_) => Self::leaf(Kind::Count(1)),
            Kind::ProcessingTime(_) => Self::leaf(Kind::Synchronized),
            Kind::Each => Repeatedly::forever(Self { kind: Kind::Any, children }),
            Kind::OrFinally => Repeatedly::forever(Self { kind: Kind::OrFinally, children }),
            kind => Self { kind: kind.clone(), children },
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let subject = format!("the trigger {self}");
        require(&subject, self.parts() <= MOST_PARTS, &format!("use at most {MOST_PARTS} parts"))?;
        match &self.kind {
            Kind::Count(count) => require(subject, *count > 0, "use a count above 0"),
            Kind::Any | Kind::All | Kind::Each if self.children.is_empty() => {
                require(subject, false, "give it triggers to combine")
            }
            Kind::ProcessingTime(shifts) => shifts.iter().try_for_each(|shift| match *shift {
                Shift::Delay(delay) => check_whole(&subject, &[delay]),
                Shift::Align { period, offset } => {
                    check_whole(&subject, &[period, offset])?;
                    require(&subject, !period.is_zero(), "use a period above 0")
                }
            }),
            _ => self.children.iter().try_for_each(Self::check),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut arguments: Vec<String> = self.children.iter().map(Self::to_string).collect();
        let name = match &self.kind {
            Kind::Default => "Default",
            Kind::Watermark => "AfterWatermark",
            Kind::Phases => {
                let phases = ["early", "late"].iter().zip(&self.children);
                let given =
                    phases.filter(|(phase, child)| **phase == "late" || child.kind != Kind::Never);
                arguments = given.map(|(phase, child)| format!("{phase}={child}")).collect();
                "AfterWatermark"
            }
            Kind::Count(count) => {
                arguments.push(count.to_string());
                "AfterCount"
            }
            Kind::ProcessingTime(shifts) => {
                arguments.extend(shifts.iter().map(|shift| match *shift {
                    Shift::Delay(delay) => format_duration(delay).to_string(),
                    Shift::Align { period, offset } => {
                        format!(
                            "aligned to {} + {}",
                            format_duration(period),
                            format_duration(offset)
                        )
                    }
                }));
                "AfterProcessingTime"
            }
            Kind::Synchronized => "AfterSynchronizedProcessingTime",
            Kind::Never => "Never",
            Kind::Always => "Always",
            Kind::Repeatedly => "Repeatedly",
            Kind::Any => "AfterAny",
            Kind::All => "AfterAll",
            Kind::Each => "AfterEach",
            Kind::OrFinally => "OrFinally",
        };
        write!(f, "{name}({})", arguments.join(", "))
    }
}
