//! The small types that settings are made of.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::is_token;

/// A level of Kubernetes' Pod Security Standards.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Baseline,
    Restricted,
}

/// A list of names. One that ends in `*` stands for every name that starts the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Names(Vec<String>);

impl Names {
    pub const NONE: Self = Self(Vec::new());

    pub fn any() -> Self {
        Self(vec!["*".into()])
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|entry| match entry.strip_suffix('*') {
            Some(start) => name.starts_with(start),
            None => name == entry,
        })
    }

    pub fn narrowed(&self, own: &Self) -> Self {
        let covers = |wide: &String, entry: &String| {
            wide.strip_suffix('*').map_or(wide == entry, |prefix| entry.starts_with(prefix))
        };
        Self(super::narrow::overlap(&self.0, &own.0, covers))
    }

    /// The entries that have no `*`.
    pub fn exact(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|entry| !entry.ends_with('*'))
    }

    pub fn is_any(&self) -> bool {
        self.0.iter().any(|entry| entry == "*")
    }
}

impl TryFrom<Vec<String>> for Names {
    type Error = &'static str;

    fn try_from(entries: Vec<String>) -> Result<Self, Self::Error> {
        let valid = |entry: &String| {
            entry == "*"
                || is_token(entry.strip_suffix('*').unwrap_or(entry).as_bytes(), b"-_./:@+")
        };
        if entries.iter().all(valid) { Ok(Self(entries)) } else { Err("not a name") }
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// An upper bound. TOML has no null, so a tenant lifts a default one with `"unlimited"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Ceiling<T>(pub Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Ceiling<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "lowercase")]
        enum Written<T> {
            Unlimited,
            #[serde(untagged)]
            At(T),
        }
        Ok(Self(match Written::deserialize(deserializer)? {
            Written::Unlimited => None,
            Written::At(value) => Some(value),
        }))
    }
}

/// The name of a Kubernetes object, or empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ObjectName(String);

impl TryFrom<String> for ObjectName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let valid =
            name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
        if valid { Ok(Self(name)) } else { Err("not a name") }
    }
}

impl std::ops::Deref for ObjectName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
