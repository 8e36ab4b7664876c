//! Joins the cluster's resources with the file into one directory.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use secrecy::SecretString;

use super::{
    GROUP, Inherit, Metadata, Object, Objects, ProjectSpec, Quota, Space, TenantSpec,
    settings::{overridden, quota, within},
    validity::{missing_server_key, one_namespace_only, server_taken, upstream_origin},
};
use crate::{
    Directory, Invitation, KeyDigest, Limits, Namespace, Origin, OwnServer, Policy, Project,
    TenantName, TenantNamespace,
    access::{Issuer, Key, Member, Scope},
    file::Reserved,
};

/// Why an object is not in force, or not in full. It becomes a condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NotReady {
    pub reason: &'static str,
    pub message: String,
}

impl NotReady {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// A Tenant or Project that is valid, and so is to have a namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct DesiredNamespace {
    pub uid: String,
    pub object_name: String,
    pub tenant: TenantName,
    pub tenant_uid: String,
    pub project: Option<String>,
    pub space: Space,
    pub policy: Arc<Policy>,
    pub limits: Arc<Limits>,
    pub quota: Quota,
    pub inherit: Inherit,
    /// Whether the pods of the tenant's other namespaces may reach its own.
    pub connected: bool,
    /// The namespace that it holds.
    pub held: Option<Namespace>,
}

#[derive(Default)]
pub struct Resolved {
    pub directory: Directory,
    /// A tenant's own comes before those of its projects.
    pub namespaces: Vec<DesiredNamespace>,
    /// These are by uid.
    pub not_ready: HashMap<String, NotReady>,
    pub keys: HashMap<String, Vec<String>>,
    pub holds: HashMap<String, Vec<String>>,
    /// The kind, name and uid of what a Project or Membership belongs to.
    pub parents: HashMap<String, (&'static str, String, String)>,
    /// What the file asks for and a resource has already.
    pub refused_of_file: Vec<String>,
}

/// What a status records goes first, then the file, then the resources by age. So nothing is ever
/// taken from its present owner.
pub fn resolve(
    file: &Directory,
    objects: &Objects,
    reserved: &Reserved,
    server_keys: &HashMap<String, SecretString>,
) -> Resolved {
    let (tenants, projects, memberships) =
        (live(&objects.tenants), live(&objects.projects), live(&objects.memberships));
    let statuses = tenants
        .iter()
        .map(|tenant| &tenant.status)
        .chain(projects.iter().map(|project| &project.status));
    let mut held_namespaces: HashSet<_> =
        statuses.filter_map(|status| status.namespace.as_ref()).collect();
    let settled = tenants.iter().filter(|tenant| tenant.status.namespace.is_some());
    let held_names: HashSet<_> = settled.map(|tenant| tenant.metadata.name.as_str()).collect();
    let namesakes =
        file.tenants().iter().filter(|tenant| held_names.contains(tenant.name.as_str()));
    held_namespaces.extend(namesakes.map(|tenant| &tenant.namespace));
    let recorded = tenants
        .iter()
        .flat_map(|tenant| tenant.status.holds.iter().map(|what| (&**what, &*tenant.metadata.uid)));
    let recorded = recorded.collect();
    let mut holders = HashMap::new();
    for tenant in &tenants {
        let held = tenant.spec.keys.iter().filter(|key| tenant.status.keys.contains(&key.sha256));
        for digest in held.filter_map(|key| key.sha256.parse::<KeyDigest>().ok()) {
            holders.entry(digest).or_insert(tenant.metadata.uid.as_str());
        }
    }
    let lost = file.tenants().iter().filter(|tenant| held_namespaces.contains(&tenant.namespace));
    let mut refused_of_file: Vec<_> = lost
        .map(|tenant| format!("namespace {} of tenant {}", tenant.namespace, tenant.name))
        .collect();
    let lost = holders.keys().filter_map(|digest| file.credential(digest));
    refused_of_file.extend(lost.map(|credential| credential.key.subject.to_string()));

    let mut directory = file.without(&held_namespaces, &holders.keys().copied().collect());
    directory.has_server_key = server_keys.keys().cloned().collect();
    directory.shared_server = reserved.shared_server.clone();
    let own = directory
        .tenants()
        .iter()
        .filter_map(|tenant| Some(tenant.own_server.as_ref()?.origin.clone()));
    let mut resolver = Resolver {
        file_names: directory.tenants().iter().map(|tenant| tenant.name.to_string()).collect(),
        servers: own.chain(reserved.shared_server.clone()).collect(),
        out: Resolved { directory, refused_of_file, ..Resolved::default() },
        holders,
        recorded,
        server_keys,
        reserved,
        entries: Vec::new(),
        by_name: HashMap::new(),
    };
    for tenant in tenants {
        let outcome = resolver.tenant(tenant);
        resolver.note(&tenant.metadata, outcome);
    }
    for project in projects {
        let outcome = resolver.project(project);
        resolver.note(&project.metadata, outcome);
    }
    for Object { metadata, spec, .. } in memberships {
        let outcome =
            resolver.parent(metadata, &spec.tenant, spec.project.as_deref()).and_then(|index| {
                let entry = &mut resolver.entries[index];
                let member = spec.member.listed(&entry.desired.tenant).map_err(invalid)?;
                let invitation = spec
                    .invited
                    .then(|| Arc::new(Invitation::new(&metadata.name, &metadata.annotations)));
                entry.members.push(Member { invitation, expires: spec.expires, ..member });
                Ok(())
            });
        resolver.note(metadata, outcome);
    }
    for tenant in live(&objects.tenants) {
        for outcome in resolver.access(tenant) {
            resolver.note(&tenant.metadata, outcome);
        }
    }
    resolver.finish()
}

/// Those that are not being deleted: the ones that hold a namespace, and then the others, by age.
fn live<Spec>(objects: &[Arc<Object<Spec>>]) -> Vec<&Object<Spec>> {
    let mut live: Vec<_> = objects
        .iter()
        .map(|object| &**object)
        .filter(|object| object.metadata.deletion_timestamp.is_none())
        .collect();
    live.sort_by_key(|object| {
        (
            object.status.namespace.is_none(),
            object.metadata.creation_timestamp,
            &object.metadata.name,
        )
    });
    live
}

pub(super) fn invalid(message: impl Into<String>) -> NotReady {
    NotReady::new("Invalid", message)
}

struct Entry {
    desired: DesiredNamespace,
    own_server: Option<OwnServer>,
    keys: Vec<Key>,
    members: Vec<Member>,
}

struct Resolver<'a> {
    out: Resolved,
    file_names: HashSet<String>,
    servers: HashSet<Origin>,
    holders: HashMap<KeyDigest, &'a str>,
    /// Who has each entry of a `status.holds`.
    recorded: HashMap<&'a str, &'a str>,
    server_keys: &'a HashMap<String, SecretString>,
    reserved: &'a Reserved,
    entries: Vec<Entry>,
    /// By tenant and project.
    by_name: HashMap<(String, Option<String>), usize>,
}

impl<'a> Resolver<'a> {
    fn note(&mut self, object: &Metadata, outcome: Result<(), NotReady>) {
        if let Err(not_ready) = outcome {
            self.out.not_ready.entry(object.uid.clone()).or_insert(not_ready);
        }
    }

    fn is_anothers(&self, what: &str, uid: &str) -> bool {
        self.recorded.get(what).is_some_and(|holder| *holder != uid)
    }

    fn hold(&mut self, what: String, uid: &str) {
        self.out.holds.entry(uid.into()).or_default().push(what);
    }

    fn add(&mut self, desired: DesiredNamespace, own_server: Option<OwnServer>) {
        self.by_name
            .insert((desired.tenant.to_string(), desired.project.clone()), self.entries.len());
        self.entries.push(Entry { desired, own_server, keys: Vec::new(), members: Vec::new() });
    }

    fn tenant(
        &mut self,
        Object { metadata, spec, status }: &Object<TenantSpec>,
    ) -> Result<(), NotReady> {
        let tenant: TenantName =
            metadata.name.parse().map_err(|error| invalid(format!("{error}")))?;
        if status.namespace.is_none() && self.file_names.contains(&metadata.name) {
            return Err(NotReady::new("NameTaken", "the tenants file has a tenant of this name"));
        }
        let mut own_server = None;
        if let Some(upstream) = &spec.upstream {
            let origin = upstream_origin(upstream)?;
            let api_key =
                self.server_keys.get(&metadata.name).ok_or_else(missing_server_key)?.clone();
            let what = format!("server {origin}");
            if self.is_anothers(&what, &metadata.uid) || !self.servers.insert(origin.clone()) {
                return Err(server_taken());
            }
            self.hold(what, &metadata.uid);
            own_server = Some(OwnServer { origin, api_key });
        }
        let desired = DesiredNamespace {
            uid: metadata.uid.clone(),
            object_name: metadata.name.clone(),
            tenant,
            tenant_uid: metadata.uid.clone(),
            project: None,
            policy: overridden(&self.out.directory.default_policy, &spec.space.policy)?,
            limits: overridden(&self.out.directory.default_limits, &spec.space.limits)?,
            quota: quota(&spec.space)?,
            inherit: spec.space.inherit.clone().unwrap_or_default(),
            connected: spec.connect_projects,
            space: spec.space.clone(),
            held: status.namespace.clone(),
        };
        self.add(desired, own_server);
        Ok(())
    }

    /// An object stays with the Tenant or Project that it was first found with, so that a later one
    /// of the same name does not inherit it.
    fn parent(
        &mut self,
        child: &Metadata,
        tenant: &str,
        project: Option<&str>,
    ) -> Result<usize, NotReady> {
        let kind = if project.is_some() { "Project" } else { "Tenant" };
        let missing = || {
            let name = project.unwrap_or(tenant);
            NotReady::new("NoParent", format!("{kind} {name} does not exist, or is invalid"))
        };
        let find = |project: Option<&str>| {
            self.by_name.get(&(tenant.to_owned(), project.map(Into::into))).copied()
        };
        let mut owners =
            child.owner_references.iter().filter(|owner| owner.api_version.starts_with(GROUP));
        let Some(index) = find(project) else {
            // While it waits for its project, it belongs to the tenant.
            if let Some(home) = find(None).filter(|_| owners.next().is_none()) {
                let DesiredNamespace { object_name, uid, .. } = self.entries[home].desired.clone();
                self.out.parents.insert(child.uid.clone(), ("Tenant", object_name, uid));
            }
            return Err(missing());
        };
        let desired = &self.entries[index].desired;
        if owners.any(|owner| owner.uid != desired.uid && owner.uid != desired.tenant_uid) {
            return Err(NotReady::new(
                "ParentReplaced",
                format!("this belongs to an earlier {kind} of that name; delete it"),
            ));
        }
        self.out
            .parents
            .insert(child.uid.clone(), (kind, desired.object_name.clone(), desired.uid.clone()));
        Ok(index)
    }

    fn project(
        &mut self,
        Object { metadata, spec, status }: &Object<ProjectSpec>,
    ) -> Result<(), NotReady> {
        let index = self.parent(metadata, &spec.tenant, None)?;
        let Entry { desired: home, own_server, .. } = &self.entries[index];
        if own_server.is_some() {
            return Err(one_namespace_only());
        }
        if self.by_name.contains_key(&(spec.tenant.clone(), Some(spec.name.clone()))) {
            return Err(NotReady::new("NameTaken", "the tenant has another project of this name"));
        }
        let (policy, limits) = (
            overridden(&home.policy, &spec.space.policy)?,
            overridden(&home.limits, &spec.space.limits)?,
        );
        let mut inherit = home.inherit.clone();
        if let Some(own) = &spec.space.inherit {
            inherit.secrets.retain(|name| own.secrets.contains(name));
            inherit.config_maps.retain(|name| own.config_maps.contains(name));
        }
        let asked = quota(&spec.space)?;
        let desired = DesiredNamespace {
            uid: metadata.uid.clone(),
            object_name: metadata.name.clone(),
            project: Some(spec.name.clone()),
            policy: Arc::new(home.policy.narrowed(&policy)),
            limits: Arc::new(home.limits.narrowed(&limits)),
            quota: within(&home.quota, &asked),
            inherit,
            space: spec.space.clone(),
            held: status.namespace.clone(),
            ..home.clone()
        };
        let tightens =
            (&desired.policy, &desired.limits, &desired.quota) == (&policy, &limits, &asked);
        self.add(desired, None);
        let message = "its policy, limits or quota allow more than the tenant's, so the tenant's value is used";
        if tightens { Ok(()) } else { Err(NotReady::new("Loosens", message)) }
    }

    /// One bad key, member or issuer does not spoil the others.
    fn access(
        &mut self,
        Object { metadata, spec, status }: &'a Object<TenantSpec>,
    ) -> Vec<Result<(), NotReady>> {
        let Some(&home) = self.by_name.get(&(metadata.name.clone(), None)) else {
            return Vec::new();
        };
        let tenant = self.entries[home].desired.tenant.clone();
        let mut outcomes = Vec::new();
        for key in &spec.keys {
            let bad = |what: &str| invalid(format!("key {}: {what}", key.name));
            outcomes.push((|| {
                let digest: KeyDigest = key.sha256.parse().map_err(bad)?;
                let scope = Scope::for_role(key.scope, key.role).map_err(bad)?;
                let expires = key
                    .expires
                    .as_ref()
                    .map(|time| time.parse())
                    .transpose()
                    .map_err(|_| bad("expires is no exact time"))?;
                let index =
                    self.by_name.get(&(metadata.name.clone(), key.project.clone())).copied();
                if let Some(project) = &key.project {
                    // A key ends with its project, and a later one of that name does not revive it.
                    let start = format!("key {} {project} ", key.sha256);
                    let now = index.map(|at| format!("{start}{}", self.entries[at].desired.uid));
                    let first = status.holds.iter().find(|held| held.starts_with(&start));
                    first
                        .or(now.as_ref())
                        .into_iter()
                        .for_each(|held| self.hold(held.clone(), &metadata.uid));
                    if first.is_some() && first != now.as_ref() {
                        return Ok(());
                    }
                }
                let entry =
                    &mut self.entries[index.ok_or_else(|| bad("there is no such project"))?];
                let holder = *self.holders.entry(digest).or_insert(&metadata.uid);
                let held = self.out.keys.entry(metadata.uid.clone()).or_default();
                if holder != metadata.uid
                    || held.contains(&key.sha256)
                    || self.out.directory.credential(&digest).is_some()
                {
                    return Err(NotReady::new(
                        "KeyTaken",
                        format!("key {} is in use already; make a new one", key.name),
                    ));
                }
                held.push(key.sha256.clone());
                let namespace = entry.desired.held.as_ref().map_or("", Namespace::as_str);
                let subject = format!("key:{tenant}/{namespace}/{}", key.name);
                entry.keys.push(Key {
                    digest,
                    subject,
                    role: key.role,
                    scope,
                    expires,
                    known_to_server: false,
                });
                Ok(())
            })());
        }
        for member in &spec.members {
            let member = member.listed(&tenant).map_err(|fix| invalid(format!("members: {fix}")));
            outcomes.push(member.map(|member| self.entries[home].members.push(member)));
        }
        for issuer in &spec.issuers {
            let issuer = Issuer { tenant: Some(tenant.clone()), ..issuer.clone() };
            let what = format!("issuer {} {}", issuer.url, issuer.audience);
            let added = match self.is_anothers(&what, &metadata.uid) {
                true => Err("another tenant has this `url` and `audience`"),
                false => issuer.check().and_then(|()| self.out.directory.add_issuer(issuer)),
            };
            let added = added.map(|()| self.hold(what, &metadata.uid));
            outcomes.push(added.map_err(|fix| invalid(format!("issuers: {fix}"))));
        }
        outcomes
    }

    fn finish(mut self) -> Resolved {
        let mut homes = HashMap::new();
        let namespaces = || self.entries.iter().map(|entry| &entry.desired);
        let divided: HashSet<_> = namespaces()
            .filter(|desired| desired.project.is_some())
            .map(|desired| &desired.tenant_uid)
            .collect();
        let sharing = namespaces()
            .filter(|desired| !desired.quota.is_empty() && divided.contains(&desired.uid));
        let sharing: HashSet<_> = sharing.map(|desired| desired.uid.clone()).collect();
        for Entry { desired, own_server, keys, members, .. } in self.entries {
            let free = |namespace: &Namespace| {
                self.reserved.allows(namespace)
                    && self.out.directory.owner(namespace.as_str()).is_none()
            };
            let namespace = desired.held.clone().filter(free);
            let project = desired.project.clone().map(|name| {
                Some(Project { name, home: Namespace::clone(homes.get(&desired.tenant_uid)?) })
            });
            if let (Some(namespace), None | Some(Some(_))) = (namespace, &project) {
                homes.insert(desired.uid.clone(), namespace.clone());
                let (name, policy, limits) =
                    (desired.tenant.clone(), desired.policy.clone(), desired.limits.clone());
                let tenant = TenantNamespace {
                    name,
                    namespace,
                    project: project.flatten().map(Box::new),
                    shares_quota: sharing.contains(&desired.tenant_uid),
                    own_server: own_server.map(Box::new),
                    policy,
                    limits,
                };
                self.out.directory.add(tenant, keys, members);
            }
            self.out.namespaces.push(desired);
        }
        self.out
    }
}
