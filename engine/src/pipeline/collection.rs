//! A step's output, and the handle from which further steps are added.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use super::graph::{Branch, Graph, NodeId, Role};
use crate::exec::assembly::Assembly;
use crate::{Element, Result, WindowingStrategy};

/// The elements that a step of a [`Pipeline`](crate::Pipeline) gives, bounded or not.
///
/// Each method adds a step and returns its output. A collection may feed any number of steps.
#[must_use = "a collection must be written, used by another step, or discarded"]
pub struct PCollection<T> {
    graph: Rc<RefCell<Graph>>,
    node: NodeId,
    pub(crate) traits: Traits,
    elements: PhantomData<fn() -> T>,
}

/// What is known of a collection before any element exists.
#[derive(Clone)]
pub(crate) struct Traits {
    pub is_bounded: bool,
    pub has_event_time: bool,
    pub strategy: WindowingStrategy,
    /// Whether batches carry the strategy's windows. They are assigned only for a step that
    /// can tell, so that a grouping can work by slices of time instead.
    pub windows_are_assigned: bool,
}

impl<T> Clone for PCollection<T> {
    fn clone(&self) -> Self {
        Self::new(self.graph.clone(), self.node, self.traits.clone())
    }
}

impl<T> PCollection<T> {
    pub(super) fn new(graph: Rc<RefCell<Graph>>, node: NodeId, traits: Traits) -> Self {
        Self { graph, node, traits, elements: PhantomData }
    }
}

impl<T: Element> PCollection<T> {
    /// Says that these elements are meant to go nowhere.
    ///
    /// A pipeline with an unused collection is refused, since its records would be read,
    /// acknowledged and lost.
    pub fn discard(&self) {
        self.graph.borrow_mut().nodes[self.node].is_terminal = true;
    }

    /// Whether the collection ends by itself.
    pub fn is_bounded(&self) -> bool {
        self.traits.is_bounded
    }

    /// Whether its elements have event times, which all windows but the global one need.
    pub fn has_event_time(&self) -> bool {
        self.traits.has_event_time
    }

    /// Stops the pipeline from starting, because of a mistake in the step called `step`.
    /// `problem` says what is wrong, and the way out.
    pub fn refuse(&self, step: &str, problem: impl ToString) {
        self.graph.borrow_mut().refuse(step, problem);
    }

    pub(crate) fn step_name(&self) -> String {
        self.graph.borrow().nodes[self.node].name.to_string()
    }

    /// A name for a step that the engine adds after this one. Such a step keeps no state.
    pub(crate) fn unused_name(&self, purpose: &str) -> String {
        let mut name = format!("{}/{purpose}", self.step_name());
        while self.graph.borrow().find(&name).is_some() {
            name.push('\'');
        }
        name
    }

    /// Whether no shuffle lies between the source and this collection.
    pub(crate) fn is_fused_to_source(&self) -> bool {
        let graph = self.graph.borrow();
        matches!(graph.nodes[graph.root(self.node)].role, Role::Source(_))
    }

    pub(crate) fn then<U>(&self, name: &str, role: Role) -> PCollection<U> {
        let node = self.graph.borrow_mut().add(name, vec![self.node], role);
        PCollection::new(self.graph.clone(), node, self.traits.clone())
    }

    /// A further output of this collection's step, in the global window.
    pub(crate) fn branch<U>(&self, branch: Branch) -> PCollection<U> {
        let mut output = self.then(&self.unused_name(&format!("{branch:?}")), Role::Branch(branch));
        output.traits.strategy = WindowingStrategy::default();
        output
    }

    pub(crate) fn fuse<U>(
        &self,
        name: &str,
        build: impl Fn(&mut Assembly<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> PCollection<U> {
        self.then(name, Role::Fused(Box::new(build)))
    }
}
