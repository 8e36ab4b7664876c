//! Records who made a sandbox. The server copies a create's `metadata` to the labels of the sandbox
//! and its pods, so that is where the gateway writes it, and what no caller may write.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use http::{Response, Uri, header::CONTENT_LENGTH};
use hyper::body::Body as _;
use sandgate_tenancy::{MAKER_LABEL, Maker, SCOPE_LABEL, access::Scope};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::{
    gateway::{api::policy, error::ApiError, upstream::response},
    net::body::{self, Body},
};

/// A sandbox from a template takes only keys that are DNS labels.
const PLAIN_MAKER_KEY: &str = "sandgate-maker";
const LABELS: [&str; 3] = [MAKER_LABEL, SCOPE_LABEL, PLAIN_MAKER_KEY];

#[derive(Clone, Copy, PartialEq)]
pub enum SandboxKind {
    Shared,
    /// Made with the scope `own`.
    Own,
    FromTemplate,
}

/// The labels are no secret, and are not worth holding a larger response for.
const MAX_TIDIED_BYTES: u64 = 1 << 20;

/// The other fields stay unread, as they may hold what only the server's parser takes.
type Fields = BTreeMap<String, Box<RawValue>>;

/// For a create's `metadata`, and for a patch of it.
pub fn check_metadata(metadata: &[u8], has_own_scope: bool) -> Result<Fields, ApiError> {
    let fields: Option<Fields> = policy::parse(metadata)
        .map_err(|_| ApiError::Malformed("The metadata is not a JSON object in UTF-8."))?;
    let fields = fields.unwrap_or_default();
    if LABELS.iter().any(|label| fields.contains_key(*label)) {
        return Err(ApiError::Malformed(
            "The metadata keys `sandgate.io/maker`, `sandgate.io/scope` and `sandgate-maker` are reserved.",
        ));
    }
    if has_own_scope && fields.keys().any(|key| is_a_controllers(key)) {
        return Err(ApiError::Scope(
            "set a metadata key by which OpenSandbox or a Job finds its pods",
        ));
    }
    Ok(fields)
}

fn is_a_controllers(key: &str) -> bool {
    match key.split_once('/') {
        Some((domain, _)) => domain.ends_with(".opensandbox.io") || domain == "batch.kubernetes.io",
        None => matches!(key, "job-name" | "controller-uid"),
    }
}

pub fn label(create: &[u8], maker: &Maker, kind: SandboxKind) -> Result<Bytes, ApiError> {
    let mut create: Fields = policy::parse(create)?;
    let written = create.get("metadata").map_or("null", |raw| raw.get());
    let mut metadata = check_metadata(written.as_bytes(), kind == SandboxKind::Own)?;
    let labels: &[_] = match kind {
        SandboxKind::Shared => &[(MAKER_LABEL, maker.as_str())],
        SandboxKind::Own => &[(MAKER_LABEL, maker.as_str()), (SCOPE_LABEL, Scope::Own.as_str())],
        SandboxKind::FromTemplate => &[(PLAIN_MAKER_KEY, maker.as_str())],
    };
    let mut write = || {
        for &(label, value) in labels {
            metadata.insert(label.into(), to_raw_value(value)?);
        }
        create.insert("metadata".into(), to_raw_value(&metadata)?);
        serde_json::to_vec(&create)
    };
    write().map(Into::into).map_err(|_| ApiError::Malformed("The request body is not valid."))
}

/// A list's URI, with a filter for one maker's sandboxes, so that the server counts and pages only
/// those. Of several `metadata` parameters it reads the last, and so of several keys inside.
pub fn only_of(list: &Uri, maker: &Maker) -> Result<Uri, ApiError> {
    let (mut query, mut filter) = (form_urlencoded::Serializer::new(String::new()), "".into());
    for (name, value) in form_urlencoded::parse(list.query().unwrap_or_default().as_bytes()) {
        match &*name {
            "metadata" => filter = value,
            _ => drop(query.append_pair(&name, &value)),
        }
    }
    let mut filter = form_urlencoded::Serializer::new(filter.into_owned());
    query.append_pair("metadata", &filter.append_pair(MAKER_LABEL, maker.as_str()).finish());
    let uri = format!("{}?{}", list.path(), query.finish());
    uri.parse().map_err(|_| ApiError::Malformed("The path or query is not valid."))
}

/// Takes the labels out of a sandbox or a list of them, so that `metadata` is what its caller wrote.
pub async fn hide(response: Response<Body>, time: Duration) -> Result<Response<Body>, ApiError> {
    let is_small =
        response.body().size_hint().exact().is_some_and(|bytes| bytes <= MAX_TIDIED_BYTES);
    if !response.status().is_success() || !is_small {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let text = response::read(body, time).await?;
    head.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(head, body::whole(without_labels(&text).unwrap_or(text))))
}

fn without_labels(text: &[u8]) -> Option<Bytes> {
    memchr::memmem::find(text, b"\"sandgate")?;
    policy::check_size(text).ok()?;
    let mut json: Value = serde_json::from_slice(text).ok()?;
    let sandboxes = match json.get_mut("items") {
        Some(items) => items.as_array_mut()?,
        None => std::slice::from_mut(&mut json),
    };
    for sandbox in sandboxes.iter_mut().filter_map(Value::as_object_mut) {
        let Some(Value::Object(metadata)) = sandbox.get_mut("metadata") else { continue };
        metadata.retain(|key, _| !LABELS.contains(&key.as_str()));
        // The server leaves out an empty one.
        if metadata.is_empty() {
            sandbox.remove("metadata");
        }
    }
    Some(json.to_string().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_create_gets_the_labels_and_is_otherwise_as_written() {
        let ann = Maker::of("corp:ann");
        let labelled = |create: &str, scope| {
            label(create.as_bytes(), &ann, scope)
                .map(|body| String::from_utf8(body.into()).unwrap())
        };
        let maker = format!(r#""{MAKER_LABEL}":"{}""#, ann.as_str());
        assert_eq!(
            labelled(r#"{"env": {"A": "\ud800"}, "metadata": {"a": "b"}}"#, SandboxKind::Shared),
            Ok(format!(r#"{{"env":{{"A": "\ud800"}},"metadata":{{"a":"b",{maker}}}}}"#))
        );
        assert_eq!(
            labelled(
                r#"{"metadata": {"sandgate.io/maker": "bob"}, "metadata": null}"#,
                SandboxKind::Own
            ),
            Ok(format!(r#"{{"metadata":{{{maker},"{SCOPE_LABEL}":"own"}}}}"#))
        );
        for metadata in [r#"{"sandgate.io\/maker": "bob"}"#, r#"{"sandgate.io/scope": null}"#, "[]"]
        {
            let found = labelled(&format!(r#"{{"metadata": {metadata}}}"#), SandboxKind::Shared);
            assert!(matches!(found, Err(ApiError::Malformed(_))), "{metadata}");
        }
    }

    #[test]
    fn an_own_sandboxs_pod_cannot_pass_for_a_controllers() {
        for (key, allowed) in [
            ("app.kubernetes.io/name", true),
            ("job-name", false),
            ("sandbox.opensandbox.io/pool-name", false),
        ] {
            let is_taken =
                |own| check_metadata(json!({ key: "x" }).to_string().as_bytes(), own).is_ok();
            assert_eq!([false, true].map(is_taken), [true, allowed], "{key}");
        }
    }

    #[test]
    fn a_lists_one_filter_ends_with_the_maker() {
        let ann = Maker::of("corp:ann");
        let ours = format!("sandgate.io%252Fmaker%3D{}", ann.as_str());
        for (query, expected) in [
            ("", format!("metadata={ours}")),
            ("?metadata=&page=2", format!("page=2&metadata={ours}")),
            ("?metadata=x%3D1&%6detadata=a%3Db", format!("metadata=a%3Db%26{ours}")),
        ] {
            let uri = only_of(&format!("/v1/sandboxes{query}").parse().unwrap(), &ann).unwrap();
            assert_eq!(uri.query(), Some(&*expected));
        }
    }

    #[test]
    fn a_caller_reads_the_metadata_that_it_wrote() {
        let shown = |json: Value| {
            serde_json::from_slice::<Value>(&without_labels(json.to_string().as_bytes()).unwrap())
                .unwrap()
        };
        let tagged = json!({ "metadata": { "a": "b", MAKER_LABEL: "ann", SCOPE_LABEL: "own" } });
        let bare = json!({ "id": "s", "metadata": { MAKER_LABEL: "ann" } });
        assert_eq!(shown(bare.clone()), json!({ "id": "s" }));
        assert_eq!(
            shown(json!({ "items": [tagged, bare] })),
            json!({ "items": [{ "metadata": { "a": "b" } }, { "id": "s" }] })
        );
    }
}
