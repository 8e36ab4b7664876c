//! Which namespace a tenant or a project gets. A label on the namespace records the answer.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use sandgate_tenancy::{
    Directory, Namespace,
    file::Reserved,
    resources::{DATA_SINCE_LABEL, OWNER_LABEL, Objects, Site, TENANT_ID_LABEL, Trouble},
};
use serde_json::Value;

use crate::{cluster::Items, registry::short_hash};

/// A tenant of the file has no uid, so it gets one that starts with this.
pub const FILE_PREFIX: &str = "file-";

pub struct Namespaces {
    pub by_name: Items<Value>,
    by_owner: HashMap<String, String>,
    by_tenant: HashMap<String, Vec<String>>,
}

impl Namespaces {
    pub fn new(by_name: Items<Value>) -> Self {
        let (mut by_owner, mut by_tenant) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (name, namespace) in &by_name {
            by_owner.extend(
                label(namespace, OWNER_LABEL).map(|owner| (owner.to_owned(), name.clone())),
            );
            if let Some(tenant) = label(namespace, TENANT_ID_LABEL) {
                by_tenant.entry(tenant.to_owned()).or_default().push(name.clone());
            }
        }
        by_tenant.values_mut().for_each(|names| names.sort());
        Self { by_name, by_owner, by_tenant }
    }

    /// Includes those that deleted projects have left behind.
    pub fn of_tenant(&self, uid: &str) -> &[String] {
        self.by_tenant.get(uid).map_or(&[], Vec::as_slice)
    }
}

fn label<'a>(namespace: &'a Value, key: &str) -> Option<&'a str> {
    namespace["metadata"]["labels"][key].as_str()
}

/// Everyone else who may have a namespace.
pub struct Others<'a> {
    file: &'a Directory,
    reserved: &'a Reserved,
    uids: HashSet<&'a str>,
    held: HashMap<&'a Namespace, &'a str>,
}

impl<'a> Others<'a> {
    pub fn new(file: &'a Directory, objects: Option<&'a Objects>, reserved: &'a Reserved) -> Self {
        let all = objects.iter().flat_map(|it| {
            let tenants = it.tenants.iter().map(|it| (it.metadata.uid.as_str(), &it.status));
            tenants.chain(it.projects.iter().map(|it| (it.metadata.uid.as_str(), &it.status)))
        });
        let held = all
            .clone()
            .filter_map(|(uid, status)| Some((status.namespace.as_ref()?, uid)))
            .collect();
        Self { file, reserved, uids: all.map(|(uid, _)| uid).collect(), held }
    }
}

pub fn choose(site: &Site, namespaces: &Namespaces, others: &Others) -> Result<Namespace, Trouble> {
    let check = |name: &str| {
        let name: Namespace =
            name.parse().map_err(|error| Trouble::new("Invalid", format!("{error}")))?;
        let existing = namespaces.by_name.get(name.as_str());
        let owner = existing.and_then(|it| label(it, OWNER_LABEL));
        // What a deleted project has left is still its tenant's.
        let tenant =
            existing.and_then(|it| label(it, TENANT_ID_LABEL)).filter(|it| *it != site.tenant_uid);
        let labelled = owner.into_iter().chain(tenant).find(|uid| others.uids.contains(uid));
        let holder = others.held.get(&name).copied().or(labelled);
        let is_resource = !site.uid.starts_with(FILE_PREFIX);
        let in_file = is_resource && others.file.owner(name.as_str()).is_some();
        if !others.reserved.allows(&name) || (is_resource && name.as_str() == "default") {
            Err(Trouble::new("Invalid", format!("{name} is a system namespace, or unmanaged")))
        } else if holder.map_or(in_file, |uid| uid != site.uid) {
            Err(Trouble::new(
                "NamespaceTaken",
                format!("namespace {name} belongs to another tenant or project"),
            ))
        } else if existing.is_some()
            && !site.space.adopt_namespace
            && owner != Some(&site.uid)
            && !is_relabelled(site, existing.map(|it| &**it))
        {
            Err(Trouble::new(
                "NamespaceExists",
                format!(
                    "namespace {name} exists; set adoptNamespace, or pass --adopt, to take it with all that it holds"
                ),
            ))
        } else {
            Ok(name)
        }
    };
    let recorded = site
        .held
        .as_ref()
        .map(Namespace::as_str)
        .or(namespaces.by_owner.get(&site.uid).map(String::as_str));
    let Some(project) =
        site.project.as_ref().filter(|_| recorded.is_none() && site.space.namespace.is_none())
    else {
        return check(
            recorded
                .or(site.space.namespace.as_ref().map(Namespace::as_str))
                .unwrap_or(site.tenant.as_str()),
        );
    };
    // The second suffix is for a project that was deleted and made again more than once.
    let plain = format!("{}-{project}", site.tenant);
    let suffixed = |seed: &str| {
        format!("{}-{}", plain[..plain.len().min(56)].trim_end_matches('-'), short_hash(seed, 6))
    };
    check(&plain)
        .or_else(|_| check(&suffixed(&format!("{}/{project}", site.tenant))))
        .or_else(|_| check(&suffixed(&site.uid)))
}

/// The value of [`DATA_SINCE_LABEL`] for the namespace with this `metadata`, which is null if it is yet
/// to be made. One that a resource adopts keeps whatever the server has under its name.
pub fn data_since(site: &Site, metadata: &Value, now: Timestamp) -> String {
    let noted = ["labels", "annotations"]
        .into_iter()
        .find_map(|it| metadata[it][DATA_SINCE_LABEL].as_str());
    let since = match metadata["creationTimestamp"].as_str().and_then(|time| time.parse().ok()) {
        None => now,
        Some(_) if site.space.adopt_namespace && !site.uid.starts_with(FILE_PREFIX) => {
            Timestamp::UNIX_EPOCH
        }
        Some(created) => created,
    };
    noted.map_or_else(|| since.as_second().to_string(), str::to_owned)
}

/// Labels can be lost. The annotation tells that from a namespace which somebody else made anew.
fn is_relabelled(site: &Site, existing: Option<&Value>) -> bool {
    site.held.is_some()
        && existing.is_some_and(|it| it["metadata"]["annotations"][OWNER_LABEL] == site.uid)
}
