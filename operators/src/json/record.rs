//! Writes a value as `serde_json` does, on one line.
//!
//! A row is nearly always a struct, and `serde_json` looks for something to escape in every
//! field's name, in every row. Here the compiler does that once. All else is `serde_json`'s.

use std::io::{self, Write};

use serde::Serialize;
use serde::ser::{Impossible, SerializeStruct, Serializer};
use serde_json::ser::Formatter;

type Plain<'a> = serde_json::Serializer<&'a mut Vec<u8>, OneLine>;

#[inline]
pub(super) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let start = out.len();
    match value.serialize(StructsOnly(out)) {
        Ok(()) => Ok(()),
        Err(_) => {
            out.truncate(start);
            write_plainly(value, out)
        }
    }
}

#[inline]
fn write_plainly<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> serde_json::Result<()> {
    value.serialize(&mut Plain::with_formatter(out, OneLine))
}

/// In valid JSON a line break can only be white space.
#[inline]
pub(super) fn on_one_line<W: Write + ?Sized>(text: &[u8], out: &mut W) -> io::Result<()> {
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', text) {
        out.write_all(&text[start..end])?;
        start = end + 1;
    }
    out.write_all(&text[start..])
}

/// Compact JSON, also of the `RawValue`s within a value.
struct OneLine;

impl Formatter for OneLine {
    fn write_raw_fragment<W: Write + ?Sized>(&mut self, out: &mut W, raw: &str) -> io::Result<()> {
        on_one_line(raw.as_bytes(), out)
    }
}

/// The value is left to `serde_json`, which also says what is wrong with it if anything is.
#[derive(Debug, thiserror::Error)]
#[error("not a plain struct")]
struct Declined;

impl serde::ser::Error for Declined {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

struct StructsOnly<'a>(&'a mut Vec<u8>);

struct Fields<'a> {
    out: &'a mut Vec<u8>,
    is_empty: bool,
}

macro_rules! decline {
    ($($method:ident $(<$value:ident>)? ($($argument:ty),*) -> $outcome:ty;)*) => {$(
        #[inline]
        fn $method$(<$value: Serialize + ?Sized>)?(self, $(_: $argument),*) -> Result<$outcome, Declined> {
            Err(Declined)
        }
    )*};
}

type Never = Impossible<(), Declined>;
type Name = &'static str;

impl<'a> Serializer for StructsOnly<'a> {
    type Ok = ();
    type Error = Declined;
    type SerializeStruct = Fields<'a>;
    type SerializeSeq = Never;
    type SerializeTuple = Never;
    type SerializeTupleStruct = Never;
    type SerializeTupleVariant = Never;
    type SerializeMap = Never;
    type SerializeStructVariant = Never;

    #[inline]
    fn serialize_struct(self, name: Name, _: usize) -> Result<Fields<'a>, Declined> {
        // `serde_json` passes raw text and big numbers as structs with such names.
        if name.starts_with('$') {
            return Err(Declined);
        }
        self.0.push(b'{');
        Ok(Fields { out: self.0, is_empty: true })
    }

    decline! {
        serialize_bool(bool) -> (); serialize_char(char) -> ();
        serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> ();
        serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> ();
        serialize_i64(i64) -> (); serialize_u64(u64) -> ();
        serialize_f32(f32) -> (); serialize_f64(f64) -> ();
        serialize_str(&str) -> (); serialize_bytes(&[u8]) -> ();
        serialize_none() -> (); serialize_some<T>(&T) -> ();
        serialize_unit() -> (); serialize_unit_struct(Name) -> ();
        serialize_unit_variant(Name, u32, Name) -> ();
        serialize_newtype_struct<T>(Name, &T) -> ();
        serialize_newtype_variant<T>(Name, u32, Name, &T) -> ();
        serialize_seq(Option<usize>) -> Never; serialize_map(Option<usize>) -> Never;
        serialize_tuple(usize) -> Never; serialize_tuple_struct(Name, usize) -> Never;
        serialize_tuple_variant(Name, u32, Name, usize) -> Never;
        serialize_struct_variant(Name, u32, Name, usize) -> Never;
    }
}

impl SerializeStruct for Fields<'_> {
    type Ok = ();
    type Error = Declined;

    #[inline(always)]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: Name,
        value: &T,
    ) -> Result<(), Declined> {
        if name
            .bytes()
            .fold(false, |needs_escape, byte| needs_escape | matches!(byte, ..b' ' | b'"' | b'\\'))
        {
            return Err(Declined);
        }
        self.out.reserve(name.len() + 4);
        self.out.extend_from_slice(if std::mem::take(&mut self.is_empty) { b"\"" } else { b",\"" });
        self.out.extend_from_slice(name.as_bytes());
        self.out.extend_from_slice(b"\":");
        write_plainly(value, self.out).map_err(|_| Declined)
    }

    #[inline]
    fn end(self) -> Result<(), Declined> {
        self.out.push(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[track_caller]
    fn written(value: &impl Serialize) -> String {
        let mut out = b"kept".to_vec();
        write(value, &mut out).unwrap();
        String::from_utf8(out).unwrap().strip_prefix("kept").unwrap().to_owned()
    }

    #[test]
    fn values_come_out_as_serde_json_writes_them() {
        #[derive(Serialize)]
        struct Row {
            text: &'static str,
            inner: Option<Box<Row>>,
        }
        #[derive(Serialize)]
        struct Odd {
            fine: u8,
            #[serde(rename = "say \"hi\"")]
            quoted: u8,
        }
        #[derive(Serialize)]
        struct Empty {}

        let row = Row { text: "a\n\"é", inner: Some(Box::new(Row { text: "", inner: None })) };
        assert_eq!(written(&row), serde_json::to_string(&row).unwrap());
        assert_eq!(written(&Odd { fine: 1, quoted: 2 }), r#"{"fine":1,"say \"hi\"":2}"#);
        assert_eq!(written(&(Empty {}, u128::MAX)), format!("[{{}},{}]", u128::MAX));
        assert_eq!(written(&Empty {}), "{}");
        assert_eq!(
            written(&RawValue::from_string("{\"a\":\r\n1.50}".to_owned()).unwrap()),
            r#"{"a":1.50}"#
        );
    }
}
