//! Random expressions on random records, against a plain evaluator with no fast paths.

use std::collections::BTreeMap;

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::value::RawValue;

use super::{Query, fate};

const FIELDS: [&str; 4] = ["a", "b", "c", "d"];

type Record = BTreeMap<String, Box<RawValue>>;

#[derive(Debug, Clone, PartialEq)]
enum Plain {
    Absent,
    Null,
    Bool(bool),
    Number(BigDecimal),
}

/// An expression as its text, and what it gives for each of the records. `None` is a dead letter.
struct Sample {
    sql: String,
    values: Vec<Option<Plain>>,
}

struct Generator {
    random: StdRng,
    records: Vec<Record>,
}

/// Small numbers that often tie, and those around the limits of a machine word.
fn number(random: &mut StdRng) -> String {
    let units: i128 = match random.random_range(0..6) {
        0 => i128::from(i64::MAX) + random.random_range(-2..3),
        1 => random.random::<i128>() >> random.random_range(1..120),
        2 => random.random_range(0..2000),
        _ => random.random_range(0..6),
    };
    let sign = if random.random_bool(0.3) { -1 } else { 1 };
    let scale = *[0, 0, 0, 0, 1, 1, 2, 9, 18, 19].choose(random).unwrap();
    match random.random_bool(0.1) {
        true => format!("{}e-{scale}", sign * units),
        false => BigDecimal::new((sign * units).into(), scale).to_plain_string(),
    }
}

fn record(random: &mut StdRng) -> Record {
    let field = |name: &str| {
        let json = match random.random_range(0..12) {
            0 => return None,
            1 => "null".to_owned(),
            _ => number(random),
        };
        Some((name.to_owned(), RawValue::from_string(json).unwrap()))
    };
    FIELDS.into_iter().filter_map(field).collect()
}

fn plain(json: Option<&str>) -> Plain {
    match json {
        None => Plain::Absent,
        Some("null") => Plain::Null,
        Some(flag @ ("true" | "false")) => Plain::Bool(flag == "true"),
        Some(number) => Plain::Number(number.parse().unwrap()),
    }
}

fn unknown(a: &Plain, b: &Plain) -> Plain {
    if [a, b].contains(&&Plain::Absent) { Plain::Absent } else { Plain::Null }
}

fn is_null(value: &Plain) -> bool {
    matches!(value, Plain::Absent | Plain::Null)
}

fn numeric(operator: &str, a: Plain, b: Plain) -> Option<Plain> {
    let (Plain::Number(x), Plain::Number(y)) = (&a, &b) else { return Some(unknown(&a, &b)) };
    Some(match operator {
        "/" | "%" if y.is_zero() => return None,
        "+" => Plain::Number(x + y),
        "-" => Plain::Number(x - y),
        "*" => Plain::Number(x * y),
        "/" => {
            Plain::Number((x / y).with_precision_round(38.try_into().ok()?, RoundingMode::HalfUp))
        }
        "%" => Plain::Number(x % y),
        "=" => Plain::Bool(x == y),
        "!=" => Plain::Bool(x != y),
        "<" => Plain::Bool(x < y),
        "<=" => Plain::Bool(x <= y),
        ">" => Plain::Bool(x > y),
        _ => Plain::Bool(x >= y),
    })
}

fn logic(decisive: bool, a: Option<Plain>, b: Option<Plain>) -> Option<Plain> {
    let (a, decided) = (a?, Plain::Bool(decisive));
    if a == decided || b.clone()? == decided {
        return Some(decided);
    }
    let b = b?;
    Some(if is_null(&a) || is_null(&b) { unknown(&a, &b) } else { a })
}

impl Sample {
    fn map(self, sql: &str, apply: impl Fn(Plain) -> Option<Plain>) -> Self {
        let values = self.values.into_iter().map(|value| apply(value?)).collect();
        Self { sql: sql.replace('?', &self.sql), values }
    }

    fn join(
        self,
        other: Self,
        sql: &str,
        apply: impl Fn(Option<Plain>, Option<Plain>) -> Option<Plain>,
    ) -> Self {
        let values = self.values.into_iter().zip(other.values).map(|(a, b)| apply(a, b)).collect();
        Self { sql: sql.replacen('?', &self.sql, 1).replace('?', &other.sql), values }
    }
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn leaf(&mut self) -> Sample {
        if self.random.random_bool(0.3) {
            let sql = number(&mut self.random);
            let values = vec![Some(plain(Some(&sql))); self.records.len()];
            return Sample { sql: format!("({sql})"), values };
        }
        let name = self.pick(&FIELDS);
        let value = |record: &Record| Some(plain(record.get(name).map(|json| json.get())));
        Sample { sql: name.to_owned(), values: self.records.iter().map(value).collect() }
    }

    fn binary(&mut self, operators: &[&str], depth: u32) -> Sample {
        let operator = self.pick(operators);
        let (a, b) = (self.amount(depth), self.amount(depth));
        a.join(b, &format!("(? {operator} ?)"), |a, b| numeric(operator, a?, b?))
    }

    fn amount(&mut self, depth: u32) -> Sample {
        let Some(depth) = depth.checked_sub(1) else { return self.leaf() };
        match self.random.random_range(0..8) {
            0 => self.leaf(),
            1 => self.amount(depth).join(self.amount(depth), "coalesce(?, ?)", |a, b| {
                let chosen = if is_null(a.as_ref()?) { b? } else { a? };
                Some(if is_null(&chosen) { Plain::Null } else { chosen })
            }),
            2 | 3 => {
                let (sql, places, mode) = self.pick(&[
                    ("floor(?)", 0, RoundingMode::Floor),
                    ("ceil(?)", 0, RoundingMode::Ceiling),
                    ("round(?)", 0, RoundingMode::HalfUp),
                    ("round(?, 1)", 1, RoundingMode::HalfUp),
                    ("round(?, -1)", -1, RoundingMode::HalfUp),
                ]);
                self.amount(depth).map(sql, |value| match value {
                    Plain::Number(x) => Some(Plain::Number(x.with_scale_round(places, mode))),
                    null => Some(null),
                })
            }
            _ => self.binary(&["+", "-", "*", "/", "%"], depth),
        }
    }

    fn condition(&mut self, depth: u32) -> Sample {
        let inner = depth.saturating_sub(1);
        match self.random.random_range(0..if depth == 0 { 4 } else { 8 }) {
            0 => self.amount(depth).map("(? IS NULL)", |value| Some(Plain::Bool(is_null(&value)))),
            1 => {
                let list: Vec<_> = (0..6).map(|_| number(&mut self.random)).collect();
                self.amount(inner).map(&format!("(? IN ({}))", list.join(", ")), |value| {
                    let is_listed = list.iter().any(|item| plain(Some(item)) == value);
                    Some(if is_null(&value) { value } else { Plain::Bool(is_listed) })
                })
            }
            2 | 3 => self.binary(&["=", "!=", "<", "<=", ">", ">="], inner),
            4 => self.condition(inner).map("(NOT ?)", |value| match value {
                Plain::Bool(flag) => Some(Plain::Bool(!flag)),
                null => Some(null),
            }),
            _ => {
                let (sql, decisive) = self.pick(&[("(? AND ?)", false), ("(? OR ?)", true)]);
                self.condition(inner).join(self.condition(inner), sql, |a, b| logic(decisive, a, b))
            }
        }
    }
}

/// Runs `sample` as `--where` or `--select`, and gives each record's outcome with the right one.
fn outcomes(sample: Sample, records: &[Record], is_filter: bool) -> Vec<[Option<Plain>; 2]> {
    let select = format!("{} AS v", sample.sql);
    let query = match is_filter {
        true => Query::new(Some(&sample.sql), Some("true AS v")),
        false => Query::new(None, Some(&select)),
    };
    let mut query = match query {
        Ok(query) => query,
        Err(error) if error.to_string().contains("division by zero") => return Vec::new(),
        Err(error) => panic!("{error}"),
    };
    let outcome = |(record, right): (&Record, Option<Plain>)| {
        let answer = match fate(&mut query, serde_json::to_vec(record).unwrap()).as_str() {
            "filtered" => Some(Plain::Bool(false)),
            letter if letter.contains("has no field") => Some(Plain::Absent),
            letter if letter.contains("division by zero") => None,
            row => Some(plain(Some(serde_json::from_str::<Record>(row).unwrap()["v"].get()))),
        };
        let right = match right {
            Some(Plain::Null) if is_filter => Some(Plain::Bool(false)),
            Some(Plain::Absent) if !is_filter => Some(Plain::Null),
            right => right,
        };
        [answer, right]
    };
    records.iter().zip(sample.values).map(outcome).collect()
}

#[test]
fn random_expressions_agree_with_a_plain_evaluator() {
    let mut compared = 0;
    for seed in 0..1000 {
        let mut random = StdRng::seed_from_u64(seed);
        let records = (0..12).map(|_| record(&mut random)).collect();
        let mut generator = Generator { random, records };
        for (sample, is_filter) in [(generator.amount(3), false), (generator.condition(3), true)] {
            let (sql, records) = (sample.sql.clone(), &generator.records);
            for ([answer, right], record) in
                outcomes(sample, records, is_filter).iter().zip(records)
            {
                assert_eq!(answer, right, "seed {seed}: {sql} on {record:?}");
                compared += 1;
            }
        }
    }
    assert!(compared > 22_000, "only {compared} cases had no constant division by zero");
}
