//! Names a state of everything that decides verdicts.

use std::fmt;

use aws_lc_rs::digest::{Context, SHA256};
use serde::{Serialize, Serializer};

use crate::Directory;

/// Keys, comments and the order of entries have no part in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PolicyDigest([u8; 8]);

impl PolicyDigest {
    /// `settings` is what the rest of the configuration contributes.
    pub fn of(directory: &Directory, settings: &impl Serialize) -> Self {
        let mut context = Context::new(&SHA256);
        let mut add = |json: serde_json::Result<Vec<u8>>| context.update(&json.unwrap_or_default());
        add(serde_json::to_vec(&(settings, &*directory.default_policy)));
        let mut tenants: Vec<_> = directory.tenants().iter().collect();
        tenants.sort_by_key(|tenant| &tenant.namespace);
        for tenant in tenants {
            let own = Some(&*tenant.policy).filter(|policy| **policy != *directory.default_policy);
            add(serde_json::to_vec(&(&tenant.name, &tenant.namespace, own)));
        }
        let mut digest = Self::default();
        digest.0.copy_from_slice(&context.finish().as_ref()[..8]);
        digest
    }
}

impl fmt::Display for PolicyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

impl Serialize for PolicyDigest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut text = [0; 16];
        serializer
            .serialize_str(const_hex::encode_to_str(self.0, &mut text).map_or("", |text| text))
    }
}
