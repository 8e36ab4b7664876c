//! The immutable snapshot that every decision is made against.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use secrecy::SecretString;

use crate::{
    Invitation, KeyDigest, Limits, Namespace, Origin, Policy, PolicyDigest, Precedence, TenantName,
    access::{CredentialSource, Issuer, Key, Member, Principal, Role, Scope, Subject},
};

/// A tenant in one of its namespaces.
#[derive(Clone, Debug)]
pub struct TenantNamespace {
    pub name: TenantName,
    pub namespace: Namespace,
    pub project: Option<Box<Project>>,
    /// Whether a quota is divided between this namespace and others.
    pub shares_quota: bool,
    /// Set when the tenant does not use the shared server.
    pub own_server: Option<Box<OwnServer>>,
    pub policy: Arc<Policy>,
    pub limits: Arc<Limits>,
}

/// A further namespace, which the keys and members of `home` may use too.
#[derive(Clone, Debug)]
pub struct Project {
    pub name: String,
    pub home: Namespace,
}

/// A single-tenant OpenSandbox server and the key that it expects.
#[derive(Clone, Debug)]
pub struct OwnServer {
    pub origin: Origin,
    pub api_key: SecretString,
}

#[derive(Clone, Debug)]
pub struct Credential {
    pub tenant: Arc<TenantNamespace>,
    pub key: Key,
}

/// A namespace that a principal may act in.
#[derive(Clone, Debug)]
pub struct NamespaceAccess {
    pub tenant: Arc<TenantNamespace>,
    pub role: Role,
    pub scope: Scope,
    /// A lower role that the principal has for the whole namespace, if the scope is `own`.
    pub tenant_wide: Option<Box<NamespaceAccess>>,
    pub precedence: Precedence,
    /// Those of the Memberships behind this access that the tenant's own admin made.
    pub invitations: Vec<Arc<Invitation>>,
    /// When the principal loses this role.
    pub expires: Option<Timestamp>,
}

impl NamespaceAccess {
    /// The widest scope that has this role. A role never counts in another's scope.
    pub fn widest_with(&self, role: Role) -> &Self {
        self.tenant_wide.as_deref().filter(|wide| wide.role >= role).unwrap_or(self)
    }
}

/// A namespace has at most one tenant, and a key belongs to exactly one. Look-ups take the same
/// time however many tenants there are.
#[derive(Clone, Debug, Default)]
pub struct Directory {
    tenants: Vec<Arc<TenantNamespace>>,
    by_namespace: HashMap<Namespace, Arc<TenantNamespace>>,
    by_key: HashMap<KeyDigest, Credential>,
    by_member: HashMap<Subject, Vec<NamespaceAccess>>,
    projects_by_home: HashMap<Namespace, Vec<Arc<TenantNamespace>>>,
    issuers_by_url: HashMap<String, Vec<Arc<Issuer>>>,
    /// What each tenant starts from, and what holds where no tenant owns the namespace.
    pub default_policy: Arc<Policy>,
    pub default_limits: Arc<Limits>,
    pub digest: PolicyDigest,
    /// What a Tenant resource's `upstream` is checked against: whose key is at hand, and whose address is taken.
    pub has_server_key: HashSet<String>,
    pub shared_server: Option<Origin>,
    /// The cluster's resources have not arrived yet. Nothing may be decided on half a directory.
    pub partial: bool,
}

impl Directory {
    /// The caller has checked that the namespace and the keys are not taken.
    pub(crate) fn add(&mut self, tenant: TenantNamespace, keys: Vec<Key>, members: Vec<Member>) {
        let tenant = Arc::new(tenant);
        for key in keys {
            self.by_key.insert(key.digest, Credential { tenant: tenant.clone(), key });
        }
        for Member { subject, role, scope, invitation, expires } in members {
            self.by_member.entry(subject).or_default().push(NamespaceAccess {
                tenant: tenant.clone(),
                role,
                scope,
                tenant_wide: None,
                precedence: Precedence::Granted,
                invitations: Vec::from_iter(invitation),
                expires,
            });
        }
        if let Some(project) = &tenant.project {
            self.projects_by_home.entry(project.home.clone()).or_default().push(tenant.clone());
        }
        self.by_namespace.insert(tenant.namespace.clone(), tenant.clone());
        self.tenants.push(tenant);
    }

    /// The same, less these namespaces' entries and these keys.
    pub(crate) fn without(
        &self,
        namespaces: &HashSet<&Namespace>,
        keys: &HashSet<KeyDigest>,
    ) -> Self {
        let mut rest = self.clone();
        let stays = |tenant: &TenantNamespace| !namespaces.contains(&tenant.namespace);
        rest.tenants.retain(|tenant| stays(tenant));
        rest.by_namespace.retain(|_, tenant| stays(tenant));
        rest.by_key
            .retain(|digest, credential| stays(&credential.tenant) && !keys.contains(digest));
        rest.by_member
            .values_mut()
            .for_each(|accesses| accesses.retain(|access| stays(&access.tenant)));
        rest
    }

    pub(crate) fn add_issuer(&mut self, issuer: Issuer) -> Result<(), &'static str> {
        if self.issuers().any(|known| known.clashes_with(&issuer)) {
            return Err(
                "another issuer has this name, or this `url` and `audience`; give each its own",
            );
        }
        self.issuers_by_url.entry(issuer.url.clone()).or_default().push(Arc::new(issuer));
        Ok(())
    }

    pub fn credential(&self, key: &KeyDigest) -> Option<&Credential> {
        self.by_key.get(key)
    }

    pub fn owner(&self, namespace: &str) -> Option<&Arc<TenantNamespace>> {
        self.by_namespace.get(namespace)
    }

    /// One entry per namespace, in the order of the file. Several may share a tenant name.
    pub fn tenants(&self) -> &[Arc<TenantNamespace>] {
        &self.tenants
    }

    pub fn has_member_group(&self, group: &str) -> bool {
        self.by_member.contains_key(&Subject::Group(group.into()))
    }

    pub fn issuers(&self) -> impl Iterator<Item = &Arc<Issuer>> {
        self.issuers_by_url.values().flatten()
    }

    pub fn issuers_at(&self, url: &str) -> &[Arc<Issuer>] {
        self.issuers_by_url.get(url).map_or(&[], Vec::as_slice)
    }

    /// One for each namespace, by tenant and namespace, with the highest role that applies there.
    pub fn accesses(&self, principal: &Principal, now: Timestamp) -> Vec<NamespaceAccess> {
        let mut accesses = Vec::new();
        match &principal.source {
            CredentialSource::Key(digest) => {
                accesses.extend(self.credential(digest).map(|credential| NamespaceAccess {
                    tenant: credential.tenant.clone(),
                    role: credential.key.role,
                    scope: credential.key.scope,
                    tenant_wide: None,
                    precedence: Precedence::Granted,
                    invitations: Vec::new(),
                    expires: credential.key.expires,
                }));
            }
            CredentialSource::Issuer(issuer) if !self.issuers_at(&issuer.url).contains(issuer) => {}
            _ => {
                let groups = principal.groups.iter().cloned().map(Subject::Group);
                let names = groups.chain([Subject::User(principal.subject.to_string())]);
                accesses.extend(
                    names.filter_map(|subject| self.by_member.get(&subject)).flatten().cloned(),
                );
            }
        }
        accesses.retain(|access| access.expires.is_none_or(|end| now < end));
        for access in &mut accesses {
            if let Some(invitation) = access.invitations.first() {
                access.precedence = invitation.precedence(&principal.subject);
            }
        }
        if let CredentialSource::Issuer(issuer) = &principal.source {
            accesses.retain(|access| {
                issuer.tenant.as_ref().is_none_or(|only| *only == access.tenant.name)
            });
        }
        for index in 0..accesses.len() {
            let home = accesses[index].clone();
            let projects = self.projects_by_home.get(&home.tenant.namespace).into_iter().flatten();
            accesses.extend(
                projects.map(|project| NamespaceAccess { tenant: project.clone(), ..home.clone() }),
            );
        }
        fn order(access: &NamespaceAccess) -> impl Ord + '_ {
            let best = (access.role, access.scope, access.expires.unwrap_or(Timestamp::MAX));
            (&access.tenant.name, &access.tenant.namespace, std::cmp::Reverse(best))
        }
        accesses.sort_by(|one, other| order(one).cmp(&order(other)));
        accesses.dedup_by(|lesser, kept| {
            let is_same = lesser.tenant.namespace == kept.tenant.namespace;
            if is_same {
                kept.precedence = kept.precedence.min(lesser.precedence);
                kept.invitations.append(&mut lesser.invitations);
                if lesser.scope > kept.scope {
                    kept.tenant_wide.get_or_insert_with(|| lesser.clone().into());
                }
            }
            is_same
        });
        accesses
    }
}
