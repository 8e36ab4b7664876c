//! One thing that is wrong with an object.

use std::fmt;

use sandgate_tenancy::is_token;
use serde::Serialize;

use crate::{Rule, fingerprint::Fingerprint};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Violation {
    pub rule: Rule,
    pub field: String,
    /// What is wrong, and what to do.
    pub message: String,
    #[serde(skip)]
    fingerprint: Fingerprint,
}

impl Violation {
    pub(crate) fn new(rule: Rule, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            rule,
            field: field.into(),
            message: message.into(),
            fingerprint: Fingerprint::default(),
        }
    }

    pub(crate) fn because_of(self, more: impl Serialize) -> Self {
        Self { fingerprint: Fingerprint::of((self.fingerprint, more)), ..self }
    }

    /// Puts a field of a pod in terms of the object that holds the pod.
    pub(crate) fn under(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || parent.is_empty() { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}", self.rule.id(), self.field, self.message)
    }
}

/// A caller's text for use in a message: quoted, escaped and cut short.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

/// A caller's text for use in a field's path. It is quoted only if it is not a plain name.
pub fn step(text: &str) -> String {
    let is_plain = text.len() <= 128 && is_token(text.as_bytes(), b"-_./$");
    if is_plain { text.to_owned() } else { quoted(text) }
}
