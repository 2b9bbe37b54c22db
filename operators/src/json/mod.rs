//! JSON: parsing messages into values, and values as the rows that sinks store.

mod parse;
mod row;

pub(crate) use parse::without_byte_order_mark;
pub use parse::{BadJson, ParseJson, from_slice};
pub use row::{Json, RowText};
