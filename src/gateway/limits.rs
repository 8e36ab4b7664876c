//! Limits: how much of the gateway and of the servers each tenant may use.

mod by_address;
pub mod fair_share;
mod rate;
mod usage;

use std::{num::NonZeroU32, sync::Arc};

use hyper::body::Body as _;
use sandgate_tenancy::{
    Limits, NamespaceAccess,
    access::{Role, Scope},
    policy::Ceiling,
};

pub use self::{
    by_address::RateByAddress,
    usage::{ServerSlots, TrafficClass, Usage, Usages, within_deadline},
};
use super::{
    authz::caller::Caller,
    error::{ApiError, Limit},
    route::{Operation, Target},
    state::GatewayState,
};
use crate::{
    net::{InUse, IncomingRequest, Peer},
    util::counter::{Counter, Permit},
};

/// API bodies are held whole, so those that may be larger than this are rationed too.
pub const LARGE_BODY_BYTES: u64 = 16 << 10;
const MAX_LARGE_BODIES: u32 = 64;

/// All requests that have no tenant count as one tenant's, with these limits.
const WITHOUT_TENANT: Limits = Limits {
    requests_per_second: Ceiling(None),
    burst_seconds: 0,
    max_in_flight: Ceiling(NonZeroU32::new(32)),
};

/// What a request holds until its response has been streamed.
pub struct InFlight {
    /// Whose it counts as.
    pub usage: Arc<Usage>,
    _permits: Vec<Permit>,
    /// Keeps an authenticated caller's connection from being closed to make room.
    _connection: Option<InUse>,
}

#[derive(Default)]
pub struct Limiter {
    large_bodies: Counter,
    without_tenant: Arc<Usage>,
    /// These two are apart, so that a wrong key cannot fail a health check.
    failures: RateByAddress,
    public_routes: RateByAddress,
}

impl Limiter {
    /// Counts a request against its tenant. One that has none counts against the caller's default
    /// tenant, or else against its address.
    pub fn admit(
        &self,
        request: &IncomingRequest,
        peer: &Peer,
        caller: &Result<Caller, ApiError>,
        target: &Result<Target, ApiError>,
        access: &Result<&NamespaceAccess, ApiError>,
        state: &GatewayState,
    ) -> Result<InFlight, ApiError> {
        let (caller, target) = (caller.as_ref().ok(), target.as_ref().ok());
        let access = access.as_ref().ok().copied();
        let tenant = access.or_else(|| caller?.default_access()).map(|access| &access.tenant);
        let mut permits = Vec::new();
        let usage = match tenant.and_then(|tenant| Some((tenant, state.namespace(tenant)?))) {
            Some((tenant, namespace)) => {
                // A project, which may have tighter limits, counts by itself too.
                if let Some(of_project) = &namespace.of_project {
                    permits.push(of_project.admit(&tenant.limits)?);
                }
                permits.push(namespace.usage.admit(&namespace.limits)?);
                &namespace.usage
            }
            None => {
                let is_public = target.is_some_and(|target| target.operation().is_public());
                let rate = if is_public { &self.public_routes } else { &self.failures };
                rate.admit(peer.remote.ip())?;
                permits.push(self.without_tenant.admit(&WITHOUT_TENANT)?);
                &self.without_tenant
            }
        };
        if caller.is_some() && may_hold_large_body(request, target, access) {
            let share =
                fair_share::acquire(&usage.large_bodies, &self.large_bodies, MAX_LARGE_BODIES);
            permits.extend(share.ok_or(ApiError::Limited(Limit::Bodies))?);
        }
        let connection = tenant.map(|tenant| peer.connection.used_by(tenant.name.as_str()));
        Ok(InFlight { usage: usage.clone(), _permits: permits, _connection: connection })
    }
}

/// A sandbox call's body is streamed. A Kubernetes object is held whole if it has to be redacted.
fn may_hold_large_body(
    request: &IncomingRequest,
    target: Option<&Target>,
    access: Option<&NamespaceAccess>,
) -> bool {
    let is_large = request.body().size_hint().upper().is_none_or(|bytes| bytes > LARGE_BODY_BYTES);
    let is_redacted =
        |access: &NamespaceAccess| access.role == Role::View || access.scope == Scope::Own;
    match target {
        Some(Target::Kubernetes(target)) if access.is_some_and(is_redacted) => {
            is_large || target.is_held_whole(request.uri().query())
        }
        Some(target) if target.operation() == Operation::Proxy => false,
        _ => is_large,
    }
}
