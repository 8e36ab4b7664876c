//! Numbers records and links each to the one before.
//!
//! A line ends in `,"hash":"…"}`: the SHA-256, or with a key the HMAC-SHA256, of all bytes before
//! that. They include the record's number and the hash of its predecessor.

use std::{fmt, io::Write, str::FromStr};

use aws_lc_rs::{digest, hmac};
use serde::Serialize;

use super::Record;
use crate::util::text::ascii_json;

/// Raised when a reader of older records would misread a new one.
pub const FORMAT_VERSION: u32 = 1;

const HASH_FIELD: &str = r#","hash":""#;
const MIN_KEY_LEN: usize = 32;

#[derive(Clone)]
pub struct Key {
    key: hmac::Key,
    /// Tells a reader which key to ask for.
    pub id: String,
}

impl FromStr for Key {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = crate::util::text::secret(text);
        if text.len() < MIN_KEY_LEN {
            return Err(
                "the key has fewer than 32 characters; make one with `openssl rand -hex 32`",
            );
        }
        let key = hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes());
        let id = const_hex::encode(&hmac::sign(&key, b"sandgate/audit-key-id").as_ref()[..4]);
        Ok(Self { key, id })
    }
}

/// The end of a chain. Whoever keeps a copy can tell later whether the log was cut short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Head {
    pub replica: String,
    /// Zero, and no hash, before the first record.
    pub seq: u64,
    pub hash: String,
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.replica, self.seq, self.hash)
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.trim().rsplit_once(':').and_then(|(rest, hash)| {
            let (replica, seq) = rest.rsplit_once(':')?;
            Some(Self { replica: replica.into(), seq: seq.parse().ok()?, hash: hash.into() })
        });
        parts.filter(|_| !text.trim().contains(char::is_whitespace)).ok_or(
            "give one to each --head; write it as REPLICA:NUMBER:HASH, as /audit/head gives it",
        )
    }
}

/// All of a line that its hash covers.
#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    replica: &'a str,
    seq: u64,
    #[serde(flatten)]
    record: &'a Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<&'a str>,
    prev: &'a str,
}

impl Head {
    /// Appends `record` to `out` as the next of this chain, with no newline.
    pub fn seal(&mut self, record: &Record, key: Option<&Key>, out: &mut Vec<u8>) {
        let start = out.len();
        self.seq += 1;
        let (replica, key_id) = (&self.replica, key.map(|key| key.id.as_str()));
        let line = Line {
            version: FORMAT_VERSION,
            replica,
            seq: self.seq,
            record,
            key_id,
            prev: &self.hash,
        };
        // Cannot fail: every key is a string, and the writer is memory.
        let _ = serde_json::to_writer(&mut *out, &line);
        // The closing brace follows the hash.
        out.pop();
        ascii_json(out, start);
        self.hash = hash(&out[start..], key);
        let _ = write!(out, "{HASH_FIELD}{}\"}}", self.hash);
    }
}

/// Whether `line` is exactly what was sealed with `claimed` as its hash.
pub fn is_sealed(line: &str, claimed: &str, key: Option<&Key>) -> bool {
    let body = line.strip_suffix("\"}").and_then(|rest| rest.strip_suffix(claimed));
    let body = body.and_then(|rest| rest.strip_suffix(HASH_FIELD));
    body.is_some_and(|body| hash(body.as_bytes(), key) == claimed)
}

/// The hash at the end of a line that was just sealed.
pub fn hash_of(line: &[u8]) -> String {
    String::from_utf8_lossy(&line[line.len() - 66..line.len() - 2]).into()
}

fn hash(bytes: &[u8], key: Option<&Key>) -> String {
    match key {
        Some(Key { key, .. }) => const_hex::encode(hmac::sign(key, bytes)),
        None => const_hex::encode(digest::digest(&digest::SHA256, bytes)),
    }
}
