//! Whether a caller may use a route, and where the request goes with which key.

use std::sync::Arc;

use http::HeaderValue;
use sandgate_tenancy::{KeyDigest, Tenant};

use super::{
    authenticate::Caller,
    headers,
    refusal::Refusal,
    replica::KeyUse,
    route::{Class, Target},
    server::Server,
    snapshot::Snapshot,
};

pub enum Outcome<'a> {
    Forward(Permit<'a>),
    /// A health check with no server to ask.
    Healthy,
}

/// Leave to send one request to one server. Only [`authorize`] makes one.
pub struct Permit<'a> {
    pub target: Target<'a>,
    pub server: Arc<Server>,
    /// Absent on a public route.
    pub grant: Option<Grant>,
    _sealed: (),
}

pub struct Grant {
    pub tenant: Arc<Tenant>,
    /// The key that the caller presented.
    pub digest: KeyDigest,
    /// The key that selects the tenant's namespace at the server.
    server_key: HeaderValue,
}

pub fn authorize<'a>(
    target: Result<Target<'a>, Refusal>,
    caller: Result<Caller<'_>, Refusal>,
    snapshot: &Snapshot,
) -> Result<Outcome<'a>, Refusal> {
    let (target, caller) = match (target, caller) {
        (Ok(target), caller) if target.route.class == Class::Public => {
            return public(target, caller.ok(), snapshot);
        }
        (Err(malformed @ Refusal::Malformed(_)), _) => return Err(malformed),
        (target, caller) => {
            let caller = caller?;
            (target?, caller)
        }
    };
    let tenant = &caller.credential.tenant;
    if target.route.class == Class::Pool && tenant.own_server.is_none() {
        return Err(Refusal::SharedPools);
    }
    let landing = snapshot.landing(tenant).ok_or(Refusal::NoServer)?;
    let server_key = landing.key.clone().or_else(|| headers::secret(caller.key));
    let grant = Grant {
        tenant: tenant.clone(),
        digest: caller.digest,
        server_key: server_key.ok_or(Refusal::InvalidKey)?,
    };
    let server = landing.server.clone();
    Ok(Outcome::Forward(Permit { target, server, grant: Some(grant), _sealed: () }))
}

/// A valid key picks the tenant's server, but goes no further.
fn public<'a>(
    target: Target<'a>,
    caller: Option<Caller<'_>>,
    snapshot: &Snapshot,
) -> Result<Outcome<'a>, Refusal> {
    let landing = caller.and_then(|caller| snapshot.landing(&caller.credential.tenant));
    match landing.map(|landing| &landing.server).or(snapshot.shared.as_ref()).cloned() {
        Some(server) => Ok(Outcome::Forward(Permit { target, server, grant: None, _sealed: () })),
        None if target.route.operation == "health" => Ok(Outcome::Healthy),
        None => Err(Refusal::NoServer),
    }
}

impl Grant {
    /// The key to send, given where the server was seen to require one. This is the only way to
    /// get at the key, so no tenant's request can skip that check.
    pub fn server_key(&self, class: Class, seen: KeyUse) -> Result<Option<HeaderValue>, Refusal> {
        match seen {
            _ if !seen.is_enough(self.tenant.own_server.is_none()) => Err(Refusal::UnsafeServer),
            // This server's proxy needs no key, and early versions pass one on to the sandbox.
            KeyUse::ApiOnly if class == Class::Proxy => Ok(None),
            _ => Ok(Some(self.server_key.clone())),
        }
    }
}
