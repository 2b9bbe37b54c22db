//! One collection into several. Each element moves to one of them, and is never cloned for it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::exec::assembly::Assembly;
use crate::exec::chain::{Output, Receiver, Signal};
use crate::exec::tally::Tally;
use crate::model::batch::{Labels, Tag};
use crate::pipeline::graph::Branch;
use crate::{Batch, Cause, Element, PCollection, Result};

macro_rules! alternatives {
    ($(#[$doc:meta])* $name:ident { $($variant:ident($kind:ident) = $index:tt),+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum $name<$($kind),+> {
            $(#[doc = concat!("A value for output ", $index, ".")] $variant($kind)),+
        }

        impl<$($kind: Element),+> PCollection<$name<$($kind),+>> {
            /// Gives each kind of element a collection of its own.
            pub fn split(&self, name: &str) -> ($(PCollection<$kind>,)+) {
                let step = self.divide(name, |assembly| ($(Part::<$kind>::new(assembly, $index),)+));
                ($(step.part($index),)+)
            }
        }

        impl<$($kind: Element),+> Sorter<$name<$($kind),+>> for ($(Part<$kind>,)+) {
            #[inline]
            fn sort(&mut self, element: $name<$($kind),+>, tag: Tag) -> Result<(), Cause> {
                match element {
                    $($name::$variant(value) => self.$index.batch.push_tagged(value, tag)),+
                }
                Ok(())
            }

            fn parts(&mut self) -> impl Iterator<Item = &mut dyn AnyPart> {
                [$(&mut self.$index as &mut dyn AnyPart),+].into_iter()
            }
        }
    };
}

alternatives! {
    /// A value of one of two types. A step with two outputs emits these, and `split` parts them.
    Either { Left(A) = 0, Right(B) = 1 }
}

alternatives! {
    /// Like [`Either`], for three types. For more, nest them.
    OneOfThree { First(A) = 0, Second(B) = 1, Third(C) = 2 }
}

impl<T: Element> PCollection<T> {
    /// Sends each element to the collection whose number, from 0, `part` gives for it. A number
    /// that names none of them ends the job.
    ///
    /// ```
    /// # fn build(numbers: tidemill_engine::PCollection<usize>) {
    /// let [even, odd] = numbers.partition("Parity", |number| number % 2);
    /// # }
    /// ```
    pub fn partition<const N: usize>(
        &self,
        name: &str,
        part: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> [Self; N] {
        let choose = Arc::new(part);
        let step = self.divide(name, move |assembly| Numbered {
            choose: choose.clone(),
            parts: (0..N).map(|index| Part::new(assembly, index)).collect(),
        });
        std::array::from_fn(|index| step.part(index))
    }

    fn divide<S: Sorter<T> + 'static>(
        &self,
        name: &str,
        sorter: impl Fn(&mut Assembly<'_>) -> S + Send + Sync + 'static,
    ) -> PCollection<()> {
        let step = self.fuse(name, move |assembly| {
            let divide = Divide { sorter: sorter(assembly), tally: assembly.tally() };
            assembly.attach::<T>(0, divide);
            Ok(())
        });
        // All of its outputs are branches.
        step.discard();
        step
    }
}

trait Sorter<T> {
    fn sort(&mut self, element: T, tag: Tag) -> Result<(), Cause>;
    fn parts(&mut self) -> impl Iterator<Item = &mut dyn AnyPart>;
}

struct Part<T> {
    batch: Batch<T>,
    output: Output<T>,
}

impl<T: Element> Part<T> {
    fn new(assembly: &mut Assembly<'_>, index: usize) -> Self {
        let output = assembly.branch(Branch::Part(index)).expect("each part has its branch");
        Self { batch: Batch::default(), output }
    }
}

trait AnyPart {
    fn begin(&mut self, labels: &Labels);
    fn flush(&mut self) -> Result<()>;
    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()>;
}

impl<T: Clone> AnyPart for Part<T> {
    fn begin(&mut self, labels: &Labels) {
        self.batch = labels.empty_batch(0);
    }

    fn flush(&mut self) -> Result<()> {
        self.output.push(std::mem::take(&mut self.batch))
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        self.output.signal(signal)
    }
}

struct Numbered<T, F> {
    choose: Arc<F>,
    parts: Vec<Part<T>>,
}

impl<T: Element, F: Fn(&T) -> usize> Sorter<T> for Numbered<T, F> {
    #[inline]
    fn sort(&mut self, element: T, tag: Tag) -> Result<(), Cause> {
        let (index, count) = ((self.choose)(&element), self.parts.len());
        let missing = || format!("there is no part {index}; give a number below {count}");
        self.parts.get_mut(index).ok_or_else(missing)?.batch.push_tagged(element, tag);
        Ok(())
    }

    fn parts(&mut self) -> impl Iterator<Item = &mut dyn AnyPart> {
        self.parts.iter_mut().map(|part| part as &mut dyn AnyPart)
    }
}

struct Divide<S> {
    sorter: S,
    tally: Tally,
}

impl<T, S: Sorter<T>> Receiver<T> for Divide<S> {
    fn push(&mut self, Batch { values, labels }: Batch<T>) -> Result<()> {
        self.tally.pass(values.len());
        self.sorter.parts().for_each(|part| part.begin(&labels));
        self.tally.guard(labels.origin.as_ref(), |tally| {
            values.into_iter().zip(&labels.tags).try_for_each(|(element, tag)| {
                tally.record = tag.record;
                self.sorter.sort(element, *tag)
            })
        })?;
        self.sorter.parts().try_for_each(|part| part.flush())
    }

    fn signal(&mut self, signal: &mut Signal<'_>) -> Result<()> {
        if let Signal::EndEpoch(snapshot) = signal {
            self.tally.end_epoch(snapshot);
        }
        self.sorter.parts().try_for_each(|part| part.signal(signal))
    }
}
