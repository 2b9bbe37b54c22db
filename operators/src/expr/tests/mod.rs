mod oracle;
mod pipeline;
mod queries;
mod values;

use bytes::Bytes;

use super::Query;

/// The row as text, `filtered`, or `dead letter: ` and the reason.
fn fate(query: &mut Query, payload: impl AsRef<[u8]>) -> String {
    match query.apply(&Bytes::copy_from_slice(payload.as_ref())) {
        Ok(Some(row)) => String::from_utf8(row.as_bytes().to_vec()).unwrap(),
        Ok(None) => "filtered".to_owned(),
        Err(reason) => format!("dead letter: {reason}"),
    }
}

fn filtered(filter: &str, payload: &str) -> String {
    fate(&mut Query::new(Some(filter), None).unwrap(), payload)
}

fn selected(select: &str, payload: &str) -> String {
    fate(&mut Query::new(None, Some(select)).unwrap(), payload)
}

/// The JSON that `expr` gives, or its dead letter.
fn value(expr: &str, payload: &str) -> String {
    let row = selected(&format!("{expr} AS v"), payload);
    row.strip_prefix("{\"v\":").and_then(|rest| rest.strip_suffix('}')).unwrap_or(&row).to_owned()
}

/// Runs each line of `table`, `input => right answer`, and reports all that `agrees` rejects.
#[track_caller]
fn check(table: &str, run: impl Fn(&str) -> String, agrees: fn(&str, &str) -> bool) {
    let cases = table.lines().map(str::trim).filter(|line| !line.is_empty());
    let wrong = cases.filter_map(|case| {
        let (input, right) = case.split_once(" => ").unwrap();
        let answer = run(input);
        (!agrees(&answer, right)).then(|| format!("{case}\n    but got {answer}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "\n{wrong}");
}

fn equals(answer: &str, right: &str) -> bool {
    answer == right
}

/// Whether `answer` holds each of the parts that ` ~ ` separates.
fn mentions(answer: &str, parts: &str) -> bool {
    parts.split(" ~ ").all(|part| answer.contains(part))
}
