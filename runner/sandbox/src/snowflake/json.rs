//! Walks JSON text without rebuilding it, so that numbers keep their digits.

use jiter::{Jiter, JiterResult, Peek};

/// Gives `visit` each key of an object, with its value's text. Fails if `text` is anything else.
pub(super) fn members<'a>(text: &'a str, mut visit: impl FnMut(&str, &'a str)) -> JiterResult<()> {
    let mut parser = Jiter::new(text.as_bytes());
    let mut key = String::new();
    let mut next = parser.next_object()?;
    while let Some(name) = next {
        key.clear();
        key.push_str(name);
        let peek = parser.peek()?;
        visit(&key, skip(&mut parser, peek, text)?);
        next = parser.next_key()?;
    }
    parser.finish()
}

/// The text of each element of a list.
pub(super) fn elements(text: &str) -> JiterResult<Vec<&str>> {
    let (mut parser, mut elements) = (Jiter::new(text.as_bytes()), Vec::new());
    let mut next = parser.next_array()?;
    while let Some(peek) = next {
        elements.push(skip(&mut parser, peek, text)?);
        next = parser.array_step()?;
    }
    Ok(elements)
}

/// The one value that `text` holds, without the space around it.
pub(super) fn checked(text: &str) -> JiterResult<&str> {
    let mut parser = Jiter::new(text.as_bytes());
    let peek = parser.peek()?;
    let value = skip(&mut parser, peek, text)?;
    parser.finish().map(|()| value)
}

fn skip<'a>(parser: &mut Jiter<'_>, peek: Peek, text: &'a str) -> JiterResult<&'a str> {
    let start = parser.current_index();
    parser.known_skip(peek)?;
    Ok(&text[start..parser.current_index()])
}

pub(super) fn member<'a>(text: &'a str, wanted: &str) -> Option<&'a str> {
    let mut found = None;
    members(text, |key, value| found = (key == wanted).then_some(value).or(found)).ok()?;
    found
}

/// The content of a JSON string.
pub(super) fn unquote(text: &str) -> Result<String, String> {
    Jiter::new(text.as_bytes()).next_str().map(Into::into).map_err(|error| error.to_string())
}

pub(super) fn quote(content: &str) -> String {
    serde_json::Value::from(content).to_string()
}

/// An object of these keys and these values' text.
pub(super) fn object<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let members: Vec<_> =
        members.into_iter().map(|(key, value)| format!("{}:{value}", quote(key))).collect();
    format!("{{{}}}", members.join(","))
}
