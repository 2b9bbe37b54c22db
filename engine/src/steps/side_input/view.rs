//! The kinds of view, and how a step names the views that it reads.

use std::any::Any;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use super::side::{Broadcast, Plan};
use crate::{Cause, Data, Key, PCollection, PaneBehavior, Windowing, WindowingStrategy, codec};

/// A collection made into a side input, which a step reads as one `V` for each window.
///
/// Every worker holds each live window's `V` in memory. A later pane replaces it.
pub struct View<V>(AnyView, PhantomData<fn() -> V>);

/// A [`View`] of any type.
#[derive(Clone)]
pub struct AnyView {
    pub(super) panes: PCollection<()>,
    pub(super) plan: Plan,
}

impl<V> Clone for View<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<V: 'static> View<V> {
    /// `panes` has one element for each pane of `input`. `build` gets `None` for an empty window.
    pub(crate) fn new<T: Data, P: Data>(
        name: &str,
        input: &PCollection<T>,
        panes: &PCollection<P>,
        build: impl Fn(Option<P>) -> Result<V, Cause> + Send + Sync + 'static,
    ) -> Self {
        let strategy = &input.traits.strategy;
        let plan = Plan {
            name: name.into(),
            strategy: strategy.clone(),
            attach: Broadcast::<P>::attach,
            build: Arc::new(move |pane| Ok(Box::new(build(pane.map(codec::decode).transpose()?)?))),
        };
        Self(AnyView { panes: panes.erased(), plan }, PhantomData)
    }
}

impl<T: Data> PCollection<T> {
    /// A side input of each window's one element. A window with several, or with none, ends the
    /// job.
    pub fn as_singleton(&self, name: &str) -> View<T> {
        self.singleton(name, || {
            Err("it has no value; use as_singleton_or() to give it a default".into())
        })
    }

    /// Like [`as_singleton`](Self::as_singleton), but an empty window reads as `default`.
    pub fn as_singleton_or(&self, name: &str, default: T) -> View<T> {
        let default = Mutex::new(default);
        self.singleton(name, move || Ok(default.lock().clone()))
    }

    /// A side input of each window's elements, in no particular order.
    pub fn as_list(&self, name: &str) -> View<Vec<T>> {
        self.view(name, Ok)
    }

    fn singleton(
        &self,
        name: &str,
        default: impl Fn() -> Result<T, Cause> + Send + Sync + 'static,
    ) -> View<T> {
        self.view(name, move |mut values| match values.len() {
            0 | 1 => values.pop().map_or_else(&default, Ok),
            count => Err(format!(
                "it has {count} values, and a singleton takes one; use as_list() or combine_globally_as_view()"
            )
            .into()),
        })
    }

    fn view<V: 'static>(
        &self,
        name: &str,
        build: impl Fn(Vec<T>) -> Result<V, Cause> + Send + Sync + 'static,
    ) -> View<V> {
        let panes = self.without_empty_panes().on_one_key(name, |keyed| keyed.group_by_key(name));
        View::new(name, self, &panes, move |values| build(values.unwrap_or_default()))
    }

    /// A pane with nothing new must not replace a view.
    pub(crate) fn without_empty_panes(&self) -> Self {
        let behavior = PaneBehavior::FireIfNonEmpty;
        self.window(
            WindowingStrategy::same_windows().on_time_behavior(behavior).closing_behavior(behavior),
        )
    }
}

impl<K: Key, V: Data> PCollection<(K, V)> {
    /// A side input of each window's value for each key. A repeated key ends the job.
    pub fn as_map(&self, name: &str) -> View<HashMap<K, V>> {
        self.view(name, |entries| {
            let mut map = HashMap::with_capacity(entries.len());
            for (key, value) in entries {
                match map.entry(key) {
                    Entry::Vacant(place) => drop(place.insert(value)),
                    Entry::Occupied(taken) => {
                        let key = serde_json::to_string(taken.key()).unwrap_or_default();
                        return Err(format!("it has the key {key} twice; use as_multimap()").into());
                    }
                }
            }
            Ok(map)
        })
    }

    /// A side input of each window's values for each key, in no particular order.
    pub fn as_multimap(&self, name: &str) -> View<HashMap<K, Vec<V>>> {
        self.view(name, |entries| {
            let mut map = HashMap::<K, Vec<V>>::new();
            entries.into_iter().for_each(|(key, value)| map.entry(key).or_default().push(value));
            Ok(map)
        })
    }
}

/// The side inputs of one step: a [`View`], or a tuple of up to four.
pub trait SideInputs: 'static {
    /// What the step's function gets: a reference for each view, in the same shape.
    type Values<'a>: Copy;

    #[doc(hidden)]
    fn views(&self) -> Vec<&AnyView>;

    /// Takes one of `built` for each of [`views`](Self::views).
    #[doc(hidden)]
    fn values<'a>(built: &mut impl Iterator<Item = &'a dyn Any>) -> Self::Values<'a>;
}

impl<V: 'static> SideInputs for View<V> {
    type Values<'a> = &'a V;

    fn views(&self) -> Vec<&AnyView> {
        vec![&self.0]
    }

    fn values<'a>(built: &mut impl Iterator<Item = &'a dyn Any>) -> &'a V {
        built.next().and_then(|view| view.downcast_ref()).expect("a view builds its own type")
    }
}

macro_rules! tuple_sides {
    ($($side:ident $index:tt),+) => {
        impl<$($side: SideInputs),+> SideInputs for ($($side,)+) {
            type Values<'a> = ($($side::Values<'a>,)+);

            fn views(&self) -> Vec<&AnyView> {
                [$(self.$index.views()),+].concat()
            }

            fn values<'a>(built: &mut impl Iterator<Item = &'a dyn Any>) -> Self::Values<'a> {
                ($($side::values(built),)+)
            }
        }
    };
}

tuple_sides!(A 0, B 1);
tuple_sides!(A 0, B 1, C 2);
tuple_sides!(A 0, B 1, C 2, D 3);
