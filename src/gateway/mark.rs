//! Has the webhook stamp a create although the server's template says that it need not.
//!
//! The server turns `metadata` into labels, and repeats it in its answer. Every other value in the two
//! bodies keeps its text.

use std::collections::BTreeMap;

use bytes::Bytes;
use sandgate_webhook::STAMP_ANYWAY;
use serde_json::value::{RawValue, to_raw_value};

use super::{admit, refusal::Refusal};

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub fn add(create: &[u8]) -> Result<Bytes, Refusal> {
    let marked = with_mark(admit::parse(create)?, Some("true"));
    marked.map_err(|_| Refusal::Malformed("`metadata` is not an object."))
}

pub fn remove(answer: Bytes) -> Bytes {
    serde_json::from_slice(&answer).and_then(|it| with_mark(it, None)).unwrap_or(answer)
}

fn with_mark(fields: Fields, mark: Option<&str>) -> serde_json::Result<Bytes> {
    let (mark, text) = (mark.map(to_raw_value).transpose()?, fields.get("metadata"));
    let metadata: Option<Fields> = serde_json::from_str(text.map_or("null", |it| it.get()))?;
    let mut metadata = metadata.unwrap_or_default();
    match &mark {
        Some(value) => metadata.insert(STAMP_ANYWAY.into(), value),
        None => metadata.remove(STAMP_ANYWAY),
    };
    let text = to_raw_value(&metadata)?;
    let mut fields: Fields = fields;
    if metadata.is_empty() {
        fields.remove("metadata");
    } else {
        fields.insert("metadata".into(), &text);
    }
    Ok(serde_json::to_vec(&fields)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mark_comes_and_goes_and_the_rest_keeps_its_text() {
        let mark = format!(r#""{STAMP_ANYWAY}":"true""#);
        for (sent, marked, answered) in [
            ("\u{feff}{}", r#"{"metadata":{@}}"#, "{}"),
            (r#"{"metadata":null}"#, r#"{"metadata":{@}}"#, "{}"),
            (
                r#"{"a":[1e999, "\ud800"],"metadata":{"k":"v"}}"#,
                r#"{"a":[1e999, "\ud800"],"metadata":{"k":"v",@}}"#,
                r#"{"a":[1e999, "\ud800"],"metadata":{"k":"v"}}"#,
            ),
            // The server too takes the last of a repeated field.
            (
                r#"{"metadata":7,"metad\u0061ta":{"k":""}}"#,
                r#"{"metadata":{"k":"",@}}"#,
                r#"{"metadata":{"k":""}}"#,
            ),
        ] {
            let added = add(sent.as_bytes()).unwrap();
            assert_eq!(added, marked.replace('@', &mark));
            assert_eq!(remove(added), answered);
        }
    }

    #[test]
    fn what_cannot_be_marked_is_refused_and_an_odd_answer_is_left_alone() {
        let huge = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(admit::MAX_NODES));
        for body in ["", "[]", "{", "{\0}\0", r#"{"metadata":[]}"#, &huge] {
            assert!(matches!(add(body.as_bytes()), Err(Refusal::Malformed(_))), "{body}");
        }
        assert_eq!(remove("Internal Server Error".into()), "Internal Server Error");
    }
}
