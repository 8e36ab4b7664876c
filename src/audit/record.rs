//! What one line of the audit log says. docs/audit.md describes each field.

use std::{
    net::IpAddr,
    ops::{Deref, Not},
};

use jiff::Timestamp;
use json_patch::Patch;
use sandgate_tenancy::{PolicyDigest, TenantName};
use sandgate_webhook::{Stage, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;
use uuid::Uuid;

/// Callers choose some of the text, and must not be able to choose the size of a line. These count
/// bytes as they are written, and keep a line within 4 KiB.
const MAX_TEXT_BYTES: usize = 320;
const MAX_PATCH_BYTES: usize = 1024;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Gateway,
    Webhook,
    /// sandgate itself: starts, reloads and the like.
    #[default]
    System,
}

/// How the subject proved who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Auth {
    ApiKey,
    Oidc,
    Certificate,
    FrontProxy,
    ServiceAccount,
    /// The subject asked for the token, and anybody may hold it.
    SandboxToken,
    /// The API server says that the gateway says so.
    Gateway,
    /// The API server says so.
    Kubernetes,
}

/// Has no field for a path, a query, a header or a body, so none can reach the log.
#[skip_serializing_none]
#[derive(Clone, Default, Serialize)]
pub struct Record {
    pub(super) time: Timestamp,
    pub source: Source,
    /// Starts out as a denial: a request is allowed only where code says so.
    pub decision: Verdict,
    pub rules: Vec<&'static str>,
    pub tenant: Option<TenantName>,
    pub subject: Option<Text>,
    pub auth: Option<Auth>,
    /// Of the sandbox token that was used, or made.
    pub token_id: Option<Uuid>,
    pub peer: Option<IpAddr>,
    pub operation: Option<&'static str>,
    pub kind: Option<Text>,
    pub namespace: Option<Text>,
    pub name: Option<Text>,
    pub target_namespace: Option<Text>,
    pub request_id: Option<Text>,
    pub status: Option<u16>,
    pub code: Option<&'static str>,
    pub stage: Option<Stage>,
    pub patch: Option<Stamps>,
    #[serde(skip_serializing_if = "Not::not")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub direct: bool,
    /// Of the gateway's requests, those that are no reads.
    #[serde(skip_serializing_if = "Not::not")]
    pub write: bool,
    pub policy: Option<PolicyDigest>,
    pub tenants: Option<usize>,
    pub count: Option<u64>,
    pub since: Option<Timestamp>,
}

impl Record {
    pub fn new(source: Source, peer: IpAddr) -> Self {
        Self { source, peer: Some(peer), ..Self::default() }
    }

    pub fn system(operation: &'static str) -> Self {
        let time = Timestamp::now();
        Self { time, decision: Verdict::Allow, operation: Some(operation), ..Self::default() }
    }
}

/// Text of bounded length.
#[derive(Clone, Serialize)]
pub struct Text(String);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(within(text, MAX_TEXT_BYTES).into())
    }
}

/// As much of the text as takes at most `bytes` when it is escaped as ASCII.
fn within(text: &str, bytes: usize) -> &str {
    let mut written = 0;
    let is_over = |c: char| {
        written += match c {
            '"' | '\\' => 2,
            ' '..='~' => 1,
            _ => c.len_utf16() * r"\u0000".len(),
        };
        written > bytes
    };
    &text[..text.find(is_over).unwrap_or(text.len())]
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A JSON patch of bounded size. A stamp repeats the list that it adds to, which may be long, and
/// then only the paths are kept, as many as fit.
#[derive(Clone, Serialize)]
pub struct Stamps(Box<serde_json::value::RawValue>);

impl Stamps {
    pub fn of(patch: &Patch) -> Option<Self> {
        let whole = serde_json::value::to_raw_value(patch).ok().filter(|_| !patch.is_empty())?;
        let fits = |json: &str| within(json, MAX_PATCH_BYTES).len() == json.len();
        if fits(whole.get()) {
            return Some(Self(whole));
        }
        let mut paths = Vec::new();
        for step in patch.iter() {
            paths.push(json!({ "op": json!(step)["op"], "path": step.path() }));
            if !fits(&json!(paths).to_string()) {
                paths.pop();
                break;
            }
        }
        serde_json::value::to_raw_value(&paths).ok().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_patch_keeps_its_operations_and_paths() {
        let remove = json!({ "op": "remove", "path": "/b" });
        let add = json!({ "op": "add", "path": "/a", "value": "x".repeat(MAX_PATCH_BYTES) });
        let kept = Stamps::of(&serde_json::from_value(json!([add, remove])).unwrap());
        assert_eq!(json!(kept), json!([{ "op": "add", "path": "/a" }, remove]));
    }
}
