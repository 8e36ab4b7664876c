//! Who made a sandbox or a snapshot, as its labels say.

use crate::KeyDigest;

/// On a sandbox, its pods and a snapshot: a [`Maker`].
pub const MAKER_LABEL: &str = "sandgate.io/maker";

/// `own` on a sandbox and its pods, if their maker had that scope. The network closes such pods off.
pub const SCOPE_LABEL: &str = "sandgate.io/scope";

/// On a sandbox, how often its tokens have been revoked.
pub const REVOCATIONS_ANNOTATION: &str = "sandgate.io/token-revocations";

const DIGITS: usize = 24;

/// With a dash and the digits, this fills the 63 characters of a label's value.
const READABLE: usize = 38;

/// A subject as a label's value: its end for people to read, and a digest that tells it from others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maker(String);

impl Maker {
    pub fn of(subject: &str) -> Self {
        let plain = subject.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
        let readable = &plain[plain.len().saturating_sub(READABLE)..];
        let digest = KeyDigest::of(subject.as_bytes()).to_hex();
        Self(format!("{readable}-{}", &digest[..DIGITS]).trim_start_matches('-').to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name in the cluster of the volume claim that this maker calls `name`.
    pub fn claim(&self, name: &str) -> String {
        format!("{}-{name}", &self.0[self.0.len() - DIGITS..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored labels and claims depend on it. The digits are from `sha256sum`.
    #[test]
    fn the_form_is_fixed() {
        let ann = Maker::of("corp:ann");
        assert_eq!(ann.as_str(), "corp-ann-8b13e5c9cedbdfb2b9d5d82b");
        assert_eq!(ann.claim("data"), "8b13e5c9cedbdfb2b9d5d82b-data");
    }

    #[test]
    fn any_subject_gives_a_label_value_of_its_own() {
        let long = "x".repeat(500);
        let subjects = ["", "::", "corp:ann", "corp/ann", "corp:änn", &long, &format!("a{long}")];
        let makers = subjects.map(|subject| Maker::of(subject).0);
        for (index, maker) in makers.iter().enumerate() {
            assert!(maker.parse::<crate::TenantName>().is_ok(), "{maker}");
            assert!(!makers[..index].contains(maker), "{maker}");
        }
    }
}
