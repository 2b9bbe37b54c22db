//! A name that is filled in from each record, such as `events_{type}`.

use jiter::{Jiter, JiterResult, Peek};

use crate::json::{BadJson, without_byte_order_mark};

/// Text with `{field}` or `{outer.inner}` in it.
#[derive(Debug)]
pub(crate) struct Template {
    /// Each field, with the text before it.
    parts: Vec<(String, String)>,
    end: String,
}

impl Template {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const UNPAIRED: &str = "put each field's name in one pair of braces, as in events_{type}";
        let (mut parts, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            let (field, after) = after.split_once('}').ok_or(UNPAIRED)?;
            if before.contains('}') || field.contains('{') || field.split('.').any(str::is_empty) {
                return Err(UNPAIRED);
            }
            parts.push((before.to_owned(), field.to_owned()));
            rest = after;
        }
        if rest.contains('}') { Err(UNPAIRED) } else { Ok(Self { parts, end: rest.to_owned() }) }
    }

    pub fn has_fields(&self) -> bool {
        !self.parts.is_empty()
    }

    /// The text, with `filler` for each byte of each field and its braces.
    pub fn masked(&self, filler: &str) -> String {
        let mask =
            |(before, field): &(String, String)| before.clone() + &filler.repeat(field.len() + 2);
        self.parts.iter().map(mask).collect::<String>() + &self.end
    }

    /// Adds the text for `record` to `out`. A value may hold only characters that are `allowed`,
    /// so that it cannot be read as the punctuation around it.
    pub fn fill(
        &self,
        record: &[u8],
        allowed: fn(char) -> bool,
        out: &mut String,
    ) -> Result<(), String> {
        for (before, field) in &self.parts {
            out.push_str(before);
            let start = out.len();
            push_value(record, field, out)
                .map_err(|error| BadJson::malformed(error).to_string())?;
            if out.len() == start {
                return Err(format!(
                    "field `{field}` names the table, and holds no text or number"
                ));
            }
            if let Some(bad) = out[start..].chars().find(|character| !allowed(*character)) {
                return Err(format!(
                    "field `{field}` names the table, and a name cannot hold {bad:?}"
                ));
            }
        }
        out.push_str(&self.end);
        Ok(())
    }
}

fn push_value(record: &[u8], path: &str, out: &mut String) -> JiterResult<()> {
    let mut parser = Jiter::new(without_byte_order_mark(record));
    for name in path.split('.') {
        if parser.peek()? != Peek::Object {
            return Ok(());
        }
        let mut key = parser.known_object()?;
        while key.is_some_and(|key| !key.eq_ignore_ascii_case(name)) {
            parser.next_skip()?;
            key = parser.next_key()?;
        }
        if key.is_none() {
            return Ok(());
        }
    }
    match parser.peek()? {
        Peek::String => out.push_str(parser.known_str()?),
        Peek::Null | Peek::Object | Peek::Array => {}
        peek => {
            let start = parser.current_index();
            parser.known_skip(peek)?;
            out.push_str(&String::from_utf8_lossy(parser.slice_to_current(start)));
        }
    }
    Ok(())
}
