//! Which namespace a tenant or a project gets. A label on the namespace records the choice.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use sandgate_tenancy::{
    Directory, Namespace,
    file::Reserved,
    resources::{
        DATA_SINCE_LABEL, DesiredNamespace, NotReady, OWNER_LABEL, Objects, TENANT_ID_LABEL,
    },
};
use serde_json::Value;

use super::namespaces::{Namespaces, label};
use crate::directory::registry::short_hash;

/// A tenant of the file has no uid, so it gets one that starts with this.
pub const FILE_PREFIX: &str = "file-";

/// Who has a namespace already, or may not be given one.
#[derive(Default)]
pub struct Holders {
    file: Arc<Directory>,
    reserved: Reserved,
    /// Those of all Tenants and Projects.
    uids: HashSet<String>,
    /// The uid whose status names the namespace.
    held: HashMap<Namespace, String>,
}

impl Holders {
    pub fn new(file: Arc<Directory>, objects: Option<&Objects>, reserved: Reserved) -> Self {
        let all = objects.iter().flat_map(|objects| {
            let tenants =
                objects.tenants.iter().map(|tenant| (&tenant.metadata.uid, &tenant.status));
            tenants.chain(
                objects.projects.iter().map(|project| (&project.metadata.uid, &project.status)),
            )
        });
        let held =
            all.clone().filter_map(|(uid, status)| Some((status.namespace.clone()?, uid.clone())));
        Self {
            file,
            reserved,
            held: held.collect(),
            uids: all.map(|(uid, _)| uid.clone()).collect(),
        }
    }
}

/// A namespace, or why the tenant or project cannot have it.
pub type Claim = Result<Namespace, NotReady>;

pub fn choose(desired: &DesiredNamespace, namespaces: &Namespaces, others: &Holders) -> Claim {
    let check = |name: &str| {
        let name: Namespace =
            name.parse().map_err(|error| NotReady::new("Invalid", format!("{error}")))?;
        let existing = namespaces.get(name.as_str());
        let owner = existing.and_then(|namespace| label(namespace, OWNER_LABEL));
        // What a deleted project has left is still its tenant's.
        let tenant = existing
            .and_then(|namespace| label(namespace, TENANT_ID_LABEL))
            .filter(|uid| *uid != desired.tenant_uid);
        let labelled = owner.into_iter().chain(tenant).find(|uid| others.uids.contains(*uid));
        let holder = others.held.get(&name).map(String::as_str).or(labelled);
        let is_resource = !desired.uid.starts_with(FILE_PREFIX);
        let in_file = is_resource && others.file.owner(name.as_str()).is_some();
        if !others.reserved.allows(&name) || (is_resource && name.as_str() == "default") {
            Err(NotReady::new("Invalid", format!("{name} is a system namespace, or unmanaged")))
        } else if holder.map_or(in_file, |uid| uid != desired.uid) {
            Err(NotReady::new(
                "NamespaceTaken",
                format!("namespace {name} belongs to another tenant or project"),
            ))
        } else if existing.is_some()
            && !desired.space.adopt_namespace
            && owner != Some(&desired.uid)
            && !is_relabelled(desired, existing.map(|namespace| &**namespace))
        {
            Err(NotReady::new(
                "NamespaceExists",
                format!(
                    "namespace {name} exists; set adoptNamespace, or pass --adopt, to take over the namespace and everything in it"
                ),
            ))
        } else {
            Ok(name)
        }
    };
    let recorded =
        desired.held.as_ref().map(Namespace::as_str).or(namespaces.of_owner(&desired.uid));
    let Some(project) = desired
        .project
        .as_ref()
        .filter(|_| recorded.is_none() && desired.space.namespace.is_none())
    else {
        return check(
            recorded
                .or(desired.space.namespace.as_ref().map(Namespace::as_str))
                .unwrap_or(desired.tenant.as_str()),
        );
    };
    // The second suffix is for a project that was deleted and made again more than once.
    let plain = format!("{}-{project}", desired.tenant);
    let suffixed = |seed: &str| {
        format!("{}-{}", plain[..plain.len().min(56)].trim_end_matches('-'), short_hash(seed, 6))
    };
    check(&plain)
        .or_else(|_| check(&suffixed(&format!("{}/{project}", desired.tenant))))
        .or_else(|_| check(&suffixed(&desired.uid)))
}

/// The value of [`DATA_SINCE_LABEL`] for the namespace with this `metadata`, which is null if it is yet
/// to be made. One that a resource adopts keeps whatever the server has under its name.
pub fn data_since(desired: &DesiredNamespace, metadata: &Value, now: Timestamp) -> String {
    let noted = ["labels", "annotations"]
        .into_iter()
        .find_map(|part| metadata[part][DATA_SINCE_LABEL].as_str());
    let since = match metadata["creationTimestamp"].as_str().and_then(|time| time.parse().ok()) {
        None => now,
        Some(_) if desired.space.adopt_namespace && !desired.uid.starts_with(FILE_PREFIX) => {
            Timestamp::UNIX_EPOCH
        }
        Some(created) => created,
    };
    noted.map_or_else(|| since.as_second().to_string(), str::to_owned)
}

/// Labels can be lost. The annotation tells that from a namespace which somebody else made anew.
fn is_relabelled(desired: &DesiredNamespace, existing: Option<&Value>) -> bool {
    desired.held.is_some()
        && existing.is_some_and(|namespace| {
            namespace["metadata"]["annotations"][OWNER_LABEL] == desired.uid
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::testing::desired, *};

    /// The namespace, or the reason. Tenants `a` and `b` exist, and so do namespaces with these labels.
    fn chosen(desired: &DesiredNamespace, existing: &[(&str, Value)]) -> String {
        let namespace = |(name, labels): &(&str, Value)| {
            (name.to_string(), Arc::new(json!({ "metadata": { "labels": labels } })))
        };
        let holders =
            Holders { uids: ["uid-a", "uid-b"].map(String::from).into(), ..Holders::default() };
        let claim = choose(desired, &Namespaces::new(existing.iter().map(namespace)), &holders);
        claim.map_or_else(|not_ready| not_ready.reason.into(), |name| name.to_string())
    }

    #[test]
    fn a_namespace_that_exists_is_adopted_only_on_request_and_never_from_another_tenant() {
        let mut adopting = desired("a");
        adopting.space.adopt_namespace = true;
        assert_eq!(chosen(&desired("a"), &[]), "a");
        for (labels, by_default, on_request) in [
            (json!({ OWNER_LABEL: "uid-a" }), "a", "a"),
            (json!({}), "NamespaceExists", "a"),
            (json!({ OWNER_LABEL: "deleted" }), "NamespaceExists", "a"),
            (json!({ OWNER_LABEL: "uid-b" }), "NamespaceTaken", "NamespaceTaken"),
            (
                json!({ OWNER_LABEL: "deleted", TENANT_ID_LABEL: "uid-b" }),
                "NamespaceTaken",
                "NamespaceTaken",
            ),
        ] {
            let existing = [("a", labels)];
            let found = [&desired("a"), &adopting].map(|desired| chosen(desired, &existing));
            assert_eq!(found, [by_default, on_request], "{existing:?}");
        }
    }

    #[test]
    fn no_tenant_gets_a_system_namespace() {
        for name in ["default", "kube-system", "sandgate-system"] {
            assert_eq!(chosen(&desired(name), &[]), "Invalid");
        }
    }

    #[test]
    fn a_project_whose_name_is_taken_gets_a_suffix() {
        let project =
            DesiredNamespace { uid: "uid-web".into(), project: Some("web".into()), ..desired("a") };
        assert_eq!(chosen(&project, &[]), "a-web");
        let suffixed = chosen(&project, &[("a-web", json!({ OWNER_LABEL: "uid-b" }))]);
        assert!(suffixed.starts_with("a-web-"), "{suffixed}");
    }
}
