//! The validating rules. Each is a pure function in a file of its own.

mod tenant_label;
mod unowned_namespace;

use std::{collections::HashSet, fmt};

use sandgate_tenancy::Tenant;
use serde_json::Value;

use crate::{Settings, object::Object};

/// All that a rule may look at.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub object: Object<'a>,
    /// The stored object, on an update.
    pub old: Option<Object<'a>>,
    pub namespace: &'a str,
    /// The namespace's owner.
    pub tenant: Option<&'a Tenant>,
    pub settings: &'a Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Rule {
    NotUnderstood,
    TenantLabel,
    UnownedNamespace,
}

impl Rule {
    pub fn id(self) -> &'static str {
        match self {
            Self::NotUnderstood => "not-understood",
            Self::TenantLabel => "tenant-label",
            Self::UnownedNamespace => "unowned-namespace",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Violation {
    pub rule: Rule,
    pub field: String,
    /// What is wrong, and what to do.
    pub message: String,
    /// The offending value, so that swapping one wrong value for another is a new violation. It is
    /// compared and never shown.
    evidence: Value,
}

impl Violation {
    pub(crate) fn new(rule: Rule, field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { rule, field: field.into(), message: message.into(), evidence: Value::Null }
    }

    fn because_of(self, evidence: impl Into<Value>) -> Self {
        Self { evidence: evidence.into(), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}", self.rule.id(), self.field, self.message)
    }
}

/// The violations that this write adds. Those that the stored object already has do not count, so
/// that renewal and clean-up keep working for objects older than a rule or outliving their tenant.
pub fn new_violations(case: &Case) -> Vec<Violation> {
    let mut found = violations(case);
    if let Some(old) = case.old.filter(|_| !found.is_empty()) {
        let before: HashSet<_> =
            violations(&Case { object: old, old: None, ..*case }).into_iter().collect();
        found.retain(|violation| !before.contains(violation));
    }
    found
}

fn violations(case: &Case) -> Vec<Violation> {
    [tenant_label::check, unowned_namespace::check].iter().flat_map(|check| check(case)).collect()
}

/// A caller's text for use in a message: quoted, escaped and cut short.
fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(80).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}
