//! The immutable snapshot that every decision is made against.

use std::{collections::HashMap, sync::Arc};

use secrecy::SecretString;

use crate::{KeyDigest, Limits, Namespace, Origin, Policy, PolicyDigest, TenantName};

#[derive(Debug)]
pub struct Tenant {
    pub name: TenantName,
    pub namespace: Namespace,
    /// Set when the tenant does not use the shared server.
    pub own_server: Option<OwnServer>,
    pub policy: Arc<Policy>,
    pub limits: Arc<Limits>,
}

/// A single-tenant OpenSandbox server and the key that it expects.
#[derive(Debug)]
pub struct OwnServer {
    pub origin: Origin,
    pub api_key: SecretString,
}

/// What a valid key stands for.
#[derive(Debug)]
pub struct Credential {
    pub tenant: Arc<Tenant>,
    /// Names the key in the audit log without revealing anything about it.
    pub subject: Arc<str>,
}

/// A namespace has at most one tenant, and a key belongs to exactly one. Look-ups take the same
/// time however many tenants there are.
#[derive(Debug, Default)]
pub struct Directory {
    tenants: Vec<Arc<Tenant>>,
    by_namespace: HashMap<Namespace, Arc<Tenant>>,
    by_key: HashMap<KeyDigest, Credential>,
    /// What each tenant starts from, and what holds where no tenant owns the namespace.
    pub default_policy: Arc<Policy>,
    pub default_limits: Arc<Limits>,
    pub digest: PolicyDigest,
}

impl Directory {
    /// The caller has checked that the namespace and the keys are not taken.
    pub(crate) fn add(&mut self, tenant: Tenant, keys: Vec<(KeyDigest, Arc<str>)>) {
        let tenant = Arc::new(tenant);
        for (digest, subject) in keys {
            self.by_key.insert(digest, Credential { tenant: tenant.clone(), subject });
        }
        self.by_namespace.insert(tenant.namespace.clone(), tenant.clone());
        self.tenants.push(tenant);
    }

    pub fn credential(&self, key: &KeyDigest) -> Option<&Credential> {
        self.by_key.get(key)
    }

    pub fn owner(&self, namespace: &str) -> Option<&Arc<Tenant>> {
        self.by_namespace.get(namespace)
    }

    /// One entry per namespace, in the order of the file. Several may share a tenant name.
    pub fn tenants(&self) -> &[Arc<Tenant>] {
        &self.tenants
    }
}
