//! The proofs that a request was authorized. No API can be called without one.

use std::sync::Arc;

use http::HeaderValue;
use jiff::Timestamp;
use sandgate_tenancy::{
    Maker, NamespaceAccess, TenantNamespace,
    access::{Principal, Role, Scope},
};

use super::caller::Caller;
use crate::gateway::{
    authn::sandbox_token::Confinement,
    error::ApiError,
    route::{Operation, RouteMatch},
    upstream::{replica::KeyUse, server::Server},
};

/// Permission to act in one namespace. Only [`Grant::new`] makes one.
#[derive(Clone)]
pub struct Grant {
    pub tenant: Arc<TenantNamespace>,
    pub role: Role,
    pub principal: Principal,
    /// When the principal loses this role, as far as was known at the time.
    pub expires: Option<Timestamp>,
    /// When the credential that was presented ends. A key's expiry is part of `expires`.
    pub login_expires: Option<Timestamp>,
    /// With the scope `own`, the maker of all that it is for.
    pub owner: Option<Maker>,
    /// The one sandbox that it is for, if it comes from a sandbox token.
    pub token: Option<Arc<Confinement>>,
    _sealed: (),
}

impl Grant {
    pub fn new(caller: &Caller, access: &NamespaceAccess, needs: Role) -> Result<Self, ApiError> {
        let (access, principal) = (access.widest_with(needs), &caller.identity.principal);
        if access.role < needs {
            return Err(ApiError::Role(needs));
        }
        Ok(Self {
            tenant: access.tenant.clone(),
            role: access.role,
            principal: principal.clone(),
            expires: access.expires,
            login_expires: caller.identity.expires,
            owner: (access.scope == Scope::Own).then(|| Maker::of(&principal.subject)),
            token: caller.identity.confinement.clone(),
            _sealed: (),
        })
    }
}

/// Permission to send one request to one server. Only `authorize` makes one, or a [`Delegation`].
pub struct ForwardPermit<'a> {
    pub target: RouteMatch<'a>,
    pub server: Arc<Server>,
    /// Absent on a public route.
    pub grant: Option<Grant>,
    /// The key that selects the tenant's namespace at the server.
    server_key: Option<HeaderValue>,
}

/// A permit without its route, for the requests that the gateway itself makes for a caller.
#[derive(Clone)]
pub struct Delegation {
    server: Arc<Server>,
    grant: Option<Grant>,
    server_key: Option<HeaderValue>,
}

impl Delegation {
    pub fn permit<'a>(&self, target: RouteMatch<'a>) -> ForwardPermit<'a> {
        let Self { server, grant, server_key } = self.clone();
        ForwardPermit { target, server, grant, server_key }
    }
}

impl<'a> ForwardPermit<'a> {
    pub(super) fn new(
        target: RouteMatch<'a>,
        server: Arc<Server>,
        tenant: Option<(Grant, HeaderValue)>,
    ) -> Self {
        let (grant, server_key) = tenant.unzip();
        Self { target, server, grant, server_key }
    }

    pub fn operation(&self) -> Operation {
        self.target.route.operation
    }

    pub fn delegate(&self) -> Delegation {
        let Self { server, grant, server_key, .. } = self;
        Delegation { server: server.clone(), grant: grant.clone(), server_key: server_key.clone() }
    }

    /// The key to send, given where the server was seen to require one. This is the only way to
    /// get at the key, so no tenant's request can skip that check.
    pub fn server_key(&self, seen: KeyUse) -> Result<Option<&HeaderValue>, ApiError> {
        let shared = self.grant.as_ref().is_none_or(|grant| grant.tenant.own_server.is_none());
        match seen {
            _ if !seen.is_enough(shared) => Err(ApiError::UnsafeServer),
            // This server's proxy needs no key, and early versions pass one on to the sandbox.
            KeyUse::ApiOnly if self.operation() == Operation::Proxy => Ok(None),
            _ => Ok(self.server_key.as_ref()),
        }
    }
}
