//! Brings one tenant's namespaces to what they should be.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams},
};
use sandgate_tenancy::{
    Namespace, TENANT_LABEL,
    resources::{
        DATA_SINCE_LABEL, DeletionPolicy, DesiredNamespace, GROUP, NotReady, OWNER_LABEL,
        PROVISIONED, TENANT_ID_LABEL, VERSION,
    },
};
use serde_json::{Value, json};
use tracing::warn;

use super::{
    TenantController,
    allot::Quota,
    claim::{Claim, FILE_PREFIX, data_since},
    fence::{self, ManagedResource, is_same},
    namespaces::Namespaces,
    status::{PROVISIONING, WAITING_FOR_QUOTA},
    triggers::Stores,
};
use crate::k8s::{Items, Packed, explain};

/// What came of one Tenant's or Project's namespace.
pub struct Outcome {
    pub uid: String,
    /// Set if it may be used, even if something is wrong.
    pub namespace: Option<Namespace>,
    pub not_ready: Option<NotReady>,
    /// Absent while it is not certain that the namespace would outlive its owner.
    pub deletion_policy: Option<DeletionPolicy>,
}

impl Outcome {
    /// Whether this outcome of a tenant keeps its `project` from being provisioned. A wait for the quota
    /// does not hold a new one back, since the quota is divided with it.
    fn holds_back(&self, project: &DesiredNamespace) -> bool {
        let waits = self.not_ready.as_ref().is_some_and(|cause| cause.message == WAITING_FOR_QUOTA);
        self.namespace.is_none() && !(waits && project.held.is_none())
    }
}

/// The part of the cluster that concerns one tenant, as the watches last saw it.
pub struct Observed {
    pub namespaces: Namespaces,
    pub storage_classes: Vec<String>,
    /// By namespace, in the order of [`ManagedResource::ALL`].
    managed: [Items<Packed>; ManagedResource::ALL.len()],
}

impl Observed {
    pub fn of(
        desired: &[DesiredNamespace],
        claims: &[Claim],
        all: &Namespaces,
        stores: &Stores,
    ) -> Self {
        let tenants = desired.iter().map(|desired| desired.tenant_uid.as_str());
        let labelled = BTreeSet::from_iter(tenants).into_iter().flat_map(|uid| all.of_tenant(uid));
        let names: BTreeSet<_> =
            claims.iter().flatten().map(Namespace::as_str).chain(labelled).collect();
        let existing =
            names.iter().filter_map(|name| Some((name.to_string(), all.get(name)?.clone())));
        Self {
            namespaces: Namespaces::new(existing),
            storage_classes: stores
                .storage_classes
                .items()
                .unwrap_or_default()
                .into_keys()
                .collect(),
            managed: stores.managed.each_ref().map(|store| {
                names.iter().filter_map(|name| Some((name.to_string(), store.get(name)?))).collect()
            }),
        }
    }

    pub fn managed(&self, resource: ManagedResource, namespace: &str) -> Option<Value> {
        self.managed[resource as usize].get(namespace)?.unpack()
    }
}

impl TenantController {
    pub(super) async fn reconcile(
        &self,
        namespaces: &[DesiredNamespace],
        mut claims: Vec<Claim>,
        observed: &Observed,
    ) -> Vec<Outcome> {
        // The file can have a tenant of the same name as a resource.
        let mut outcomes = Vec::new();
        for of_one in namespaces.chunk_by(|one, other| one.tenant_uid == other.tenant_uid) {
            let claims: Vec<_> = claims.drain(..of_one.len()).collect();
            outcomes.extend(self.reconcile_one(of_one, &claims, observed).await);
        }
        outcomes
    }

    async fn reconcile_one(
        &self,
        namespaces: &[DesiredNamespace],
        claims: &[Claim],
        observed: &Observed,
    ) -> Vec<Outcome> {
        let quotas = self.quotas(namespaces, claims, observed).await;
        let mut outcomes: Vec<Outcome> = Vec::new();
        for (desired, claim) in namespaces.iter().zip(claims) {
            let home = outcomes.first();
            let failed =
                |message| (desired.held.clone(), Some(NotReady::new(PROVISIONING, message)));
            let (namespace, not_ready) = match (claim, &quotas) {
                (Err(not_ready), _) => (None, Some(not_ready.clone())),
                _ if desired.project.is_some()
                    && home.is_some_and(|home| home.holds_back(desired)) =>
                {
                    (None, Some(NotReady::new("NoParent", "the tenant is not ready")))
                }
                (_, Err(error)) => failed(format!("cannot read quotas: {error}")),
                (Ok(name), Ok(quotas)) => {
                    match self.provision(desired, name, &quotas[name.as_str()], observed).await {
                        Ok(()) => {
                            let home = home.and_then(|home| home.namespace.as_ref());
                            let copied = self.inherit(desired, name, home).await;
                            (
                                Some(name.clone()),
                                copied
                                    .err()
                                    .map(|error| NotReady::new("NotInherited", explain(&error))),
                            )
                        }
                        Err(error) => failed(explain(&error)),
                    }
                }
            };
            if let Some(not_ready) =
                not_ready.as_ref().filter(|_| desired.uid.starts_with(FILE_PREFIX))
            {
                warn!(tenant = %desired.tenant, "cannot provision: {}", not_ready.message);
            }
            let done =
                not_ready.as_ref().is_none_or(|not_ready| not_ready.reason == "NotInherited");
            let deletion_policy = Some(desired.space.deletion_policy)
                .filter(|policy| done || *policy == DeletionPolicy::Delete);
            outcomes.push(Outcome {
                uid: desired.uid.clone(),
                namespace,
                not_ready,
                deletion_policy,
            });
        }
        // A deleted project's namespace keeps what it uses, and gets no more.
        let is_claimed =
            |name: &str| claims.iter().flatten().any(|claimed| claimed.as_str() == name);
        for (name, quota) in quotas.iter().flatten().filter(|(name, _)| !is_claimed(name)) {
            let (resource, wanted) =
                (ManagedResource::Quota.resource(), json!({ "spec": { "hard": quota.hard } }));
            let _ = self.ensure(&resource, name, PROVISIONED, quota.stored.as_ref(), wanted).await;
        }
        outcomes
    }

    async fn provision(
        &self,
        desired: &DesiredNamespace,
        name: &Namespace,
        quota: &Quota,
        observed: &Observed,
    ) -> anyhow::Result<()> {
        let (name, namespace) = (name.as_str(), observed.namespaces.get(name.as_str()));
        anyhow::ensure!(
            namespace.is_none_or(|namespace| namespace["metadata"]["deletionTimestamp"].is_null()),
            "namespace {name} is being deleted"
        );
        self.ensure_namespace(desired, name, namespace.map(|namespace| &**namespace))
            .await
            .context("the namespace")?;
        // One that fails must not keep the others from being made or repaired.
        let mut outcome = Ok(());
        for managed in ManagedResource::ALL {
            let stored = match managed {
                ManagedResource::Quota => quota.stored.clone(),
                _ => observed.managed(managed, name),
            };
            let (resource, wanted) = (
                managed.resource(),
                fence::wanted(managed, desired, &self.provisioning, &quota.hard),
            );
            let made = self.ensure(&resource, name, managed.name(), stored.as_ref(), wanted).await;
            outcome = outcome.and(made.with_context(|| format!("the {}", resource.kind)));
        }
        outcome?;
        anyhow::ensure!(desired.held.is_some() || quota.settled, WAITING_FOR_QUOTA);
        Ok(())
    }

    /// With the policy Delete, Kubernetes deletes the namespace along with its owner.
    async fn ensure_namespace(
        &self,
        desired: &DesiredNamespace,
        name: &str,
        stored: Option<&Value>,
    ) -> kube::Result<()> {
        let metadata = stored.map_or(&Value::Null, |stored| &stored["metadata"]);
        let owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
        let api_version = format!("{GROUP}/{VERSION}");
        let mut wanted: Vec<_> =
            owners.iter().filter(|owner| owner["apiVersion"] != api_version).cloned().collect();
        if desired.space.deletion_policy == DeletionPolicy::Delete {
            let kind = if desired.project.is_some() { "Project" } else { "Tenant" };
            wanted.push(json!({ "apiVersion": api_version, "kind": kind, "name": desired.object_name, "uid": desired.uid }));
        }
        let since = data_since(desired, metadata, Timestamp::now());
        let labels = [
            (DATA_SINCE_LABEL, &*since),
            (TENANT_LABEL, desired.tenant.as_str()),
            (TENANT_ID_LABEL, &desired.tenant_uid),
            (OWNER_LABEL, &desired.uid),
        ];
        if wanted == owners && labels.iter().all(|(key, value)| metadata["labels"][key] == *value) {
            return Ok(());
        }
        let resource = ApiResource::erase::<v1::Namespace>(&());
        let object = json!({ "metadata": {
            "name": name,
            "resourceVersion": metadata["resourceVersion"],
            "labels": BTreeMap::from(labels),
            "annotations": { OWNER_LABEL: desired.uid, DATA_SINCE_LABEL: since },
            "ownerReferences": wanted,
        } });
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &resource);
        match stored {
            Some(_) => api.patch(name, &PatchParams::default(), &Patch::Merge(object)).await,
            None => {
                api.create(
                    &PostParams::default(),
                    &serde_json::from_value(object).map_err(kube::Error::SerdeError)?,
                )
                .await
            }
        }
        .map(drop)
    }

    /// Replaces the whole object, so that what someone added goes too.
    pub(super) async fn ensure(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
        stored: Option<&Value>,
        wanted: Value,
    ) -> kube::Result<()> {
        let differs = |stored: &Value, field: &str| !is_same(&stored[field], &wanted[field]);
        let mut fields = wanted.as_object().into_iter().flatten().map(|(field, _)| field);
        if stored.is_some_and(|stored| !fields.any(|field| differs(stored, field))) {
            return Ok(());
        }
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, resource);
        let fixed = ["/roleRef", "/type", "/immutable", "/spec/scopes"];
        let replaceable = stored.filter(|stored| {
            fixed.iter().all(|field| stored.pointer(field) == wanted.pointer(field))
        });
        if stored.is_some() && replaceable.is_none() {
            api.delete(name, &DeleteParams::default()).await?;
        }
        let mut object = DynamicObject::new(name, resource).data(wanted);
        object.metadata.labels =
            Some([("app.kubernetes.io/managed-by".into(), PROVISIONED.into())].into());
        object.metadata.resource_version = replaceable
            .and_then(|stored| stored["metadata"]["resourceVersion"].as_str())
            .map(Into::into);
        match replaceable {
            Some(_) => api.replace(name, &PostParams::default(), &object).await,
            None => api.create(&PostParams::default(), &object).await,
        }
        .map(drop)
    }
}
