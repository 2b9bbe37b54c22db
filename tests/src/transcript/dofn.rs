//! Reads a scenario's `dofn`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{list, optional, text, typed};
use crate::script::{Action, Operand, Program, Target};

pub(super) fn program(dofn: &Value) -> Result<Program, String> {
    let timers: BTreeMap<String, Value> = optional(dofn, "on_timer")?.unwrap_or_default();
    let on_timer = timers.into_iter().map(|(id, listed)| Ok((id, actions(&listed)?)));
    Ok(Program {
        on_element: actions(&dofn["on_element"])?,
        on_timer: on_timer.collect::<Result<_, String>>()?,
        on_expiry: actions(&dofn["on_expiry"])?,
    })
}

fn actions(listed: &Value) -> Result<Vec<Action>, String> {
    list("dofn", listed)?.iter().map(action).collect()
}

fn action(action: &Value) -> Result<Action, String> {
    let mut verbs = ["emit", "add", "clear", "set"].into_iter();
    Ok(match verbs.find_map(|verb| Some((verb, action.get(verb)?))) {
        Some(("emit", operand)) => Action::Emit(match operand.as_str() {
            Some("$value") => Operand::Value,
            Some("$counter") => Operand::Counter,
            _ => Operand::Number(typed("emit", operand)?),
        }),
        Some(("add", amount)) => Action::Add(typed("add", amount)?),
        Some(("clear", id)) => Action::Clear(text(id)),
        Some((_, id)) => Action::Set(text(id), target(action)?),
        None => return Err(format!("Unknown action: {action}")),
    })
}

fn target(action: &Value) -> Result<Target, String> {
    (optional(action, "at")?.map(Target::At))
        .or(optional(action, "after_element")?.map(Target::AfterElement))
        .or(optional(action, "after_watermark")?.map(Target::AfterWatermark))
        .ok_or(format!("{action} needs one of at, after_element and after_watermark"))
}
