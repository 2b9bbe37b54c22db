//! The combine function. Each total is the same for any order and grouping of the records.

use std::cmp::Ordering;
use std::ops::{Deref, DerefMut};

use chrono::{DateTime, Utc};
use compact_str::CompactString;
use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tidemill_engine::{Cause, CombineFn, Timestamp};

use crate::expr::number::Number;
use crate::expr::value::{Value, instant};
use crate::transforms::CountDistinct;

/// One input or one total. The variants' stored names are short because there are so many.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) enum Cell {
    #[default]
    #[serde(rename = "-")]
    Null,
    #[serde(rename = "b")]
    Bool(bool),
    #[serde(rename = "n")]
    Number(Number),
    #[serde(rename = "s")]
    Text(CompactString),
    #[serde(rename = "t")]
    Time(Timestamp),
    /// The spellings of the different values so far.
    #[serde(rename = "d")]
    Distinct(Box<HashSet<CompactString>>),
}

/// What one record gives to its group.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Inputs {
    /// The value of `--time`, which the engine takes over before anything is stored.
    #[serde(skip)]
    pub millis: i64,
    pub cells: SmallVec<[Cell; 2]>,
}

/// The number of records, and a cell for each fold.
pub(super) type Totals = (u64, Cells);

/// Sliding windows copy totals all the time. A `SmallVec` is larger, and far slower to clone.
#[derive(Serialize, Deserialize)]
pub(super) enum Cells {
    #[serde(rename = "1")]
    One(Cell),
    #[serde(rename = "*")]
    Many(Box<[Cell]>),
}

impl Clone for Cells {
    #[inline(always)]
    fn clone(&self) -> Self {
        match self {
            &Self::One(Cell::Number(Number::Small { units, scale })) => {
                Self::One(Cell::Number(Number::Small { units, scale }))
            }
            Self::One(cell) => Self::One(cell.clone()),
            Self::Many(cells) => Self::Many(cells.clone()),
        }
    }
}

impl Deref for Cells {
    type Target = [Cell];

    #[inline]
    fn deref(&self) -> &[Cell] {
        match self {
            Self::One(cell) => std::slice::from_ref(cell),
            Self::Many(cells) => cells,
        }
    }
}

impl DerefMut for Cells {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Cell] {
        match self {
            Self::One(cell) => std::slice::from_mut(cell),
            Self::Many(cells) => cells,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fold {
    Count,
    Sum,
    Min,
    Max,
    Distinct,
}

pub(super) struct Measures {
    /// Each with the place of its input.
    pub folds: Vec<(Fold, usize)>,
    pub description: String,
}

impl Measures {
    #[inline(never)]
    fn merge_cells(&self, totals: &mut [Cell], mut others: Cells) {
        for (((fold, _), total), other) in self.folds.iter().zip(totals).zip(others.iter_mut()) {
            match (total, other) {
                (_, Cell::Null) => {}
                (total @ Cell::Null, other) => std::mem::swap(total, other),
                (Cell::Distinct(seen), Cell::Distinct(other)) => {
                    CountDistinct.merge(&mut **seen, std::mem::take(&mut **other));
                }
                (total, other) => total.fold(*fold, other),
            }
        }
    }
}

impl CombineFn<Inputs> for Measures {
    type Accumulator = Totals;
    type Output = Totals;

    #[inline]
    fn create(&self) -> Totals {
        match self.folds.len() {
            1 => (0, Cells::One(Cell::Null)),
            count => (0, Cells::Many(vec![Cell::Null; count].into())),
        }
    }

    #[inline]
    fn add(&self, (records, totals): &mut Totals, inputs: Inputs) {
        *records += 1;
        for ((fold, input), total) in self.folds.iter().zip(totals.iter_mut()) {
            match (fold, &inputs.cells[*input]) {
                (_, Cell::Null) => {}
                (Fold::Count, _) => total.fold(Fold::Sum, &Cell::Number(1.into())),
                (_, input) => total.fold(*fold, input),
            }
        }
    }

    #[inline(always)]
    fn merge(&self, (records, totals): &mut Totals, (more, others): Totals) {
        *records += more;
        match (totals, others, self.folds.as_slice()) {
            (Cells::One(Cell::Number(sum)), Cells::One(Cell::Number(term)), [(Fold::Sum, _)]) => {
                sum.accumulate(&term);
            }
            (totals, others, _) => self.merge_cells(totals, others),
        }
    }

    /// A sum is bounded only here, so that whether it overflows cannot depend on the order.
    #[inline]
    fn extract(&self, totals: Totals) -> Result<Totals, Cause> {
        match totals.1.iter().any(|total| matches!(total, Cell::Number(sum) if !sum.is_in_range()))
        {
            true => Err("a sum overflows 1,000 digits before the point; leave such numbers out \
                with --where, and start over with --fresh"
                .into()),
            false => Ok(totals),
        }
    }

    fn description(&self) -> String {
        self.description.clone()
    }
}

/// Where a value stands for `min` and `max`. The order is total, whatever the types.
#[derive(PartialEq, PartialOrd)]
enum Rank<'a> {
    Bool(bool),
    Number(Number),
    Instant(DateTime<Utc>),
    Text(&'a str),
}

impl Cell {
    /// Keeps a value that is neither an object nor an array.
    pub fn of(value: Value<'_>) -> Self {
        match value {
            Value::Null | Value::Absent(_) => Self::Null,
            Value::Bool(flag) => Self::Bool(flag),
            Value::Number(number) => Self::Number(number),
            Value::Time(time) => Self::Time(time),
            other => Self::Text(other.spelled().into()),
        }
    }

    /// The total as a value.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(flag) => Value::Bool(*flag),
            Self::Number(number) => Value::Number(number.clone()),
            Self::Text(text) => Value::Text(text.as_str().into()),
            Self::Time(time) => Value::Time(*time),
            Self::Distinct(seen) => Value::Number((seen.len() as i64).into()),
        }
    }

    /// Takes in a value that is not null. Counts are merged as sums are.
    #[inline]
    fn fold(&mut self, fold: Fold, other: &Self) {
        match (fold, &mut *self, other) {
            (Fold::Count | Fold::Sum, Self::Number(sum), Self::Number(term)) => {
                sum.accumulate(term)
            }
            (Fold::Count | Fold::Sum, _, Self::Number(term)) => *self = Self::Number(term.clone()),
            _ => self.fold_slowly(fold, other),
        }
    }

    fn fold_slowly(&mut self, fold: Fold, other: &Self) {
        match (fold, &mut *self, other) {
            (Fold::Distinct, Self::Distinct(seen), Self::Text(spelling)) => {
                seen.insert(spelling.clone());
            }
            (Fold::Distinct, _, Self::Text(spelling)) => {
                *self = Self::Distinct(Box::new(HashSet::from_iter([spelling.clone()])));
            }
            (_, Self::Null, _) => *self = other.clone(),
            (Fold::Min, best, _) if other.order(best).is_lt() => *best = other.clone(),
            (Fold::Max, best, _) if other.order(best).is_gt() => *best = other.clone(),
            _ => {}
        }
    }

    /// Equal values are ordered by spelling, so that the same one wins every time.
    fn order(&self, other: &Self) -> Ordering {
        let by_value = self.rank().partial_cmp(&other.rank()).unwrap_or(Ordering::Equal);
        by_value.then_with(|| self.spelling().cmp(&other.spelling()))
    }

    fn rank(&self) -> Option<Rank<'_>> {
        Some(match self {
            Self::Bool(flag) => Rank::Bool(*flag),
            Self::Number(number) => Rank::Number(number.clone()),
            Self::Time(time) => Rank::Instant(DateTime::from_timestamp_millis(time.millis())?),
            Self::Text(text) if let Some(time) = instant(text) => Rank::Instant(time.to_utc()),
            Self::Text(text) => self.value().number().map_or(Rank::Text(text), Rank::Number),
            Self::Null | Self::Distinct(_) => return None,
        })
    }

    /// What tells equal values apart.
    fn spelling(&self) -> (Option<&str>, i64) {
        match self {
            Self::Text(text) => (Some(text), 0),
            Self::Number(number) => (None, number.scale()),
            _ => (None, 0),
        }
    }
}
