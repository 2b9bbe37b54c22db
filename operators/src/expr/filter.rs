//! `--where`.

use tidemill_engine::BadSetting;

use super::compile::Compiler;
use super::fields::{Field, Record};
use super::node::{Node, Operation};
use super::number::Number;
use super::value::{Type, Value};
use super::{excerpt, syntax};

const SETTING: &str = "--where";

#[derive(Debug, Clone)]
pub(super) struct Filter(Node);

impl Filter {
    pub fn new(text: &str, compiler: &mut Compiler<'_>) -> Result<Self, BadSetting> {
        syntax::read(SETTING, text, syntax::expression, |expr| {
            let condition = compiler.compile_as(Type::Bool, expr)?;
            if condition.constant().is_some_and(Value::is_null) {
                return Err("it is always null; write a condition, like amount > 0".into());
            }
            Ok(Self(condition))
        })
    }

    /// Whether `record` passes, or the reason for its dead letter.
    #[inline]
    pub fn keeps(&self, record: &Record<'_>) -> Result<bool, String> {
        // The commonest condition compares a field with a number, and needs no walk of the tree.
        if let Operation::Compare(pair, accepts) = &self.0.operation
            && let (Operation::Field(field), Operation::Constant(Value::Number(bound))) =
                (&pair[0].operation, &pair[1].operation)
            && let Some(Ok(number)) = record.json(field.slot).map(Number::parse)
        {
            return Ok(accepts(number.compare(bound)));
        }
        match self.0.evaluate_as(Type::Bool, record) {
            Ok(Value::Bool(passes)) => Ok(passes),
            Ok(Value::Absent(field)) => Err(absence(field, record)),
            Ok(_) => Ok(false),
            Err(fault) => Err(fault.blame(SETTING, record)),
        }
    }
}

#[cold]
fn absence(field: &Field, record: &Record<'_>) -> String {
    let name = &field.written;
    let quoted = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let cure = match (record.namesake(field), quoted) {
        (Some(key), _) => format!("names are case-sensitive, and it has `{}`", excerpt(&key)),
        (_, Some(text)) => format!("double quotes name a field, so for a string write '{text}'"),
        _ => format!("if that is expected, test `{name} IS NOT NULL` or use coalesce({name}, …)"),
    };
    format!("{SETTING}: the record has no field `{name}`; {cure}")
}
