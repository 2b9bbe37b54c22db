//! Transforms made of other steps.

use super::PCollection;

/// Steps that are added together, under one name, by [`PCollection::apply`].
///
/// Any function or closure from `&PCollection<T>` is one.
pub trait PTransform<T> {
    /// What it gives: usually one collection or several.
    type Output;

    /// Adds its steps after `input`.
    fn expand(self, input: &PCollection<T>) -> Self::Output;
}

impl<T, Output, F: FnOnce(&PCollection<T>) -> Output> PTransform<T> for F {
    type Output = Output;

    fn expand(self, input: &PCollection<T>) -> Output {
        self(input)
    }
}

impl<T> PCollection<T> {
    /// Adds the steps of `transform`, each named `name/` and then its own name. So one transform
    /// can be used several times in a pipeline.
    ///
    /// ```
    /// # use tidemill_engine::PCollection;
    /// fn words(lines: &PCollection<String>) -> PCollection<String> {
    ///     lines
    ///         .flat_map("Split", |line| line.split(' ').map(String::from).collect::<Vec<_>>())
    ///         .filter("Not empty", |word| !word.is_empty())
    /// }
    /// # fn build(titles: PCollection<String>) {
    /// let title_words = titles.apply("Titles", words); // "Titles/Split", "Titles/Not empty"
    /// # }
    /// ```
    pub fn apply<P: PTransform<T>>(&self, name: &str, transform: P) -> P::Output {
        let inner = self.graph.borrow().qualified(&format!("{name}/"));
        let outer = std::mem::replace(&mut self.graph.borrow_mut().scope, inner);
        let output = transform.expand(self);
        self.graph.borrow_mut().scope = outer;
        output
    }
}
