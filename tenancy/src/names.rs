//! Tenant and namespace names. Holding one proves that it is valid, and so safe to print.

use std::{borrow::Borrow, fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Kubernetes' limit for both a label value and a namespace name.
const MAX_LEN: usize = 63;

/// The messages leave the rejected text out: it may be a key in the wrong place.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error(
        "the tenant name is not a valid label value; use 1 to 63 letters, digits, `-`, `_` or `.`, \
         starting and ending with a letter or digit"
    )]
    TenantNamespace,
    #[error(
        "the namespace is not a valid namespace name; use 1 to 63 lower-case letters, digits or \
         `-`, starting and ending with a letter or digit"
    )]
    Namespace,
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $allowed:pat, $error:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $type(String);

        impl $type {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $type {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                let alphanumeric = |c: char| c.is_ascii_alphanumeric();
                let valid = text.len() <= MAX_LEN
                    && text.starts_with(alphanumeric)
                    && text.ends_with(alphanumeric)
                    && text.bytes().all(|byte| matches!(byte, $allowed));
                if valid { Ok(Self(text.into())) } else { Err($error) }
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

name!(
    /// A tenant's name: a non-empty Kubernetes label value.
    TenantName,
    b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'-' | b'_' | b'.',
    InvalidName::TenantNamespace
);

name!(
    /// The name of a Kubernetes namespace.
    Namespace,
    b'a'..=b'z' | b'0'..=b'9' | b'-',
    InvalidName::Namespace
);

impl Namespace {
    /// Whether the cluster, OpenSandbox or sandgate keeps its own workloads and credentials here.
    pub fn is_system(&self) -> bool {
        self.0.starts_with("kube-") || matches!(&*self.0, "opensandbox-system" | "sandgate-system")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenant_names_are_label_values() {
        for good in ["a", "Team_A.1-x", &"a".repeat(63)] {
            assert_eq!(good.parse::<TenantName>().unwrap().as_str(), good);
        }
        for bad in ["", "-a", "a.", "team a", "a/b", "équipe", &"a".repeat(64)] {
            assert_eq!(bad.parse::<TenantName>(), Err(InvalidName::TenantNamespace), "{bad}");
        }
    }

    #[test]
    fn namespaces_are_dns_labels() {
        assert!("ns-1".parse::<Namespace>().is_ok());
        for bad in ["", "NS", "a.b", "a_b", "a-", &"a".repeat(64)] {
            assert_eq!(bad.parse::<Namespace>(), Err(InvalidName::Namespace), "{bad}");
        }
    }
}
