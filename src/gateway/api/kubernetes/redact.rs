//! Takes out of objects whatever would let the role `view` into a sandbox.
//!
//! It goes by field names at any depth, so it covers lists, watches, tables and shard patches alike.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderValue;
use hyper::body::{Body as HttpBody, Frame};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::net::body::BodyError;

const HIDDEN: &str = "(hidden)";

/// A page of a list, or one event of a watch, is held whole.
const MAX_DOCUMENT_BYTES: usize = 8 << 20;

/// Keeps a client's wish for tables or metadata, and drops other encodings.
pub fn json_only(accept: Option<&HeaderValue>) -> HeaderValue {
    let wishes = accept
        .and_then(|accept| accept.to_str().ok())
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    let json = wishes.filter(|wish| wish.starts_with("application/json;as="));
    let accept = json.chain(["application/json"]).collect::<Vec<_>>().join(",");
    accept.parse().unwrap_or(HeaderValue::from_static("application/json"))
}

pub fn redact(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(redact),
        // The controller puts a whole pod into the event that says it could not be created.
        Value::String(text) => text.truncate(text.find(", pod: {").unwrap_or(text.len())),
        Value::Object(fields) => {
            for (name, value) in fields {
                match (name.as_str(), &mut *value) {
                    ("annotations", Value::Object(annotations)) => {
                        annotations.retain(|key, _| !opens_a_sandbox(key))
                    }
                    // The same tokens stand in variables and in the headers of probes.
                    ("env" | "httpHeaders", Value::Array(items)) => {
                        items.iter_mut().filter_map(|item| item.get_mut("value")).for_each(hide);
                    }
                    ("podIP", _) => hide(value),
                    // Managed fields name list items by their keys, addresses among them.
                    ("podIPs" | "managedFields", _) => *value = Value::Null,
                    ("cells", Value::Array(cells)) => cells.iter_mut().for_each(hide_addresses),
                    ("message" | "note", _) => hide_addresses(value),
                    _ => {}
                }
                redact(value);
            }
        }
        _ => {}
    }
}

fn hide(value: &mut Value) {
    *value = HIDDEN.into();
}

/// As in "Readiness probe failed: dial tcp 10.1.2.3:80".
fn hide_addresses(value: &mut Value) {
    let Value::String(text) = value else { return };
    let word = |part: &str| {
        let word = part.trim_end_matches(|c: char| !c.is_ascii_hexdigit());
        let host = word.rsplit_once(':').map_or(word, |(host, _)| host);
        if [word, host].iter().any(|candidate| candidate.parse::<IpAddr>().is_ok()) {
            format!("{HIDDEN}{}", &part[word.len()..])
        } else {
            part.to_owned()
        }
    };
    *text = text
        .split_inclusive(|c: char| !c.is_ascii_hexdigit() && !".:".contains(c))
        .map(word)
        .collect();
}

/// Changes an object, a table's row or a watch's message, and returns whether to pass it on.
pub type Edit = Box<dyn Fn(&mut Value) -> bool + Send>;

/// A list's items are parsed one at a time, since parsing takes many times a text's size.
fn edit_document(document: &RawValue, edit: &Edit) -> serde_json::Result<Option<Box<RawValue>>> {
    let one = |raw: &RawValue| {
        let mut json = serde_json::from_str(raw.get())?;
        edit(&mut json).then(|| to_raw_value(&json)).transpose()
    };
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(document.get())?;
    let Some(list) = ["items", "rows"].into_iter().find(|name| fields.contains_key(*name)) else {
        return one(document);
    };
    let items: Option<Vec<&RawValue>> = serde_json::from_str(fields[list].get())?;
    let items = items.into_iter().flatten().filter_map(|item| one(item).transpose());
    let items = to_raw_value(&items.collect::<Result<Vec<_>, _>>()?)?;
    fields.insert(list.into(), &items);
    to_raw_value(&fields).map(Some)
}

fn opens_a_sandbox(annotation: &str) -> bool {
    let annotation = annotation.to_ascii_lowercase();
    ["token", "endpoints", "podip", "network-status", "last-applied-configuration"]
        .iter()
        .any(|word| annotation.contains(word))
}

/// The API server ends each JSON document with a newline, and unless asked to, puts none inside.
/// What is not JSON ends the stream with an error, and is never passed on.
pub struct Redacted<B> {
    body: B,
    edit: Edit,
    buffer: Vec<u8>,
}

impl<B> Redacted<B> {
    pub fn new(body: B, edit: Edit) -> Self {
        Self { body, edit, buffer: Vec::new() }
    }

    /// Takes the whole documents from the buffer.
    fn take(&mut self) -> Result<Vec<u8>, BodyError> {
        let mut documents =
            serde_json::Deserializer::from_slice(&self.buffer).into_iter::<&RawValue>();
        let mut out = Vec::new();
        for document in documents.by_ref() {
            match document {
                Ok(raw) => {
                    let edited = edit_document(raw, &self.edit).map_err(|_| BodyError::Broken)?;
                    out.extend(edited.iter().flat_map(|raw| raw.get().bytes().chain([b'\n'])));
                }
                Err(error) if error.is_eof() => break,
                Err(_) => return Err(BodyError::Broken),
            }
        }
        let used = documents.byte_offset();
        self.buffer.drain(..used);
        Ok(out)
    }
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for Redacted<B> {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        loop {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx))
                .transpose()
                .map_err(|_| BodyError::Broken)?;
            let ended = frame.is_none();
            let data = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
            self.buffer.extend(&data);
            if self.buffer.len() > MAX_DOCUMENT_BYTES {
                return Poll::Ready(Some(Err(BodyError::TooLarge)));
            }
            let out = if ended || data.contains(&b'\n') { self.take()? } else { Vec::new() };
            match (out.is_empty(), ended) {
                (false, _) => return Poll::Ready(Some(Ok(Frame::data(out.into())))),
                (true, true) => {
                    return Poll::Ready(
                        (!self.buffer.is_empty()).then_some(Err(BodyError::Broken)),
                    );
                }
                (true, false) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::{BodyExt, StreamBody};
    use serde_json::json;

    use super::*;

    /// The body arrives in pieces of `size` bytes.
    fn streamed(text: &str, size: usize) -> Result<Vec<Value>, BodyError> {
        let frame = |piece| Ok::<_, BodyError>(Frame::data(Bytes::copy_from_slice(piece)));
        let body = StreamBody::new(stream::iter(text.as_bytes().chunks(size).map(frame)));
        let edit = |json: &mut Value| {
            redact(json);
            true
        };
        let whole =
            Redacted::new(body, Box::new(edit)).collect().now_or_never().unwrap()?.to_bytes();
        Ok(serde_json::Deserializer::from_slice(&whole).into_iter().map(Result::unwrap).collect())
    }

    #[test]
    fn tokens_and_addresses_go_in_objects_lists_tables_and_watches() {
        let annotations = json!({
            "note": "kept",
            "opensandbox.io/Secure-Access-Token": "SECRET",
            "sandbox.opensandbox.io/endpoints": "[\"10.1.2.3\"]",
        });
        let variables = json!([{ "name": "KEY", "value": "SECRET" }]);
        let pod = json!({
            "metadata": { "annotations": annotations, "managedFields": [{ "k:10.1.2.3": {} }] },
            "spec": { "env": variables, "probe": { "httpHeaders": variables } },
            "status": { "podIP": "10.1.2.3", "podIPs": [{ "ip": "10.1.2.3" }] },
        });
        let hidden = json!([{ "name": "KEY", "value": HIDDEN }]);
        let redacted = json!({
            "metadata": { "annotations": { "note": "kept" }, "managedFields": null },
            "spec": { "env": hidden, "probe": { "httpHeaders": hidden } },
            "status": { "podIP": HIDDEN, "podIPs": null },
        });
        let documents = |pod: &Value, address: &str| {
            let table = json!({ "rows": [{ "cells": ["web", address], "object": pod }] });
            [
                pod.clone(),
                json!({ "items": [pod] }),
                table,
                json!({ "type": "ADDED", "object": pod }),
            ]
        };
        let text = documents(&pod, "10.1.2.3").map(|document| format!("{document}\n")).concat();
        for size in [1, 100, usize::MAX] {
            assert_eq!(streamed(&text, size).unwrap(), documents(&redacted, HIDDEN));
        }
    }

    #[test]
    fn a_message_loses_addresses_and_a_quoted_pod() {
        for (message, expected) in [
            ("dial tcp 10.1.2.3:80: refused", "dial tcp (hidden): refused"),
            ("Get \"http://[fd00::1]:80/\"", "Get \"http://[(hidden)]:80/\""),
            ("failed to create, pod: {SECRET}", "failed to create"),
            ("pulled python:3.12 in 1.5s", "pulled python:3.12 in 1.5s"),
        ] {
            let mut event = json!({ "message": message });
            redact(&mut event);
            assert_eq!(event["message"], expected);
        }
    }

    #[test]
    fn what_cannot_be_redacted_does_not_pass() {
        for text in ["env: SECRET\n", "{\"env\":[{\"value\":\"SECRET\"", "[1]\n"] {
            assert_eq!(streamed(text, 4), Err(BodyError::Broken), "{text}");
        }
        let large = json!({ "x": "x".repeat(MAX_DOCUMENT_BYTES) }).to_string();
        assert_eq!(streamed(&large, 1 << 20), Err(BodyError::TooLarge));
    }

    #[test]
    fn only_json_is_asked_for() {
        let accept = "application/vnd.kubernetes.protobuf, application/json;as=Table;v=v1, */*";
        let found = json_only(Some(&HeaderValue::from_static(accept)));
        assert_eq!(found, "application/json;as=Table;v=v1,application/json");
    }
}
