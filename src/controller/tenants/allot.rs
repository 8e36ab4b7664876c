//! The ResourceQuota that each of a tenant's namespaces is to have next.

use std::collections::BTreeMap;

use kube::{Api, api::DynamicObject};
use sandgate_tenancy::resources::{DesiredNamespace, OPEN_SERVICES, PROVISIONED, SANDBOXES};
use serde_json::{Value, json};

use super::{
    TenantController,
    claim::Claim,
    demand::wanted_at,
    fence::{ManagedResource, amount},
    quota::{Share, divide},
    reconcile::Observed,
};

pub struct Quota {
    pub stored: Option<Value>,
    pub hard: Value,
    /// Whether the API server enforces the tenant's quota as it should be divided.
    pub settled: bool,
}

impl TenantController {
    pub(super) async fn quotas(
        &self,
        namespaces: &[DesiredNamespace],
        claims: &[Claim],
        observed: &Observed,
    ) -> kube::Result<BTreeMap<String, Quota>> {
        let total = &namespaces[0].quota;
        let mut names: BTreeMap<_, Option<&DesiredNamespace>> = BTreeMap::new();
        let is_live = |name: &&str| {
            observed
                .namespaces
                .get(name)
                .is_some_and(|namespace| namespace["metadata"]["deletionTimestamp"].is_null())
        };
        let labelled = observed.namespaces.of_tenant(&namespaces[0].tenant_uid).filter(is_live);
        names.extend(labelled.filter(|_| !total.is_empty()).map(|name| (name.to_owned(), None)));
        names.extend(claims.iter().zip(namespaces).filter_map(|(claim, desired)| {
            Some((claim.as_ref().ok()?.to_string(), Some(desired)))
        }));

        let mut quotas = BTreeMap::new();
        for (name, desired) in &names {
            let mut stored = observed.managed(ManagedResource::Quota, name);
            // Dividing on a stale copy could hand the same room out twice.
            if names.len() > 1 && !total.is_empty() {
                let api = Api::<DynamicObject>::namespaced_with(
                    self.client.clone(),
                    name,
                    &ManagedResource::Quota.resource(),
                );
                stored = api.get_opt(PROVISIONED).await?.map(|quota| json!(quota));
            }
            quotas.insert(
                name.clone(),
                Quota {
                    stored,
                    hard: self.own_limits(desired.unwrap_or(&namespaces[0]), observed),
                    settled: true,
                },
            );
        }
        for (resource, total) in total {
            let unit = if resource.ends_with("cpu") { 1 } else { 1000 };
            let share =
                |(quota, (name, desired)): (&Quota, (&String, &Option<&DesiredNamespace>))| {
                    let read = |part: &str, of: &str| {
                        amount(&quota.stored.as_ref()?[part][of][resource])
                            .map(|thousandths| thousandths.div_ceil(unit))
                    };
                    let fixed = match desired {
                        Some(desired) => desired
                            .quota
                            .get(resource)
                            .filter(|_| desired.project.is_some())
                            .map(|quantity| quantity.thousandths / unit),
                        None => Some(0),
                    };
                    Share {
                        spec: read("spec", "hard"),
                        enforced: read("status", "hard"),
                        used: read("status", "used").unwrap_or(0),
                        fixed,
                        wanted_at: observed
                            .namespaces
                            .get(name)
                            .map_or(0, |namespace| wanted_at(namespace)),
                    }
                };
            let shares: Vec<_> = quotas.values().zip(&names).map(share).collect();
            let limits = if shares.len() == 1 {
                vec![total.thousandths / unit]
            } else {
                divide(total.thousandths / unit, &shares)
            };
            let settled = shares
                .iter()
                .zip(&limits)
                .all(|(share, limit)| share.enforced == Some(*limit) && share.spec == Some(*limit));
            for (quota, limit) in quotas.values_mut().zip(limits) {
                quota.hard[resource] =
                    format!("{limit}{}", if unit == 1 { "m" } else { "" }).into();
                quota.settled &= settled;
            }
        }
        Ok(quotas)
    }

    fn own_limits(&self, desired: &DesiredNamespace, observed: &Observed) -> Value {
        let sandboxes = self.provisioning.default_sandboxes.to_string();
        let mut hard =
            json!({ SANDBOXES: sandboxes, OPEN_SERVICES[0]: "0", OPEN_SERVICES[1]: "0" });
        for class in observed
            .storage_classes
            .iter()
            .filter(|class| !desired.policy.storage_classes.contains(class))
        {
            hard[format!("{class}.storageclass.storage.k8s.io/persistentvolumeclaims")] =
                "0".into();
        }
        for (resource, own) in &desired.quota {
            // Only the tenant can raise a default.
            let raises = amount(&hard[resource]).is_some_and(|total| total < own.thousandths);
            if !raises || desired.project.is_none() {
                hard[resource] = json!(own);
            }
        }
        hard
    }
}
