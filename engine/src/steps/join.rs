//! `CoGroupByKey`, which tags its inputs, flattens them and groups them, and the joins on it.

use crate::{Context, Data, Either, Element, Key, OneOfThree, PCollection};

type CoGrouped<K, A, B> = PCollection<(K, (Vec<A>, Vec<B>))>;
type CoGroupedThree<K, A, B, C> = PCollection<(K, (Vec<A>, Vec<B>, Vec<C>))>;
type Joined<K, L, R> = PCollection<(K, (L, R))>;

impl<K: Key, A: Data> PCollection<(K, A)> {
    /// Gathers each key's values in each window from this collection and from `right`, whenever
    /// the trigger fires. The inputs must be fit to [`flatten`](Self::flatten).
    ///
    /// A late element's dead letter names its input, as in `["key",{"right":7}]`.
    pub fn co_group_by_key<B: Data>(
        &self,
        name: &str,
        right: &PCollection<(K, B)>,
    ) -> CoGrouped<K, A, B> {
        let left = self.map_values(&format!("{name}/Left"), Either::Left);
        let right = right.map_values(&format!("{name}/Right"), Either::Right);
        left.group_with(name, [&right], |(left, right): &mut (Vec<A>, Vec<B>), value| match value {
            Either::Left(value) => left.push(value),
            Either::Right(value) => right.push(value),
        })
    }

    /// Like [`co_group_by_key`](Self::co_group_by_key), for three inputs.
    pub fn co_group_three_by_key<B: Data, C: Data>(
        &self,
        name: &str,
        second: &PCollection<(K, B)>,
        third: &PCollection<(K, C)>,
    ) -> CoGroupedThree<K, A, B, C> {
        let first = self.map_values(&format!("{name}/First"), OneOfThree::First);
        let second = second.map_values(&format!("{name}/Second"), OneOfThree::Second);
        let third = third.map_values(&format!("{name}/Third"), OneOfThree::Third);
        let sort = |lists: &mut (Vec<A>, Vec<B>, Vec<C>), value| match value {
            OneOfThree::First(value) => lists.0.push(value),
            OneOfThree::Second(value) => lists.1.push(value),
            OneOfThree::Third(value) => lists.2.push(value),
        };
        first.group_with(name, [&second, &third], sort)
    }

    /// Each pair of a value from this collection and one from `right` that share a key and a pane
    /// of their [`co_group_by_key`](Self::co_group_by_key).
    pub fn inner_join<B: Data>(&self, name: &str, right: &PCollection<(K, B)>) -> Joined<K, A, B> {
        self.join(name, right, |left, right| (left, right))
    }

    /// Like [`inner_join`](Self::inner_join), and keeps this collection's unmatched values.
    pub fn left_join<B: Data>(
        &self,
        name: &str,
        right: &PCollection<(K, B)>,
    ) -> Joined<K, A, Option<B>> {
        self.join(name, right, |left, right| (left, or_none(right)))
    }

    /// Like [`inner_join`](Self::inner_join), and keeps the unmatched values of `right`.
    pub fn right_join<B: Data>(
        &self,
        name: &str,
        right: &PCollection<(K, B)>,
    ) -> Joined<K, Option<A>, B> {
        self.join(name, right, |left, right| (or_none(left), right))
    }

    /// Like [`inner_join`](Self::inner_join), and keeps the unmatched values of both.
    pub fn full_join<B: Data>(
        &self,
        name: &str,
        right: &PCollection<(K, B)>,
    ) -> Joined<K, Option<A>, Option<B>> {
        self.join(name, right, |left, right| match left.is_empty() && right.is_empty() {
            true => Default::default(),
            false => (or_none(left), or_none(right)),
        })
    }

    fn group_with<'a, Lists: Element + Default>(
        &'a self,
        name: &str,
        others: impl IntoIterator<Item = &'a Self>,
        sort: impl Fn(&mut Lists, A) + Send + Sync + 'static,
    ) -> PCollection<(K, Lists)> {
        let grouped = self.flatten(&format!("{name}/Flatten"), others).group_by_key(name);
        let sorted = grouped.map_values(&format!("{name}/Sort"), move |values| {
            let mut lists = Lists::default();
            values.into_iter().for_each(|value| sort(&mut lists, value));
            lists
        });
        sorted.with_letters_of(&grouped)
    }

    /// `pad` makes of a key's values the two lists whose product is the join.
    fn join<B: Data, L: Element, R: Element>(
        &self,
        name: &str,
        right: &PCollection<(K, B)>,
        pad: impl Fn(Vec<A>, Vec<B>) -> (Vec<L>, Vec<R>) + Send + Sync + 'static,
    ) -> Joined<K, L, R> {
        let grouped = self.co_group_by_key(name, right);
        let pairs = grouped.each(&format!("{name}/Pair"), move |(key, (left, right)), context| {
            let (left, right) = pad(left, right);
            emit_product(&key, left, &right, context);
        });
        pairs.with_letters_of(&grouped)
    }
}

fn emit_product<K: Clone, L: Clone, R: Clone>(
    key: &K,
    left: Vec<L>,
    right: &[R],
    context: &mut Context<'_, (K, (L, R))>,
) {
    if left.is_empty() || right.is_empty() {
        context.filter();
    }
    for left in left {
        for pair in std::iter::repeat_n(left, right.len()).zip(right.iter().cloned()) {
            context.output((key.clone(), pair));
        }
    }
}

fn or_none<T>(values: Vec<T>) -> Vec<Option<T>> {
    if values.is_empty() { vec![None] } else { values.into_iter().map(Some).collect() }
}
