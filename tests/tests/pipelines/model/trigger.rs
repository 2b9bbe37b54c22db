//! Beam's trigger state machines, as a tree with each node's state in it.

use std::collections::BTreeSet;

use tidemill_tests::script::{Shift, Trigger};

use super::reference::Clocks;

/// The timers that one window's trigger has set. Clearing a trigger does not cancel them.
#[derive(Clone, Default)]
pub struct Timers {
    pub at_end_of_window: bool,
    pub processing: BTreeSet<i64>,
    pub synchronized: BTreeSet<i64>,
}

/// What a trigger can see of its window.
#[derive(Clone, Copy)]
pub struct View {
    pub clocks: Clocks,
    /// Whether the watermark has passed the window.
    pub is_past: bool,
    pub can_merge: bool,
}

#[derive(Clone)]
pub struct Node {
    kind: Trigger,
    children: Vec<Node>,
    pub is_finished: bool,
    count: u64,
    deadline: Option<i64>,
}

const EARLY: usize = 0;
const LATE: usize = 1;
const MAIN: usize = 0;
const UNTIL: usize = 1;

impl Node {
    pub fn new(kind: &Trigger) -> Self {
        let children = match kind {
            Trigger::Watermark(None, None) => vec![],
            Trigger::Watermark(early, late) => {
                let early = early.as_deref().unwrap_or(&Trigger::Never);
                [early].into_iter().chain(late.as_deref()).collect()
            }
            Trigger::Repeatedly(child) => vec![&**child],
            Trigger::Any(all) | Trigger::All(all) | Trigger::Each(all) => all.iter().collect(),
            Trigger::OrFinally(main, until) => vec![&**main, &**until],
            _ => vec![],
        };
        let children = children.into_iter().map(Self::new).collect();
        Self { kind: kind.clone(), children, is_finished: false, count: 0, deadline: None }
    }

    pub fn element(&mut self, view: View, timers: &mut Timers) {
        match &self.kind {
            Trigger::Default | Trigger::Watermark(..) => timers.at_end_of_window |= !view.is_past,
            Trigger::Count(_) => self.count += 1,
            Trigger::ProcessingTime(shifts) if self.deadline.is_none() => {
                self.set_deadline(shifts.iter().fold(view.clocks.processing, shifted), timers);
            }
            Trigger::Synchronized if self.deadline.is_none() => {
                self.set_deadline(view.clocks.processing, timers);
            }
            _ => {}
        }
        let current = self.current();
        for (index, child) in self.children.iter_mut().enumerate() {
            let is_told = match self.kind {
                Trigger::All(_) => !child.is_finished,
                Trigger::Each(_) | Trigger::Watermark(..) => {
                    view.can_merge || Some(index) == current
                }
                _ => true,
            };
            if is_told {
                child.element(view, timers);
            }
        }
    }

    pub fn is_ready(&self, view: View) -> bool {
        let is_done = |child: &Self| child.is_finished || child.is_ready(view);
        let current_is_ready = || self.current().is_some_and(|at| self.children[at].is_ready(view));
        let has_passed = |clock| self.deadline.is_some_and(|deadline| clock > deadline);
        match self.kind {
            Trigger::Default | Trigger::Watermark(None, None) => view.is_past,
            Trigger::Watermark(..) => {
                current_is_ready() || (view.is_past && self.current() == Some(EARLY))
            }
            Trigger::Count(count) => self.count >= count,
            Trigger::ProcessingTime(_) => has_passed(view.clocks.processing),
            Trigger::Synchronized => has_passed(view.clocks.synchronized),
            Trigger::Never => false,
            Trigger::Always => true,
            Trigger::Repeatedly(_) | Trigger::OrFinally(..) => {
                self.children.iter().any(|child| child.is_ready(view))
            }
            Trigger::Any(_) => self.children.iter().any(is_done),
            Trigger::All(_) => self.children.iter().all(is_done),
            Trigger::Each(_) => current_is_ready(),
        }
    }

    pub fn fire(&mut self, view: View) {
        let current = self.current();
        match self.kind {
            Trigger::Default | Trigger::Never | Trigger::Always => {}
            Trigger::Watermark(None, None)
            | Trigger::Count(_)
            | Trigger::ProcessingTime(_)
            | Trigger::Synchronized => {
                self.clear();
                self.is_finished = true;
            }
            Trigger::Watermark(..) => match current {
                // Java leaves the finished bits below the child as they are.
                Some(phase) => {
                    let (child, ends_early) =
                        (&mut self.children[phase], phase == EARLY && view.is_past);
                    if child.is_ready(view) {
                        child.fire(view);
                    }
                    child.clear();
                    child.is_finished = ends_early;
                    if ends_early {
                        self.clear();
                        self.is_finished = self.children.len() == 1;
                    }
                }
                None => self.is_finished = true,
            },
            Trigger::Repeatedly(_) => {
                self.children[0].fire(view);
                if self.children[0].is_finished {
                    self.children[0].reset();
                }
            }
            Trigger::Any(_) => {
                for child in &mut self.children {
                    if child.is_ready(view) { child.fire(view) } else { child.clear() }
                }
                self.is_finished = true;
            }
            Trigger::All(_) => {
                self.children.iter_mut().for_each(|child| child.fire(view));
                self.is_finished = true;
            }
            Trigger::Each(_) => {
                current.into_iter().for_each(|at| self.children[at].fire(view));
                if view.can_merge {
                    self.clear();
                }
                self.is_finished = self.current().is_none();
            }
            Trigger::OrFinally(..) => {
                if self.children[UNTIL].is_ready(view) {
                    self.children[UNTIL].fire(view);
                    self.children[MAIN].clear();
                } else {
                    self.children[MAIN].fire(view);
                }
                self.is_finished = self.children.iter().any(|child| child.is_finished);
            }
        }
    }

    /// `self` starts as the merged window's own state, which is blank unless it is a source.
    pub fn merge(&mut self, sources: &[&Self], view: View, timers: &mut Timers) {
        let below = |at: usize| sources.iter().map(|it| &it.children[at]).collect::<Vec<_>>();
        let has_ended = |nodes: &[&Self]| view.is_past && nodes.iter().all(|it| it.is_finished);
        match self.kind {
            Trigger::Default => timers.at_end_of_window |= !view.is_past,
            Trigger::Watermark(None, None) => self.is_finished = has_ended(sources),
            Trigger::Watermark(..) if has_ended(&below(EARLY)) => {
                self.children[EARLY].is_finished = true;
                if let Some(late) = self.children.get_mut(LATE) {
                    late.merge(&below(LATE), view, timers);
                }
            }
            Trigger::Watermark(..) => {
                for (at, child) in self.children.iter_mut().enumerate() {
                    child.merge(&below(at), view, timers);
                    child.is_finished = false;
                }
                self.children[LATE..].iter_mut().for_each(Self::clear);
            }
            Trigger::Count(_) if sources.iter().any(|it| it.is_finished) => {
                (self.is_finished, self.count) = (true, 0)
            }
            Trigger::Count(_) => self.count = sources.iter().map(|it| it.count).sum(),
            Trigger::ProcessingTime(_) | Trigger::Synchronized if self.is_finished => self.clear(),
            Trigger::ProcessingTime(_) | Trigger::Synchronized => {
                if let Some(earliest) = sources.iter().filter_map(|it| it.deadline).min() {
                    self.set_deadline(earliest, timers);
                }
            }
            Trigger::Never | Trigger::Always => {}
            Trigger::Each(_) => {
                let mut is_reached = true;
                for (at, child) in self.children.iter_mut().enumerate() {
                    if is_reached {
                        child.merge(&below(at), view, timers)
                    } else {
                        child.clear()
                    }
                    is_reached &= child.is_finished;
                }
                self.is_finished = is_reached;
            }
            Trigger::Repeatedly(_) | Trigger::Any(_) | Trigger::All(_) | Trigger::OrFinally(..) => {
                for (at, child) in self.children.iter_mut().enumerate() {
                    child.merge(&below(at), view, timers);
                }
                self.is_finished = match self.kind {
                    Trigger::Repeatedly(_) => false,
                    Trigger::All(_) => self.children.iter().all(|child| child.is_finished),
                    _ => self.children.iter().any(|child| child.is_finished),
                };
            }
        }
    }

    /// The child whose turn it is. The phases of `AfterWatermark` go by the early one alone.
    fn current(&self) -> Option<usize> {
        let is_phased = matches!(self.kind, Trigger::Watermark(..));
        (0..self.children.len())
            .find(|&at| !self.children[at].is_finished || (is_phased && at == LATE))
    }

    fn set_deadline(&mut self, deadline: i64, timers: &mut Timers) {
        self.deadline = Some(deadline);
        match self.kind {
            Trigger::Synchronized => timers.synchronized.insert(deadline),
            _ => timers.processing.insert(deadline),
        };
    }

    /// Wipes the subtree's data, and not its finished bits.
    fn clear(&mut self) {
        (self.count, self.deadline) = (0, None);
        self.children.iter_mut().for_each(Self::clear);
    }

    fn reset(&mut self) {
        *self = Self::new(&self.kind);
    }
}

fn shifted(time: i64, shift: &Shift) -> i64 {
    match *shift {
        Shift::Delay(delay) => time + delay as i64,
        Shift::Align(period, offset) => {
            (time..).find(|point| (point - offset as i64) % period as i64 == 0).unwrap()
        }
    }
}

/// The trigger of the grouping after one with `trigger`.
pub fn continuation(trigger: &Trigger) -> Trigger {
    let one = |child: &Trigger| Box::new(continuation(child));
    let all = |children: &[Trigger]| children.iter().map(continuation).collect();
    let forever = |trigger| Trigger::Repeatedly(Box::new(trigger));
    match trigger {
        Trigger::Count(_) => Trigger::Count(1),
        Trigger::ProcessingTime(_) => Trigger::Synchronized,
        Trigger::Watermark(early, late) => {
            Trigger::Watermark(early.as_deref().map(one), late.as_deref().map(one))
        }
        Trigger::Repeatedly(child) => Trigger::Repeatedly(one(child)),
        Trigger::Any(children) => Trigger::Any(all(children)),
        Trigger::All(children) => Trigger::All(all(children)),
        Trigger::Each(children) => forever(Trigger::Any(all(children))),
        Trigger::OrFinally(main, until) => forever(Trigger::OrFinally(one(main), one(until))),
        same => same.clone(),
    }
}
