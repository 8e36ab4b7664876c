//! `AdmissionReview` on the wire.
//!
//! The types are our own so that no response can exist without a verdict and the request's uid.

mod response;

use std::collections::BTreeMap;

use sandgate_tenancy::TENANT_LABEL;
use serde::Deserialize;
use serde_json::Value;

pub use self::response::{ReviewResponse, messages};
use crate::Census;

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

/// The API server takes a 3 MiB body and writes each `<` in it as the six bytes `\u003c`. An UPDATE
/// adds the stored object twice, as the base of a patch and as `oldObject`.
pub const MAX_REVIEW_BYTES: usize = 32 << 20;

const ACCESS_LISTS: [&str; 3] = ["keys", "members", "issuers"];

/// Once it is read, a map of seven bytes takes 700, and any other value 32.
const MAX_MAPS: usize = 100_000;
const MAX_VALUES: usize = 1_000_000;

/// The messages give positions, not content: an object's fields may hold credentials.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not JSON, or nests deeper than 128 levels (line {0}, column {1})")]
    Syntax(usize, usize),
    #[error("the body is not UTF-8 (byte {0})")]
    NotText(usize),
    #[error("the review has more than {MAX_MAPS} maps or {MAX_VALUES} values")]
    TooManyValues,
    #[error("the review lacks a field or has one of the wrong type (line {0}, column {1})")]
    Shape(usize, usize),
    #[error("the body is not an {API_VERSION} {KIND} with a `request.uid`")]
    NotAReview,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionReview {
    api_version: String,
    kind: String,
    request: Request,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: GroupVersionKind,
    pub operation: Operation,
    pub user_info: UserInfo,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub object: Option<Value>,
    pub old_object: Option<Value>,
    pub dry_run: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct GroupVersionKind {
    pub group: String,
    pub version: String,
    pub kind: String,
}

impl GroupVersionKind {
    /// For Kubernetes' own kinds, which are all at v1.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        (&*self.group, &*self.version, &*self.kind) == (group, "v1", kind)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct UserInfo {
    pub username: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl UserInfo {
    /// The namespace of a service account.
    pub fn account_namespace(&self) -> Option<&str> {
        Some(self.username.strip_prefix("system:serviceaccount:")?.split_once(':')?.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Malformed> {
        let body = str::from_utf8(body).map_err(|error| Malformed::NotText(error.valid_up_to()))?;
        // No shorter JSON text can be over either limit.
        if body.len() > MAX_MAPS * 2 && has_too_many_values(body) {
            return Err(Malformed::TooManyValues);
        }
        let review: AdmissionReview = serde_json::from_str(body).map_err(|error| {
            let malformed = if error.is_data() { Malformed::Shape } else { Malformed::Syntax };
            malformed(error.line(), error.column())
        })?;
        if review.api_version != API_VERSION || review.kind != KIND || review.request.uid.is_empty()
        {
            return Err(Malformed::NotAReview);
        }
        Ok(review.request)
    }

    /// The request that an API server makes when `user` creates `object`.
    pub fn create(object: Value, namespace: &str, user: &str) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = text(&object["apiVersion"]);
        let (group, version) = api_version.split_once('/').unwrap_or(("", &api_version));
        let (group, version) = (group.to_owned(), version.to_owned());
        Self {
            uid: String::new(),
            kind: GroupVersionKind { group, version, kind: text(&object["kind"]) },
            operation: Operation::Create,
            user_info: UserInfo { username: user.to_owned(), ..UserInfo::default() },
            namespace: Some(namespace.to_owned()),
            name: object["metadata"]["name"].as_str().map(Into::into),
            object: Some(object),
            old_object: None,
            dry_run: None,
        }
    }

    /// Whether it takes keys, members or issuers from a Tenant, and changes nothing else in its spec.
    fn only_revokes(&self) -> bool {
        let specs =
            [&self.old_object, &self.object].map(|object| object.as_ref()?["spec"].as_object());
        let [Some(old), Some(new)] = specs else { return false };
        let stays_or_shrinks = |name: &String| match (old.get(name), new.get(name)) {
            (Some(Value::Array(before)), now) if ACCESS_LISTS.contains(&&**name) => {
                // Both are in the stored order, so one pass finds each that is left.
                let mut before = before.iter();
                let mut left = now.and_then(Value::as_array).into_iter().flatten();
                left.all(|item| before.any(|earlier| earlier == item))
            }
            (before, now) => before == now,
        };
        (&*self.kind.group, &*self.kind.kind) == (sandgate_tenancy::resources::GROUP, "Tenant")
            && old.keys().chain(new.keys()).all(stays_or_shrinks)
    }

    /// Each shard patch makes a pod to judge, so a short review can be a long job.
    pub fn has_shards_to_judge(&self) -> bool {
        let [old, new] = [&self.old_object, &self.object].map(|object| {
            ["shardPatches", "template"].map(|part| object.as_ref()?["spec"].get(part))
        });
        old != new && old[0].or(new[0]).is_some()
    }

    /// With `generateName`, only the object has the name, and only at validation.
    pub fn object_name(&self) -> Option<&str> {
        let generated = || self.object.as_ref()?["metadata"]["name"].as_str();
        self.name.as_deref().filter(|name| !name.is_empty()).or_else(generated)
    }

    /// A deletion, a write to an object that is being deleted, or one that changes nothing which a
    /// rule reads, such as the removal of a finalizer.
    pub fn is_clean_up(&self) -> bool {
        if self.only_revokes() {
            return true;
        }
        let (Some(old), Some(new)) = (&self.old_object, &self.object) else {
            return self.operation == Operation::Delete;
        };
        // Leaving the object as it is still gets it a missing tenant label.
        let same = |pointer| old.pointer(pointer) == new.pointer(pointer);
        !old["metadata"]["deletionTimestamp"].is_null()
            || (same("/spec")
                && same("/metadata/annotations")
                && other_labels(old) == other_labels(new))
    }
}

fn has_too_many_values(json: &str) -> bool {
    let Census { maps, lists, commas } = Census::of(json.as_bytes());
    // A list starts with room for four.
    maps > MAX_MAPS || 4 * lists + commas > MAX_VALUES
}

fn other_labels(object: &Value) -> Vec<(&String, &Value)> {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    labels.filter(|(key, _)| *key != TENANT_LABEL).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_say_where_and_quote_nothing() {
        let review = |request: &str| {
            format!(r#"{{"apiVersion":"{API_VERSION}","kind":"{KIND}","request":{request}}}"#)
        };
        assert_eq!(Request::parse(b"{\n nope").unwrap_err(), Malformed::Syntax(2, 2));
        let deep = review(&format!(r#"{{"object":{{"spec":{}"#, "[".repeat(100_000)));
        assert!(matches!(Request::parse(deep.as_bytes()), Err(Malformed::Syntax(..))));
        for request in ["null", "{}", r#""SECRET""#] {
            let error = Request::parse(review(request).as_bytes()).unwrap_err();
            assert!(matches!(error, Malformed::Shape(..)), "{request}");
        }
        let no_uid = r#"{"uid":"","kind":{"group":"","version":"","kind":""},
            "operation":"DELETE","userInfo":{}}"#;
        assert_eq!(Request::parse(review(no_uid).as_bytes()).unwrap_err(), Malformed::NotAReview);
    }
}
