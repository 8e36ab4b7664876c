//! Makes API keys, and adds them to and removes them from Tenant resources.

use jiff::Timestamp;
use sandgate_tenancy::{
    KeyDigest, TenantName,
    access::{Role, Scope},
    resources::{KeySpec, Object, TenantSpec},
};
use serde::Deserialize;

use super::registry::Registry;
use crate::util::text::random_hex;

/// What a key is to be like.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    pub name: TenantName,
    pub role: Role,
    pub scope: Option<Scope>,
    pub expires: Option<Timestamp>,
    pub project: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("there is no Tenant {0}")]
    NoTenant(String),
    #[error("the tenant has a key of this name; choose another")]
    NameTaken,
    #[error("the tenant has too many keys")]
    TooMany,
    #[error("there is no such key; the tenant has: {}", .0.join(", "))]
    NoSuchKey(Vec<String>),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// A new key, and its SHA-256 in hexadecimal. The prefix lets secret scanners recognise it.
pub fn generate() -> anyhow::Result<(String, String)> {
    let key = format!("sandgate_{}", random_hex()?);
    let digest = KeyDigest::of(key.as_bytes()).to_hex();
    Ok((key, digest))
}

impl Registry {
    /// Returns the key itself, which is stored nowhere, and its entry.
    pub async fn add_key(
        &self,
        tenant: &str,
        new: NewKey,
        maker: &str,
        max_keys: usize,
    ) -> Result<(String, KeySpec), KeyError> {
        let tenant = self.tenant(tenant).await?;
        let mut keys = tenant.spec.keys.clone();
        if keys.iter().any(|key| key.name == new.name) {
            return Err(KeyError::NameTaken);
        }
        if keys.len() >= max_keys {
            return Err(KeyError::TooMany);
        }
        let (key, sha256) = generate()?;
        let entry = KeySpec {
            name: new.name,
            sha256,
            role: new.role,
            scope: new.scope,
            expires: new.expires.map(|time| time.to_string()),
            project: new.project,
            created_by: Some(maker.into()),
        };
        keys.push(entry.clone());
        self.set_keys(&tenant, &keys).await.map_err(anyhow::Error::from)?;
        Ok((key, entry))
    }

    /// Returns the Tenant's new resource version.
    pub async fn remove_key(&self, tenant: &str, name: &str) -> Result<Option<u64>, KeyError> {
        let tenant = self.tenant(tenant).await?;
        let mut keys = tenant.spec.keys.clone();
        keys.retain(|key| key.name.as_str() != name);
        if keys.len() == tenant.spec.keys.len() {
            return Err(KeyError::NoSuchKey(keys.iter().map(|key| key.name.to_string()).collect()));
        }
        Ok(self.set_keys(&tenant, &keys).await.map_err(anyhow::Error::from)?)
    }

    async fn tenant(&self, name: &str) -> Result<Object<TenantSpec>, KeyError> {
        self.get("Tenant", name).await?.ok_or_else(|| KeyError::NoTenant(name.into()))
    }
}
