//! Authorization: the namespace that a request lands in, and whether the caller may do that there.
//!
//! The decisions are pure functions of the caller, the target and one [`GatewayState`].

pub mod caller;
mod permit;
mod revocation;
#[cfg(test)]
mod tests;

use http::{HeaderMap, HeaderValue};
use sandgate_tenancy::{NamespaceAccess, Precedence, access::CredentialSource};
use serde_json::{Value, json};

use self::caller::{Acceptance, Caller};
pub use self::{
    permit::{Delegation, ForwardPermit, Grant},
    revocation::revoked,
};
use super::{
    api::kubernetes::path::KubernetesTarget,
    authn::{presented, sandbox_token::Confinement},
    error::ApiError,
    headers,
    route::{
        Api, IdentityOperation, LifecycleOperation, ManagementOperation, Operation, PoolOperation,
        RouteMatch, Target, TokenOperation,
    },
    state::GatewayState,
};

/// An allowed request, with what its API needs in order to serve it.
pub enum Authorized<'a> {
    Lifecycle(ForwardPermit<'a>),
    Proxy(ForwardPermit<'a>, Grant),
    Kubernetes(&'a KubernetesTarget<'a>, &'a Caller, Grant),
    /// With the name of the pool, project, member or key, if the path has one.
    Pool(PoolOperation, Option<&'a str>, Grant),
    Management(ManagementOperation, Option<&'a str>, Grant),
    /// With the sandbox's id.
    Tokens(TokenOperation, &'a str, Grant),
    SetDefaultTenant(Acceptance<'a>),
    /// The gateway knows the response already.
    Respond(Value),
}

/// The one of the caller's namespaces that the request is for.
pub fn choose_namespace<'a>(
    api: Api,
    caller: &'a Result<Caller, ApiError>,
    target: &Result<Target, ApiError>,
    headers: &HeaderMap,
) -> Result<&'a NamespaceAccess, ApiError> {
    let caller = checked(caller)?;
    match target {
        Ok(Target::Kubernetes(target)) if target.is_for_no_namespace() => {
            caller.default_access().ok_or(ApiError::NoTenant)
        }
        Ok(target) => caller.choose(headers, target.namespace(caller)),
        // The path may name a namespace, so the record must not suggest another.
        Err(error) if api == Api::Kubernetes => Err(error.clone()),
        Err(_) => caller.choose(headers, None),
    }
}

pub fn authorize<'a>(
    api: Api,
    caller: &'a Result<Caller, ApiError>,
    target: &'a Result<Target<'a>, ApiError>,
    access: &Result<&'a NamespaceAccess, ApiError>,
    headers: &HeaderMap,
    state: &GatewayState,
) -> Result<Authorized<'a>, ApiError> {
    let (caller, target) = match target {
        Ok(Target::OpenSandbox(matched)) if matched.route.operation.is_public() => {
            return public(*matched, access.as_ref().ok().copied(), state);
        }
        // A path that tries to climb out of a public route is told so. All else needs a credential
        // first, so that nobody learns which routes exist.
        Err(error @ ApiError::Malformed(_)) if api == Api::OpenSandbox => return Err(error.clone()),
        _ => (checked(caller)?, checked(target)?),
    };
    if caller.identity.confinement.as_ref().is_some_and(|token| !opens(token, target)) {
        return Err(ApiError::Confined);
    }
    let grant = || match Grant::new(caller, access.clone()?, target.role())? {
        Grant { owner: Some(_), .. } if target.is_tenant_wide() => Err(ApiError::Scope(
            "use pools, templates or quotas, or create and change objects under /k8s",
        )),
        grant => Ok(grant),
    };
    let matched = match target {
        Target::Kubernetes(target) => return Ok(Authorized::Kubernetes(target, caller, grant()?)),
        Target::OpenSandbox(matched) => *matched,
    };
    Ok(match matched.route.operation {
        Operation::Identity(IdentityOperation::WhoAmI) => Authorized::Respond(caller.describe()),
        Operation::Identity(IdentityOperation::SetDefaultTenant) => {
            let is_granted = |access: &NamespaceAccess| access.precedence == Precedence::Granted;
            let acceptance = caller.as_default(access.clone()?);
            let acceptance = acceptance.filter(|_| !caller.accesses.iter().any(is_granted));
            Authorized::SetDefaultTenant(acceptance.ok_or(ApiError::FixedDefault)?)
        }
        Operation::Management(operation) => {
            Authorized::Management(operation, matched.name, grant()?)
        }
        Operation::Tokens(operation) => {
            Authorized::Tokens(operation, matched.name.unwrap_or_default(), grant()?)
        }
        Operation::Pool(operation) if access.clone()?.tenant.own_server.is_none() => {
            Authorized::Pool(operation, matched.name, grant()?)
        }
        Operation::Lifecycle(_) | Operation::Pool(_) => {
            Authorized::Lifecycle(permit(matched, grant()?, headers, state)?)
        }
        Operation::Proxy => {
            let grant = grant()?;
            Authorized::Proxy(permit(matched, grant.clone(), headers, state)?, grant)
        }
        // These have returned above.
        Operation::Kubernetes | Operation::Identity(IdentityOperation::ListIssuers) => {
            return Err(ApiError::UnknownRoute);
        }
    })
}

/// An SDK asks for endpoints before it calls a sandbox, and gets a minted token back as it is.
fn opens(token: &Confinement, target: &Target) -> bool {
    let Target::OpenSandbox(matched) = target else { return false };
    let port = matched.sandbox_and_port().filter(|(id, _)| *id == token.sandbox_id);
    port.is_some_and(|(_, port)| match matched.route.operation {
        Operation::Proxy => token.has_port(port),
        operation => operation == LifecycleOperation::GetEndpoint && token.is_minted(),
    })
}

fn checked<T>(step: &Result<T, ApiError>) -> Result<&T, ApiError> {
    step.as_ref().map_err(Clone::clone)
}

/// The server and the key depend on the grant's namespace, and on nothing that the caller sent.
fn permit<'a>(
    target: RouteMatch<'a>,
    grant: Grant,
    headers: &HeaderMap,
    state: &GatewayState,
) -> Result<ForwardPermit<'a>, ApiError> {
    let backend = state.backend(&grant.tenant).ok_or(ApiError::NoServer)?;
    let server_key = backend.key.clone().or_else(|| own_key(&grant, headers, state));
    let server_key = server_key.ok_or(ApiError::NoServerKey)?;
    Ok(ForwardPermit::new(target, backend.server.clone(), Some((grant, server_key))))
}

/// With no derived keys, the caller's own goes to the server, if it is one that selects this
/// namespace there. A token never does.
fn own_key(grant: &Grant, headers: &HeaderMap, state: &GatewayState) -> Option<HeaderValue> {
    let (CredentialSource::Key(digest), None) = (&grant.principal.source, &grant.token) else {
        return None;
    };
    let credential = state.directory.credential(digest)?;
    let selects =
        credential.key.known_to_server && credential.tenant.namespace == grant.tenant.namespace;
    headers::secret(presented(headers).ok().flatten().filter(|_| selects)?)
}

/// A valid key picks the tenant's server, but is not sent there.
fn public<'a>(
    target: RouteMatch<'a>,
    access: Option<&NamespaceAccess>,
    state: &GatewayState,
) -> Result<Authorized<'a>, ApiError> {
    let backend = access.and_then(|access| state.backend(&access.tenant));
    let server = backend.map(|backend| &backend.server).or(state.shared.as_ref());
    match (target.route.operation, server) {
        (Operation::Identity(_), _) => Ok(Authorized::Respond(issuers(state))),
        (_, Some(server)) => {
            Ok(Authorized::Lifecycle(ForwardPermit::new(target, server.clone(), None)))
        }
        (Operation::Lifecycle(LifecycleOperation::Health), None) => {
            Ok(Authorized::Respond(json!({ "status": "healthy" })))
        }
        (_, None) => Err(ApiError::NoServer),
    }
}

/// A tenant's own issuer is left out, since it would show that the tenant exists.
fn issuers(state: &GatewayState) -> Value {
    let shared = state.directory.issuers().filter(|issuer| issuer.tenant.is_none());
    let mut issuers: Vec<_> = shared.map(|issuer| &**issuer).collect();
    issuers.sort_by_key(|issuer| &issuer.name);
    json!({ "issuers": issuers })
}
