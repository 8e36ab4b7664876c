//! Ends streams whose caller has lost its access.

use std::sync::Arc;

use jiff::Timestamp;
use sandgate_tenancy::{
    NamespaceAccess,
    access::{Role, Scope},
};
use tokio::time::timeout;

use super::Grant;
use crate::{gateway::state::GatewayState, util::watched::Watched};

/// Completes once the principal no longer has that role and scope in that namespace, as when its key or
/// membership expires.
/// A login's expiry ends nothing: logins are short-lived by design, and terminals are not.
pub async fn revoked(state: Arc<Watched<GatewayState>>, grant: Grant) {
    let mut changes = state.subscribe();
    let role = grant.role.min(Role::Edit);
    let holds = |access: &NamespaceAccess| {
        (&access.tenant.name, &access.tenant.namespace)
            == (&grant.tenant.name, &grant.tenant.namespace)
            && access.role >= role
            && (grant.owner.is_some() || access.widest_with(role).scope == Scope::Tenant)
    };
    loop {
        let (directory, now) = (state.get().directory.clone(), Timestamp::now());
        let access = directory.accesses(&grant.principal, now).into_iter().find(holds);
        let Some(expires) = access.map(|access| access.widest_with(role).expires) else { return };
        drop(directory);
        match expires {
            Some(end) => {
                drop(timeout(end.duration_since(now).unsigned_abs(), changes.changed()).await)
            }
            // Cannot fail: `state` keeps the sender alive.
            None => drop(changes.changed().await),
        }
    }
}
