//! The ResourceQuota that each of a tenant's namespaces is to have next.

use std::collections::BTreeMap;

use kube::{Api, api::DynamicObject};
use sandgate_tenancy::resources::{OPEN_SERVICES, PROVISIONED, SANDBOXES, Site};
use serde_json::{Value, json};

use super::{
    Controller, Seen,
    demand::wanted_at,
    fence::{Part, amount},
    quota::{Share, divide},
    tenant::Claim,
};

pub struct Quota {
    pub stored: Option<Value>,
    pub hard: Value,
    /// Whether the API server enforces the tenant's quota as it should be divided.
    pub settled: bool,
}

impl Controller {
    pub(super) async fn quotas(
        &self,
        sites: &[&Site],
        claims: &[Claim],
        seen: &Seen,
    ) -> kube::Result<BTreeMap<String, Quota>> {
        let total = &sites[0].quota;
        let mut names: BTreeMap<_, Option<&Site>> = BTreeMap::new();
        let is_live = |name: &&String| {
            seen.namespaces.by_name[*name]["metadata"]["deletionTimestamp"].is_null()
        };
        names.extend(
            seen.namespaces
                .of_tenant(&sites[0].tenant_uid)
                .iter()
                .filter(is_live)
                .filter(|_| !total.is_empty())
                .map(|name| (name.clone(), None)),
        );
        names.extend(
            claims
                .iter()
                .zip(sites)
                .filter_map(|(claim, site)| Some((claim.as_ref().ok()?.to_string(), Some(*site)))),
        );

        let mut quotas = BTreeMap::new();
        for (name, site) in &names {
            let mut stored = seen.parts[Part::Quota as usize].get(name).and_then(|it| it.unpack());
            // Dividing on a stale copy could hand the same room out twice.
            if names.len() > 1 && !total.is_empty() {
                let api = Api::<DynamicObject>::namespaced_with(
                    self.client.clone(),
                    name,
                    &Part::Quota.resource(),
                );
                stored = api.get_opt(PROVISIONED).await?.map(|it| json!(it));
            }
            quotas.insert(
                name.clone(),
                Quota {
                    stored,
                    hard: self.own_limits(site.unwrap_or(sites[0]), seen),
                    settled: true,
                },
            );
        }
        for (resource, total) in total {
            let unit = if resource.ends_with("cpu") { 1 } else { 1000 };
            let share = |(quota, (name, site)): (&Quota, (&String, &Option<&Site>))| {
                let read = |part: &str, of: &str| {
                    amount(&quota.stored.as_ref()?[part][of][resource]).map(|it| it.div_ceil(unit))
                };
                let fixed = match site {
                    Some(site) => site
                        .quota
                        .get(resource)
                        .filter(|_| site.project.is_some())
                        .map(|it| it.thousandths / unit),
                    None => Some(0),
                };
                Share {
                    asked: read("spec", "hard"),
                    enforced: read("status", "hard"),
                    used: read("status", "used").unwrap_or(0),
                    fixed,
                    wanted_at: seen.namespaces.by_name.get(name).map_or(0, |it| wanted_at(it)),
                }
            };
            let shares: Vec<_> = quotas.values().zip(&names).map(share).collect();
            let limits = if shares.len() == 1 {
                vec![total.thousandths / unit]
            } else {
                divide(total.thousandths / unit, &shares)
            };
            let settled = shares.iter().zip(&limits).all(|(share, limit)| {
                share.enforced == Some(*limit) && share.asked == Some(*limit)
            });
            for (quota, limit) in quotas.values_mut().zip(limits) {
                quota.hard[resource] =
                    format!("{limit}{}", if unit == 1 { "m" } else { "" }).into();
                quota.settled &= settled;
            }
        }
        Ok(quotas)
    }

    fn own_limits(&self, site: &Site, seen: &Seen) -> Value {
        let sandboxes = self.provisioning.default_sandboxes.to_string();
        let mut hard =
            json!({ SANDBOXES: sandboxes, OPEN_SERVICES[0]: "0", OPEN_SERVICES[1]: "0" });
        for class in
            seen.storage_classes.iter().filter(|class| !site.policy.storage_classes.contains(class))
        {
            hard[format!("{class}.storageclass.storage.k8s.io/persistentvolumeclaims")] =
                "0".into();
        }
        for (resource, own) in &site.quota {
            // Only the tenant can raise a default.
            let raises = amount(&hard[resource]).is_some_and(|it| it < own.thousandths);
            if !raises || site.project.is_none() {
                hard[resource] = json!(own);
            }
        }
        hard
    }
}
