//! What may travel through a pipeline.

use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Anything that a collection can hold.
pub trait Element: Clone + Send + 'static {}
impl<T: Clone + Send + 'static> Element for T {}

/// An element that can be stored or sent to another worker.
pub trait Data: Element + Serialize + DeserializeOwned {}
impl<T: Element + Serialize + DeserializeOwned> Data for T {}

/// What elements can be grouped by. Equal keys must serialise alike.
pub trait Key: Data + Hash + Eq {}
impl<T: Data + Hash + Eq> Key for T {}
