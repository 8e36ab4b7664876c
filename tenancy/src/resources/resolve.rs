//! Joins the cluster's resources with the file into one directory.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{GROUP, Inherit, Metadata, Object, Objects, ProjectSpec, Quota, Space, TenantSpec};
use crate::{
    Directory, KeyDigest, Limits, Namespace, Origin, OwnServer, Policy, Project, Settings, Tenant,
    TenantName,
    access::{Issuer, Key, Member},
    file::Reserved,
    policy::Quantity,
};

const SANDBOXES: &str = "count/batchsandboxes.sandbox.opensandbox.io";

/// Why an object is not in force, or not in full. It becomes a condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trouble {
    pub reason: &'static str,
    pub message: String,
}

impl Trouble {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// A Tenant or Project that is valid, and so is to have a namespace.
#[derive(Clone, Debug)]
pub struct Site {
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
    /// The namespace that it holds.
    pub held: Option<Namespace>,
}

#[derive(Default)]
pub struct Resolved {
    pub directory: Directory,
    /// A tenant's own comes before those of its projects.
    pub sites: Vec<Site>,
    /// These are by uid.
    pub troubles: HashMap<String, Trouble>,
    pub keys: HashMap<String, Vec<String>>,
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
    let statuses = tenants.iter().map(|it| &it.status).chain(projects.iter().map(|it| &it.status));
    let held_namespaces: HashSet<_> =
        statuses.filter_map(|status| status.namespace.as_ref()).collect();
    let mut holders = HashMap::new();
    for tenant in &tenants {
        let held = tenant.spec.keys.iter().filter(|key| tenant.status.keys.contains(&key.sha256));
        for digest in held.filter_map(|key| key.sha256.parse::<KeyDigest>().ok()) {
            holders.entry(digest).or_insert(tenant.metadata.uid.as_str());
        }
    }
    let lost = file.tenants().iter().filter(|it| held_namespaces.contains(&it.namespace));
    let mut refused_of_file: Vec<_> =
        lost.map(|it| format!("namespace {} of tenant {}", it.namespace, it.name)).collect();
    let lost = holders.keys().filter_map(|digest| file.credential(digest));
    refused_of_file.extend(lost.map(|it| it.key.subject.to_string()));

    let directory = file.without(&held_namespaces, &holders.keys().copied().collect());
    let own =
        directory.tenants().iter().filter_map(|it| Some(it.own_server.as_ref()?.origin.clone()));
    let mut resolver = Resolver {
        file_names: directory.tenants().iter().map(|it| it.name.to_string()).collect(),
        servers: own.chain(reserved.shared_server.clone()).collect(),
        out: Resolved { directory, refused_of_file, ..Resolved::default() },
        holders,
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
                let who = spec.member.who(&entry.site.tenant).map_err(invalid)?;
                entry.members.push(Member { who, role: spec.member.role, invited: spec.invited });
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
        .map(|it| &**it)
        .filter(|it| it.metadata.deletion_timestamp.is_none())
        .collect();
    live.sort_by_key(|it| {
        (it.status.namespace.is_none(), it.metadata.creation_timestamp, &it.metadata.name)
    });
    live
}

fn invalid(message: impl Into<String>) -> Trouble {
    Trouble::new("Invalid", message)
}

struct Entry {
    site: Site,
    own_server: Option<OwnServer>,
    keys: Vec<Key>,
    members: Vec<Member>,
}

struct Resolver<'a> {
    out: Resolved,
    file_names: HashSet<String>,
    servers: HashSet<Origin>,
    holders: HashMap<KeyDigest, &'a str>,
    server_keys: &'a HashMap<String, SecretString>,
    reserved: &'a Reserved,
    entries: Vec<Entry>,
    /// By tenant and project.
    by_name: HashMap<(String, Option<String>), usize>,
}

impl<'a> Resolver<'a> {
    fn note(&mut self, object: &Metadata, outcome: Result<(), Trouble>) {
        if let Err(trouble) = outcome {
            self.out.troubles.entry(object.uid.clone()).or_insert(trouble);
        }
    }

    fn add(&mut self, site: Site, own_server: Option<OwnServer>) {
        self.by_name.insert((site.tenant.to_string(), site.project.clone()), self.entries.len());
        self.entries.push(Entry { site, own_server, keys: Vec::new(), members: Vec::new() });
    }

    fn tenant(
        &mut self,
        Object { metadata, spec, status }: &Object<TenantSpec>,
    ) -> Result<(), Trouble> {
        let tenant: TenantName =
            metadata.name.parse().map_err(|error| invalid(format!("{error}")))?;
        if status.namespace.is_none() && self.file_names.contains(&metadata.name) {
            return Err(Trouble::new("NameTaken", "the tenants file has a tenant of this name"));
        }
        let mut own_server = None;
        if let Some(upstream) = &spec.upstream {
            let origin = upstream
                .origin()
                .ok_or_else(|| invalid("upstream.url must be http[s]://host[:port]"))?;
            let missing =
                || invalid("the key for upstream is missing from `[tenants] server_keys`");
            let api_key = self.server_keys.get(&metadata.name).ok_or_else(missing)?.clone();
            if !self.servers.insert(origin.clone()) {
                return Err(Trouble::new(
                    "ServerTaken",
                    "upstream.url is the shared server, or another tenant's",
                ));
            }
            own_server = Some(OwnServer { origin, api_key });
        }
        let site = Site {
            uid: metadata.uid.clone(),
            object_name: metadata.name.clone(),
            tenant,
            tenant_uid: metadata.uid.clone(),
            project: None,
            policy: overridden(&self.out.directory.default_policy, &spec.space.policy)?,
            limits: overridden(&self.out.directory.default_limits, &spec.space.limits)?,
            quota: quota(&spec.space)?,
            inherit: spec.space.inherit.clone().unwrap_or_default(),
            space: spec.space.clone(),
            held: status.namespace.clone(),
        };
        self.add(site, own_server);
        Ok(())
    }

    /// An object stays with the Tenant or Project that it was first found with, so that a later one
    /// of the same name does not inherit it.
    fn parent(
        &mut self,
        child: &Metadata,
        tenant: &str,
        project: Option<&str>,
    ) -> Result<usize, Trouble> {
        let kind = if project.is_some() { "Project" } else { "Tenant" };
        let missing =
            || Trouble::new("NoParent", format!("there is no valid {kind} resource of that name"));
        let index =
            *self.by_name.get(&(tenant.to_owned(), project.map(Into::into))).ok_or_else(missing)?;
        let site = &self.entries[index].site;
        if child
            .owner_references
            .iter()
            .any(|it| it.api_version.starts_with(GROUP) && it.uid != site.uid)
        {
            return Err(Trouble::new(
                "ParentReplaced",
                format!("this belongs to an earlier {kind} of that name; delete it"),
            ));
        }
        self.out
            .parents
            .insert(child.uid.clone(), (kind, site.object_name.clone(), site.uid.clone()));
        Ok(index)
    }

    fn project(
        &mut self,
        Object { metadata, spec, status }: &Object<ProjectSpec>,
    ) -> Result<(), Trouble> {
        let index = self.parent(metadata, &spec.tenant, None)?;
        let Entry { site: home, own_server, .. } = &self.entries[index];
        if own_server.is_some() {
            return Err(invalid("a tenant's own server has only one namespace"));
        }
        if self.by_name.contains_key(&(spec.tenant.clone(), Some(spec.name.clone()))) {
            return Err(Trouble::new("NameTaken", "the tenant has another project of this name"));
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
        let site = Site {
            uid: metadata.uid.clone(),
            object_name: metadata.name.clone(),
            project: Some(spec.name.clone()),
            policy: Arc::new(home.policy.narrowed(&policy)),
            limits: Arc::new(home.limits.narrowed(&limits)),
            quota: quota(&spec.space)?,
            inherit,
            space: spec.space.clone(),
            held: status.namespace.clone(),
            ..home.clone()
        };
        let tightens = (&site.policy, &site.limits) == (&policy, &limits);
        self.add(site, None);
        let message = "policy or limits allow more than the tenant's; the tighter value holds";
        if tightens { Ok(()) } else { Err(Trouble::new("Loosens", message)) }
    }

    /// One bad key, member or issuer does not spoil the others.
    fn access(
        &mut self,
        Object { metadata, spec, .. }: &'a Object<TenantSpec>,
    ) -> Vec<Result<(), Trouble>> {
        let Some(&home) = self.by_name.get(&(metadata.name.clone(), None)) else {
            return Vec::new();
        };
        let tenant = self.entries[home].site.tenant.clone();
        let mut outcomes = Vec::new();
        for key in &spec.keys {
            let bad = |what: &str| invalid(format!("key {}: {what}", key.name));
            outcomes.push((|| {
                let digest: KeyDigest = key.sha256.parse().map_err(bad)?;
                let expires = key
                    .expires
                    .as_ref()
                    .map(|time| time.parse())
                    .transpose()
                    .map_err(|_| bad("expires is no exact time"))?;
                let index = self.by_name.get(&(metadata.name.clone(), key.project.clone()));
                let entry =
                    &mut self.entries[*index.ok_or_else(|| bad("there is no such project"))?];
                let holder = *self.holders.entry(digest).or_insert(&metadata.uid);
                let held = self.out.keys.entry(metadata.uid.clone()).or_default();
                if holder != metadata.uid
                    || held.contains(&key.sha256)
                    || self.out.directory.credential(&digest).is_some()
                {
                    return Err(Trouble::new(
                        "KeyTaken",
                        format!("key {} is in use already; make a new one", key.name),
                    ));
                }
                held.push(key.sha256.clone());
                let namespace = entry.site.held.as_ref().map_or("", Namespace::as_str);
                let subject = format!("key:{tenant}/{namespace}/{}", key.name).into();
                entry.keys.push(Key {
                    digest,
                    subject,
                    role: key.role,
                    expires,
                    known_to_server: false,
                });
                Ok(())
            })());
        }
        for member in &spec.members {
            let who = member.who(&tenant).map_err(|fix| invalid(format!("members: {fix}")));
            outcomes.push(who.map(|who| {
                self.entries[home].members.push(Member { who, role: member.role, invited: false })
            }));
        }
        for issuer in &spec.issuers {
            let issuer = Issuer { tenant: Some(tenant.clone()), ..issuer.clone() };
            let added = issuer.check().and_then(|()| self.out.directory.add_issuer(issuer));
            outcomes.push(added.map_err(|fix| invalid(format!("issuers: {fix}"))));
        }
        outcomes
    }

    fn finish(mut self) -> Resolved {
        let mut homes = HashMap::new();
        for Entry { site, own_server, keys, members, .. } in self.entries {
            let free = |it: &Namespace| {
                self.reserved.allows(it) && self.out.directory.owner(it.as_str()).is_none()
            };
            let namespace = site.held.clone().filter(free);
            let project = site.project.clone().map(|name| {
                Some(Project { name, home: Namespace::clone(homes.get(&site.tenant_uid)?) })
            });
            if let (Some(namespace), None | Some(Some(_))) = (namespace, &project) {
                homes.insert(site.uid.clone(), namespace.clone());
                let (name, policy, limits) =
                    (site.tenant.clone(), site.policy.clone(), site.limits.clone());
                let tenant = Tenant {
                    name,
                    namespace,
                    project: project.flatten(),
                    own_server,
                    policy,
                    limits,
                };
                self.out.directory.add(tenant, keys, members);
            }
            self.out.sites.push(site);
        }
        self.out
    }
}

fn overridden<T: Settings>(base: &Arc<T>, own: &Map<String, Value>) -> Result<Arc<T>, Trouble> {
    let mut settings = base.clone();
    for (name, value) in own {
        Arc::make_mut(&mut settings)
            .set(name, value)
            .map_err(|form| invalid(format!("{name} is not valid; write {form}")))?;
    }
    Ok(settings)
}

fn quota(space: &Space) -> Result<Quota, Trouble> {
    let entry = |(name, value): (&String, &Value)| {
        let amount = Quantity::deserialize(value)
            .map_err(|_| invalid(format!("quota: {name} is not a quantity")))?;
        Ok((if name == "sandboxes" { SANDBOXES } else { name }.to_owned(), amount))
    };
    space.quota.iter().map(entry).collect()
}
