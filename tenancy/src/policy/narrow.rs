//! A project inherits its tenant's policy and limits, and can only tighten them.

use super::{Ceiling, Policy};
use crate::Limits;

impl Policy {
    /// Allows only what both `self` and `own` allow.
    pub fn narrowed(&self, own: &Self) -> Self {
        let quantity = |quantity: &super::Quantity| quantity.thousandths;
        Self {
            pod_security: self.pod_security.max(own.pod_security),
            allow_privileged: self.allow_privileged && own.allow_privileged,
            allow_unconfined: self.allow_unconfined && own.allow_unconfined,
            allow_service_account_token: self.allow_service_account_token
                && own.allow_service_account_token,
            capabilities: self.capabilities.narrowed(&own.capabilities),
            host_paths: self.host_paths.narrowed(&own.host_paths),
            service_accounts: self.service_accounts.narrowed(&own.service_accounts),
            secrets: self.secrets.narrowed(&own.secrets),
            pod_annotations: self.pod_annotations.narrowed(&own.pod_annotations),
            priority_classes: self.priority_classes.narrowed(&own.priority_classes),
            runtime_class: if self.runtime_class.is_empty() { own } else { self }
                .runtime_class
                .clone(),
            dedicated_nodes: self.dedicated_nodes,
            tolerations: self.tolerations.narrowed(&own.tolerations),
            schedulers: self.schedulers.narrowed(&own.schedulers),
            allow_resource_claims: self.allow_resource_claims && own.allow_resource_claims,
            registries: self.registries.narrowed(&own.registries),
            storage_classes: self.storage_classes.narrowed(&own.storage_classes),
            allow_default_storage_class: (self.allow_default_storage_class
                || self.storage_classes.is_any())
                && own.allow_default_storage_class,
            volume_types: self.volume_types.narrowed(&own.volume_types),
            csi_drivers: self.csi_drivers.narrowed(&own.csi_drivers),
            max_replicas: lower(&self.max_replicas, &own.max_replicas, |limit| *limit),
            max_cpu: lower(&self.max_cpu, &own.max_cpu, quantity),
            max_memory: lower(&self.max_memory, &own.max_memory, quantity),
            max_lifetime_seconds: lower(
                &self.max_lifetime_seconds,
                &own.max_lifetime_seconds,
                |limit| *limit,
            ),
            allow_tasks: self.allow_tasks && own.allow_tasks,
            allow_templates: self.allow_templates && own.allow_templates,
            // An empty list does not mean "nowhere", so an overlap could allow more.
            template_prefixes: self.template_prefixes.clone(),
            warn: self.warn.narrowed(&own.warn),
        }
    }
}

impl Limits {
    pub fn narrowed(&self, own: &Self) -> Self {
        Self {
            requests_per_second: lower(
                &self.requests_per_second,
                &own.requests_per_second,
                |limit| *limit,
            ),
            burst_seconds: self.burst_seconds.min(own.burst_seconds),
            max_in_flight: lower(&self.max_in_flight, &own.max_in_flight, |limit| *limit),
        }
    }
}

fn lower<T: Clone, K: Ord>(
    parent: &Ceiling<T>,
    own: &Ceiling<T>,
    key: impl Fn(&T) -> K,
) -> Ceiling<T> {
    Ceiling(own.0.iter().chain(&parent.0).min_by_key(|limit| key(limit)).cloned())
}

/// The entries of each list that the other covers.
pub(super) fn overlap<T: Clone + PartialEq>(
    parent: &[T],
    own: &[T],
    covers: impl Fn(&T, &T) -> bool,
) -> Vec<T> {
    let covered = |entry: &T, by: &[T]| by.iter().any(|wide| covers(wide, entry));
    let mut both: Vec<_> = own.iter().filter(|entry| covered(entry, parent)).cloned().collect();
    let wider = parent.iter().filter(|entry| covered(entry, own) && !covered(entry, &both));
    both.extend(wider.cloned().collect::<Vec<_>>());
    both
}
