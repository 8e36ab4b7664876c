//! What should be in the cluster, split by tenant, so that two plans tell which tenants differ.

use std::{collections::HashMap, sync::Arc};

use sandgate_tenancy::{
    Directory, TenantNamespace,
    resources::{DesiredNamespace, Inherit, Metadata, NotReady, Owner, Quota, Space, Status},
};

use super::{
    TenantController,
    claim::{FILE_PREFIX, Holders},
};
use crate::directory::{registry::short_hash, resources::View};

#[derive(Default)]
pub struct Plan {
    /// By name. A Project or Membership whose tenant does not exist has an entry under that name too.
    pub tenants: HashMap<String, Arc<TenantPlan>>,
    pub holders: Holders,
}

#[derive(Default, PartialEq)]
pub struct TenantPlan {
    /// The tenant's own comes before those of its projects.
    pub namespaces: Vec<DesiredNamespace>,
    pub resources: Vec<ResourcePlan>,
}

/// A Tenant, Project or Membership, and all that its status depends on but provisioning.
#[derive(PartialEq)]
pub struct ResourcePlan {
    pub kind: &'static str,
    pub name: String,
    pub uid: String,
    pub generation: i64,
    pub resource_version: String,
    pub owners: Vec<Owner>,
    pub stored: Status,
    /// Whether this replica serves the namespace in the stored status.
    pub is_served: bool,
    /// The kind, name and uid of what it belongs to.
    pub parent: Option<(&'static str, String, String)>,
    pub not_ready: Option<NotReady>,
    pub keys: Option<Vec<String>>,
    pub holds: Option<Vec<String>>,
}

impl Plan {
    pub fn of(controller: &TenantController) -> Self {
        let views = controller.views.as_ref().map(|views| views.get());
        let view = views.as_deref().and_then(Option::as_ref);
        let (file, directory) = (controller.file.get(), controller.directory.get());
        let mut tenants = HashMap::<String, TenantPlan>::new();

        let of_resources = view.iter().flat_map(|view| &view.resolved.namespaces).cloned();
        let of_file = file.tenants().iter().filter(|_| controller.provisioning.file_tenants);
        for desired in of_resources.chain(of_file.map(|tenant| adopted(tenant))) {
            tenants.entry(desired.tenant.to_string()).or_default().namespaces.push(desired);
        }
        for (tenant, resource) in view.iter().flat_map(|view| resources(view, &directory)) {
            tenants.entry(tenant.to_owned()).or_default().resources.push(resource);
        }
        let finish = |(name, mut plan): (String, TenantPlan)| {
            plan.resources.sort_by(|one, other| one.uid.cmp(&other.uid));
            plan.resources.shrink_to_fit();
            plan.namespaces.shrink_to_fit();
            (name, Arc::new(plan))
        };
        Self {
            tenants: tenants.into_iter().map(finish).collect(),
            holders: Holders::new(
                file,
                view.map(|view| &view.objects),
                controller.reserved.clone(),
            ),
        }
    }

    /// The names of the tenants that `new` adds, changes or removes.
    pub fn differences<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = &'a String> {
        let changed =
            new.tenants.iter().filter(|(name, plan)| self.tenants.get(*name) != Some(plan));
        let removed = self.tenants.keys().filter(|name| !new.tenants.contains_key(*name));
        changed.map(|(name, _)| name).chain(removed)
    }
}

/// Each resource that is not being deleted, with the name of its tenant.
fn resources<'a>(
    view: &'a View,
    directory: &'a Directory,
) -> impl Iterator<Item = (&'a str, ResourcePlan)> {
    let View { objects, resolved, .. } = view;
    let tenants = objects
        .tenants
        .iter()
        .map(|tenant| ("Tenant", &tenant.metadata.name, &tenant.metadata, &tenant.status));
    let projects = objects
        .projects
        .iter()
        .map(|project| ("Project", &project.spec.tenant, &project.metadata, &project.status));
    let members = objects
        .memberships
        .iter()
        .map(|member| ("Membership", &member.spec.tenant, &member.metadata, &member.status));
    let plan = move |(kind, tenant, metadata, status): (_, &'a String, &Metadata, &Status)| {
        let uid = &metadata.uid;
        let resource = ResourcePlan {
            kind,
            name: metadata.name.clone(),
            uid: uid.clone(),
            generation: metadata.generation,
            resource_version: metadata.resource_version.clone(),
            owners: metadata.owner_references.clone(),
            stored: status.clone(),
            is_served: status
                .namespace
                .as_ref()
                .is_some_and(|name| directory.owner(name.as_str()).is_some()),
            parent: resolved.parents.get(uid).cloned(),
            not_ready: resolved.not_ready.get(uid).cloned(),
            keys: resolved.keys.get(uid).cloned(),
            holds: resolved.holds.get(uid).cloned(),
        };
        metadata.deletion_timestamp.is_none().then_some((tenant.as_str(), resource))
    };
    tenants.chain(projects).chain(members).filter_map(plan)
}

/// The operator wrote the file's namespaces down, so they are adopted.
pub fn adopted(tenant: &TenantNamespace) -> DesiredNamespace {
    let TenantNamespace { name, namespace, policy, limits, .. } = tenant;
    DesiredNamespace {
        uid: format!("{FILE_PREFIX}{}", short_hash(&format!("{name}/{namespace}"), 32)),
        object_name: String::new(),
        tenant: name.clone(),
        tenant_uid: format!("{FILE_PREFIX}{}", short_hash(name.as_str(), 32)),
        project: None,
        space: Space {
            namespace: Some(namespace.clone()),
            adopt_namespace: true,
            ..Space::default()
        },
        policy: policy.clone(),
        limits: limits.clone(),
        quota: Quota::new(),
        inherit: Inherit::default(),
        // The file has no projects. Entries of one name are one tenant.
        connected: true,
        held: None,
    }
}
