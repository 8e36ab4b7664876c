//! One line of the audit log. docs/audit.md describes each field.

use std::net::IpAddr;

use jiff::Timestamp;
use sandgate_tenancy::TenantName;
use sandgate_webhook::{Stage, Verdict};
use serde::{Serialize, Serializer};

/// Raised when a reader of older records would misread a new one.
const FORMAT_VERSION: u32 = 1;

/// Callers choose some of the text, and must not be able to choose the size of a line.
const MAX_TEXT_BYTES: usize = 512;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Gateway,
    Webhook,
}

/// Has no field for a path, a query, a header or a body, so none can reach the log.
#[derive(Serialize)]
pub struct Record {
    version: u32,
    time: Timestamp,
    source: Source,
    pub decision: Verdict,
    pub rules: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Text>,
    peer: IpAddr,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub patched: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

impl Record {
    /// Starts out as a denial: a request is allowed only where code says so.
    pub fn new(source: Source, peer: IpAddr) -> Self {
        Self {
            version: FORMAT_VERSION,
            time: Timestamp::now(),
            source,
            decision: Verdict::Deny,
            rules: Vec::new(),
            tenant: None,
            subject: None,
            operation: None,
            kind: None,
            namespace: None,
            name: None,
            request_id: None,
            peer,
            status: None,
            code: None,
            stage: None,
            patched: false,
            dry_run: false,
        }
    }
}

/// Text of bounded length.
pub struct Text(String);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned())
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}
