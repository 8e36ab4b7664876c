//! A resource's policy, limits and quota.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{NotReady, Quota, Space, resolve::invalid};
use crate::{Settings, policy::Quantity};

pub const SANDBOXES: &str = "count/batchsandboxes.sandbox.opensandbox.io";

/// Zero unless a tenant's quota names them: such a Service is a way around the NetworkPolicy.
pub const OPEN_SERVICES: [&str; 2] = ["services.nodeports", "services.loadbalancers"];

pub fn overridden<T: Settings>(
    base: &Arc<T>,
    own: &Map<String, Value>,
) -> Result<Arc<T>, NotReady> {
    let mut settings = base.clone();
    for (name, value) in own {
        Arc::make_mut(&mut settings)
            .set(name, value)
            .map_err(|form| invalid(format!("{name} is not valid; write {form}")))?;
    }
    Ok(settings)
}

pub fn quota(space: &Space) -> Result<Quota, NotReady> {
    let entry = |(name, value): (&String, &Value)| {
        let amount = Quantity::deserialize(value)
            .map_err(|_| invalid(format!("quota: {name} is not a quantity")))?;
        Ok((if name == "sandboxes" { SANDBOXES } else { name }.to_owned(), amount))
    };
    space.quota.iter().map(entry).collect()
}

/// A project's quota, cut down to its tenant's.
pub fn within(tenants: &Quota, asked: &Quota) -> Quota {
    let lower = |(name, amount): (&String, &Quantity)| {
        let none = OPEN_SERVICES.contains(&&**name).then(|| "0".parse().ok()).flatten();
        let most = tenants
            .get(name)
            .cloned()
            .or(none)
            .filter(|limit| limit.thousandths < amount.thousandths);
        (name.clone(), most.unwrap_or_else(|| amount.clone()))
    };
    asked.iter().map(lower).collect()
}
