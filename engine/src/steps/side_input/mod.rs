//! Side inputs: a collection that a step reads whole, window by window.
//!
//! As in Beam, a view groups its collection on one key, so each of its panes is one element. That
//! is encoded once and sent to every worker, which builds the view from it. The main input stays
//! on its workers, and waits there for the side windows that are not ready.

mod reader;
mod side;
mod view;
mod waiting;

use std::sync::Arc;

use reader::Reader;
pub use view::{SideInputs, View};

use crate::exec::assembly::Assembly;
use crate::pipeline::graph::Role;
use crate::{Cause, Context, Data, Element, PCollection};

impl<T: Data> PCollection<T> {
    /// Like [`map`](Self::map), with what `sides` hold for the element's window. `sides` is a
    /// [`View`] or a tuple of them.
    ///
    /// An element waits, and holds the watermark back, until each of its side windows has a pane
    /// or is known to be empty.
    ///
    /// ```
    /// # use tidemill_engine::PCollection;
    /// # fn build(orders: PCollection<(String, u64)>, rates: PCollection<(String, u64)>) {
    /// let rates = rates.as_map("Rates");
    /// let converted = orders.map_with("Convert", &rates, |(currency, amount), rates| {
    ///     rates.get(&currency).map(|rate| rate * amount)
    /// });
    /// # }
    /// ```
    pub fn map_with<S: SideInputs, U: Element>(
        &self,
        name: &str,
        sides: &S,
        function: impl Fn(T, S::Values<'_>) -> U + Send + Sync + 'static,
    ) -> PCollection<U> {
        self.par_do_with(name, sides, move |element, values, context| {
            context.output(function(element, values));
            Ok(())
        })
    }

    /// Like [`map_with`](Self::map_with), with a [`Context`] for any number of outputs, the
    /// element's fate and metrics. An error ends the job.
    pub fn par_do_with<S: SideInputs, U: Element>(
        &self,
        name: &str,
        sides: &S,
        function: impl Fn(T, S::Values<'_>, &mut Context<'_, U>) -> Result<(), Cause>
        + Send
        + Sync
        + 'static,
    ) -> PCollection<U> {
        let (main, views) = (self.with_windows_assigned(), sides.views());
        let strategy = main.traits.strategy.clone();
        for view in &views {
            if let Err(problem) = view.plan.check(&strategy) {
                self.refuse(name, problem);
            }
        }
        let (inputs, plans): (Vec<_>, Vec<_>) =
            views.into_iter().map(|view| (view.panes.clone(), view.plan.clone())).unzip();
        let names: Vec<String> = plans.iter().map(ToString::to_string).collect();
        let description = format!("reads {}, from {}", names.join(" and "), strategy.windows());
        let function = Arc::new(function);
        let build = move |assembly: &mut Assembly<'_>| {
            Reader::<T, U, S, _>::host(assembly, &strategy, &plans, function.clone())
        };
        inputs.iter().for_each(PCollection::mark_side_input);
        main.merge(name, &inputs, Role::Stateful { description, build: Box::new(build) })
    }
}
