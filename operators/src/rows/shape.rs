//! Schema inference: what a sample of records has shown about each field.
//!
//! A shape only widens, so it describes every value that it has seen. `null`, `[]` and `{}`
//! say nothing about a type, so a field that has held nothing else [is blank](Shape::is_blank).

use jiter::{Jiter, JiterResult, Peek};

use super::decimal::Decimal;
use super::names::Names;
use super::text::{NOT_FINITE, Typing};
use crate::json::without_byte_order_mark;

/// Anything nested deeper is [`Shape::Mixed`], which bounds the recursion.
const DEEPEST: usize = 32;

/// All that the values of one field have in common.
#[derive(Debug, Default)]
pub(crate) enum Shape {
    /// Nothing but `null`.
    #[default]
    Unknown,
    Bool,
    Number(Numbers),
    /// Strings, or lone values of several kinds.
    Text,
    List(Box<Shape>),
    Object(Box<Fields>),
    /// Only JSON describes them all.
    Mixed,
}

/// What a field's numbers need.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Numbers {
    /// Whether a Rust type promises that all are integers, and all so far fit 64 bits.
    pub are_integers: bool,
    /// Whether a Rust type promises that all are floats.
    pub are_floats: bool,
    /// Whether a double gives each of them back.
    pub fit_doubles: bool,
    pub whole_digits: u64,
    pub scale: u64,
}

/// An object's fields, in the order first seen. Keys that differ only in case are one field.
#[derive(Debug, Default)]
pub(crate) struct Fields {
    names: Names,
    pub shapes: Vec<(String, Shape)>,
}

impl Shape {
    /// The shape of the value that `parser` is at.
    pub fn of(parser: &mut Jiter<'_>, peek: Peek) -> JiterResult<Self> {
        let mut shape = Self::Unknown;
        shape.widen(parser, peek, Typing::Loose, 0).map(|()| shape)
    }

    /// Widens the shape to take in `record`, which must be valid JSON.
    pub fn observe(&mut self, record: &[u8], typing: Typing) -> JiterResult<()> {
        let mut parser = Jiter::new(without_byte_order_mark(record));
        let peek = parser.peek()?;
        self.widen(&mut parser, peek, typing, 0)
    }

    /// Whether no value has been seen that a column would have to hold.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Unknown => true,
            Self::List(element) => matches!(**element, Self::Unknown),
            Self::Object(fields) => fields.shapes.iter().all(|(_, shape)| shape.is_blank()),
            _ => false,
        }
    }

    fn widen(
        &mut self,
        parser: &mut Jiter<'_>,
        peek: Peek,
        typing: Typing,
        depth: usize,
    ) -> JiterResult<()> {
        let lone = match peek {
            Peek::Null => return parser.known_null(),
            Peek::Object | Peek::Array => return self.widen_nested(parser, peek, typing, depth),
            Peek::True | Peek::False => parser.known_bool(peek).map(|_| Self::Bool)?,
            Peek::String => match parser.known_str()? {
                text if typing == Typing::Fixed && NOT_FINITE.contains(&text) => {
                    Self::Number(Numbers::NOT_FINITE)
                }
                _ => Self::Text,
            },
            _ => {
                let text = String::from_utf8_lossy(parser.known_number_bytes(peek)?);
                Numbers::of(&text, typing).map_or(Self::Text, Self::Number)
            }
        };
        *self = match (std::mem::take(self), lone) {
            (known, lone) if known.is_blank() => lone,
            (Self::Bool, Self::Bool) => Self::Bool,
            (Self::Number(known), Self::Number(new)) => Self::Number(known.and(new)),
            (Self::Bool | Self::Number(_) | Self::Text, _) => Self::Text,
            _ => Self::Mixed,
        };
        Ok(())
    }

    fn widen_nested(
        &mut self,
        parser: &mut Jiter<'_>,
        peek: Peek,
        typing: Typing,
        depth: usize,
    ) -> JiterResult<()> {
        match (&mut *self, peek) {
            (Self::Object(fields), Peek::Object) => {
                let mut scratch = String::new();
                let mut key = parser.known_object()?;
                while let Some(name) = key {
                    let place = fields.names.find(name, &mut scratch).unwrap_or_else(|| {
                        fields.shapes.push((name.to_owned(), Self::Unknown));
                        fields.names.push(name)
                    });
                    let peek = parser.peek()?;
                    fields.shapes[place].1.widen(parser, peek, typing, depth + 1)?;
                    key = parser.next_key()?;
                }
                Ok(())
            }
            (Self::List(element), Peek::Array) => {
                let mut next = parser.known_array()?;
                while let Some(peek) = next {
                    element.widen(parser, peek, typing, depth + 1)?;
                    // A list's null has a position, which a column of plain elements would lose.
                    if peek == Peek::Null {
                        **element = Self::Mixed;
                    }
                    next = parser.array_step()?;
                }
                Ok(())
            }
            (known, _) if known.is_blank() && depth < DEEPEST => {
                *self = match peek {
                    Peek::Object => Self::Object(Box::default()),
                    _ => Self::List(Box::default()),
                };
                self.widen_nested(parser, peek, typing, depth)
            }
            _ => {
                *self = Self::Mixed;
                parser.known_skip(peek)
            }
        }
    }
}

impl Numbers {
    const NOT_FINITE: Self = Self {
        are_integers: false,
        are_floats: true,
        fit_doubles: true,
        whole_digits: u64::MAX,
        scale: 0,
    };

    fn of(text: &str, typing: Typing) -> Option<Self> {
        let number = Decimal::parse(text)?;
        let (is_fixed, fit_doubles) = (typing == Typing::Fixed, number.to_f64().is_some());
        Some(Self {
            are_integers: is_fixed && text.parse::<i64>().is_ok(),
            are_floats: is_fixed && fit_doubles && text.contains(['.', 'e']),
            fit_doubles,
            whole_digits: number.whole_digits(),
            scale: number.scale(),
        })
    }

    fn and(self, other: Self) -> Self {
        Self {
            are_integers: self.are_integers && other.are_integers,
            are_floats: self.are_floats && other.are_floats,
            fit_doubles: self.fit_doubles && other.fit_doubles,
            whole_digits: self.whole_digits.max(other.whole_digits),
            scale: self.scale.max(other.scale),
        }
    }
}
