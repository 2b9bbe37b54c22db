//! A Rust value as JSON text that loses nothing.
//!
//! `serde_json` writes NaN and the infinities as `null`. This wraps it, to write them by name.

use std::cell::Cell;

use serde::ser::{self, Serialize, Serializer};

use crate::json::BadJson;

/// The strings that stand for the floats that JSON has no number for.
pub(crate) const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Whether one record's numbers say what kind the next record's will be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Typing {
    /// They do: they are the fields of Rust structs.
    Fixed,
    /// They do not: `1` may be followed by `1.5`.
    Loose,
}

/// Replaces `out` with the JSON of `value`.
pub(crate) fn write<T: Serialize>(value: &T, out: &mut Vec<u8>) -> Result<Typing, BadJson> {
    out.clear();
    let typing = Cell::new(Typing::Fixed);
    serde_json::to_writer(out, &Exact(value, &typing))
        .map_err(|error| BadJson::Unwritable(error.to_string()))?;
    Ok(typing.get())
}

/// Wraps a value, a serializer or a part of one, so that the wrapping reaches every level.
struct Exact<'a, T>(T, &'a Cell<Typing>);

impl<T: Serialize + ?Sized> Serialize for Exact<'_, &T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Exact(serializer, self.1))
    }
}

fn name_of(float: f64) -> &'static str {
    let [nan, above, below] = NOT_FINITE;
    match float {
        f64::INFINITY => above,
        f64::NEG_INFINITY => below,
        _ => nan,
    }
}

macro_rules! lone {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method(self, $($name: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($name),*)
        }
    )*};
}

macro_rules! wrapping {
    ($($method:ident($($name:ident: $type:ty),*);)*) => {$(
        #[inline]
        fn $method<T: Serialize + ?Sized>(self, $($name: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($name,)* &Exact(value, self.1))
        }
    )*};
}

macro_rules! opening {
    ($($method:ident($($name:ident: $type:ty),*) -> $part:ident;)*) => {$(
        type $part = Exact<'a, S::$part>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$part, S::Error> {
            Ok(Exact(self.0.$method($($name),*)?, self.1))
        }
    )*};
}

type Name = &'static str;

impl<'a, S: Serializer> Serializer for Exact<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeMap = Exact<'a, S::SerializeMap>;

    fn serialize_f32(self, float: f32) -> Result<S::Ok, S::Error> {
        if float.is_finite() {
            self.0.serialize_f32(float)
        } else {
            self.serialize_f64(float.into())
        }
    }

    fn serialize_f64(self, float: f64) -> Result<S::Ok, S::Error> {
        if float.is_finite() {
            self.0.serialize_f64(float)
        } else {
            self.0.serialize_str(name_of(float))
        }
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        // A map may well be a `serde_json::Value`.
        self.1.set(Typing::Loose);
        Ok(Exact(self.0.serialize_map(length)?, self.1))
    }

    fn collect_str<T: std::fmt::Display + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        self.0.collect_str(value)
    }

    lone! {
        serialize_bool(value: bool);
        serialize_i8(value: i8);
        serialize_i16(value: i16);
        serialize_i32(value: i32);
        serialize_i64(value: i64);
        serialize_i128(value: i128);
        serialize_u8(value: u8);
        serialize_u16(value: u16);
        serialize_u32(value: u32);
        serialize_u64(value: u64);
        serialize_u128(value: u128);
        serialize_char(value: char);
        serialize_str(value: &str);
        serialize_bytes(value: &[u8]);
        serialize_none();
        serialize_unit();
        serialize_unit_struct(name: Name);
        serialize_unit_variant(name: Name, index: u32, variant: Name);
    }

    wrapping! {
        serialize_some();
        serialize_newtype_struct(name: Name);
        serialize_newtype_variant(name: Name, index: u32, variant: Name);
    }

    opening! {
        serialize_seq(length: Option<usize>) -> SerializeSeq;
        serialize_tuple(length: usize) -> SerializeTuple;
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct;
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeTupleVariant;
        serialize_struct(name: Name, length: usize) -> SerializeStruct;
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeStructVariant;
    }
}

macro_rules! parts {
    ($($part:ident { $($method:ident($($key:ident)?)),* })*) => {$(
        impl<S: ser::$part> ser::$part for Exact<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Exact(value, self.1))
            })*

            #[inline]
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key(), serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) }
}
