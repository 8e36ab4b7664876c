//! Brings one tenant's namespaces to what they should be.

use std::{collections::BTreeMap, hash::Hash};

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
        DATA_SINCE_LABEL, DeletionPolicy, GROUP, OWNER_LABEL, PROVISIONED, Site, TENANT_ID_LABEL,
        Trouble, VERSION,
    },
};
use serde_json::{Value, json};
use tracing::warn;

use super::{
    Controller, Seen,
    allot::Quota,
    claim::{FILE_PREFIX, data_since},
    fence::{Part, is_same},
};
use crate::cluster::explain;

pub struct Outcome {
    pub uid: String,
    /// Set if the site may be used, even with some trouble.
    pub namespace: Option<Namespace>,
    pub trouble: Option<Trouble>,
    /// Absent while it is not certain that the namespace would outlive its owner.
    pub deletion_policy: Option<DeletionPolicy>,
}

pub type Claim = Result<Namespace, Trouble>;

/// Everything that [`Controller::reconcile`] depends on.
pub fn inputs<'a>(sites: &[&'a Site], claims: &'a [Claim], seen: &'a Seen) -> impl Hash + use<'a> {
    let claimed = claims.iter().flatten().map(Namespace::as_str);
    let names =
        claimed.chain(seen.namespaces.of_tenant(&sites[0].tenant_uid).iter().map(String::as_str));
    let versions = names.map(|name| {
        let namespace = seen.namespaces.by_name.get(name);
        let parts = seen.parts.each_ref().map(|items| items.get(name).map(|it| &it.version));
        (namespace.and_then(|it| it["metadata"]["resourceVersion"].as_str()), parts)
    });
    let site = |it: &&'a Site| {
        let quota: Vec<_> =
            it.quota.iter().map(|(name, amount)| (name, amount.thousandths)).collect();
        (
            &it.uid,
            &it.held,
            quota,
            &it.inherit,
            it.space.deletion_policy,
            it.policy.storage_classes.to_string(),
        )
    };
    (
        sites.iter().map(site).collect::<Vec<_>>(),
        claims,
        versions.collect::<Vec<_>>(),
        &seen.storage_classes,
    )
}

impl Controller {
    pub(super) async fn reconcile(
        &self,
        sites: &[&Site],
        claims: Vec<Claim>,
        seen: &Seen,
    ) -> Vec<Outcome> {
        let quotas = self.quotas(sites, &claims, seen).await;
        let mut outcomes: Vec<Outcome> = Vec::new();
        for (site, claim) in sites.iter().zip(&claims) {
            let home = outcomes.first().map(|home| home.namespace.clone());
            let (namespace, trouble) = match (claim, &quotas) {
                (Err(trouble), _) => (None, Some(trouble.clone())),
                _ if site.project.is_some() && home == Some(None) => {
                    (None, Some(Trouble::new("NoParent", "the tenant is not ready")))
                }
                (_, Err(error)) => (
                    site.held.clone(),
                    Some(Trouble::new("Provisioning", format!("cannot read quotas: {error}"))),
                ),
                (Ok(name), Ok(quotas)) => {
                    match self.provision(site, name, &quotas[name.as_str()], seen).await {
                        Ok(()) => {
                            let copied =
                                self.inherit(site, name, home.flatten().as_ref()).await.err();
                            (
                                Some(name.clone()),
                                copied.map(|error| Trouble::new("NotInherited", explain(&error))),
                            )
                        }
                        Err(error) => {
                            (site.held.clone(), Some(Trouble::new("Provisioning", explain(&error))))
                        }
                    }
                }
            };
            if let Some(trouble) = trouble.as_ref().filter(|_| site.uid.starts_with(FILE_PREFIX)) {
                warn!(tenant = %site.tenant, "cannot provision: {}", trouble.message);
            }
            let done = trouble.as_ref().is_none_or(|it| it.reason == "NotInherited");
            let deletion_policy =
                Some(site.space.deletion_policy).filter(|it| done || *it == DeletionPolicy::Delete);
            outcomes.push(Outcome { uid: site.uid.clone(), namespace, trouble, deletion_policy });
        }
        // A deleted project's namespace keeps what it uses, and gets no more.
        for (name, quota) in quotas
            .iter()
            .flatten()
            .filter(|(name, _)| !claims.iter().flatten().any(|it| it.as_str() == *name))
        {
            let wanted = json!({ "spec": { "hard": quota.hard } });
            let _ = self
                .ensure(&Part::Quota.resource(), name, PROVISIONED, quota.stored.as_ref(), wanted)
                .await;
        }
        outcomes
    }

    async fn provision(
        &self,
        site: &Site,
        name: &Namespace,
        quota: &Quota,
        seen: &Seen,
    ) -> anyhow::Result<()> {
        let (name, namespace) = (name.as_str(), seen.namespaces.by_name.get(name.as_str()));
        anyhow::ensure!(
            namespace.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_null()),
            "namespace {name} is being deleted"
        );
        self.ensure_namespace(site, name, namespace.map(|it| &**it))
            .await
            .context("the namespace")?;
        // One part that fails must not keep the others from being made or repaired.
        let mut outcome = Ok(());
        for (part, copies) in Part::ALL.into_iter().zip(&seen.parts) {
            let stored = if part == Part::Quota {
                quota.stored.clone()
            } else {
                copies.get(name).and_then(|it| it.unpack())
            };
            let (resource, wanted) =
                (part.resource(), self.provisioning.wanted(part, site, &quota.hard));
            let made = self.ensure(&resource, name, PROVISIONED, stored.as_ref(), wanted).await;
            outcome = outcome.and(made.with_context(|| format!("the {}", resource.kind)));
        }
        outcome?;
        anyhow::ensure!(
            site.held.is_some() || quota.settled,
            "waiting for kube-controller-manager to take up the quota"
        );
        Ok(())
    }

    /// With the policy Delete, Kubernetes deletes the namespace along with its owner.
    async fn ensure_namespace(
        &self,
        site: &Site,
        name: &str,
        stored: Option<&Value>,
    ) -> kube::Result<()> {
        let metadata = stored.map_or(&Value::Null, |it| &it["metadata"]);
        let owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
        let api_version = format!("{GROUP}/{VERSION}");
        let mut wanted: Vec<_> =
            owners.iter().filter(|it| it["apiVersion"] != api_version).cloned().collect();
        if site.space.deletion_policy == DeletionPolicy::Delete {
            let kind = if site.project.is_some() { "Project" } else { "Tenant" };
            wanted.push(json!({ "apiVersion": api_version, "kind": kind, "name": site.object_name, "uid": site.uid }));
        }
        let since = data_since(site, metadata, Timestamp::now());
        let labels = [
            (DATA_SINCE_LABEL, &*since),
            (TENANT_LABEL, site.tenant.as_str()),
            (TENANT_ID_LABEL, &site.tenant_uid),
            (OWNER_LABEL, &site.uid),
        ];
        if wanted == owners && labels.iter().all(|(key, value)| metadata["labels"][key] == *value) {
            return Ok(());
        }
        let resource = ApiResource::erase::<v1::Namespace>(&());
        let object = json!({ "metadata": {
            "name": name,
            "resourceVersion": metadata["resourceVersion"],
            "labels": BTreeMap::from(labels),
            "annotations": { OWNER_LABEL: site.uid, DATA_SINCE_LABEL: since },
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
        let replaceable =
            stored.filter(|stored| fixed.iter().all(|it| stored.pointer(it) == wanted.pointer(it)));
        if stored.is_some() && replaceable.is_none() {
            api.delete(name, &DeleteParams::default()).await?;
        }
        let mut object = DynamicObject::new(name, resource).data(wanted);
        object.metadata.labels =
            Some([("app.kubernetes.io/managed-by".into(), PROVISIONED.into())].into());
        object.metadata.resource_version =
            replaceable.and_then(|it| it["metadata"]["resourceVersion"].as_str()).map(Into::into);
        match replaceable {
            Some(_) => api.replace(name, &PostParams::default(), &object).await,
            None => api.create(&PostParams::default(), &object).await,
        }
        .map(drop)
    }
}
