//! API keys, held as digests.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// The SHA-256 of an API key. Equality takes constant time, so a hash map keyed by digests tells a
/// caller with a stopwatch nothing about any key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyDigest([u8; SHA256_OUTPUT_LEN]);

impl KeyDigest {
    pub fn of(key: &[u8]) -> Self {
        let mut bytes = [0; SHA256_OUTPUT_LEN];
        bytes.copy_from_slice(digest(&SHA256, key).as_ref());
        Self(bytes)
    }

    pub fn to_hex(self) -> String {
        const_hex::encode(self.0)
    }
}

impl std::str::FromStr for KeyDigest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; SHA256_OUTPUT_LEN];
        let fix = "`sha256` is not 64 hexadecimal digits; use what `sandgate key new` prints";
        const_hex::decode_to_slice(text, &mut bytes).map_err(|_| fix)?;
        Ok(Self(bytes))
    }
}

impl PartialEq for KeyDigest {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Eq for KeyDigest {}

impl Hash for KeyDigest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

/// Prints nothing of the digest: it would let a log's reader guess weak keys offline.
impl fmt::Debug for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyDigest(..)")
    }
}
