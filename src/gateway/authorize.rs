//! Whether a caller may use a route, and where the request goes with which key.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use jiff::Timestamp;
use sandgate_tenancy::{
    Precedence, Seat, Tenant,
    access::{Basis, Principal, Role},
};
use serde_json::{Value, json};

use super::{
    authenticate::presented,
    caller::{Acceptance, Caller},
    headers,
    refusal::Refusal,
    replica::KeyUse,
    route::{Class, Target},
    server::Server,
    snapshot::Snapshot,
};

pub enum Outcome<'a> {
    Forward(Permit<'a>),
    /// The gateway serves the shared server's pools itself.
    Pools(Target<'a>, Grant),
    SelfService(Target<'a>, Grant),
    SetDefault(Acceptance<'a>),
    Answer(Value),
}

/// Leave to act in one namespace. Only [`Grant::new`] makes one.
#[derive(Clone)]
pub struct Grant {
    pub tenant: Arc<Tenant>,
    pub role: Role,
    pub principal: Principal,
    /// When the principal loses this role, as far as was known at the time.
    pub expires: Option<Timestamp>,
    _sealed: (),
}

impl Grant {
    pub fn new(caller: &Caller, seat: &Seat, needs: Role) -> Result<Self, Refusal> {
        if seat.role < needs {
            return Err(Refusal::Role(needs));
        }
        let principal = caller.identity.principal.clone();
        Ok(Self {
            tenant: seat.tenant.clone(),
            role: seat.role,
            principal,
            expires: seat.expires,
            _sealed: (),
        })
    }
}

/// Leave to send one request to one server. Only [`authorize`] makes one, or a [`Delegation`] of one.
pub struct Permit<'a> {
    pub target: Target<'a>,
    pub server: Arc<Server>,
    /// Absent on a public route.
    pub grant: Option<Grant>,
    /// The key that selects the tenant's namespace at the server.
    server_key: Option<HeaderValue>,
}

pub fn authorize<'a>(
    target: Result<Target<'a>, Refusal>,
    caller: Result<&'a Caller, Refusal>,
    seat: Result<&'a Seat, Refusal>,
    headers: &HeaderMap,
    snapshot: &Snapshot,
) -> Result<Outcome<'a>, Refusal> {
    let (target, caller) = match (target, caller) {
        (Ok(target), _) if target.route.class == Class::Public => {
            return public(target, seat.ok(), snapshot);
        }
        (Ok(target), _) if target.route.class == Class::Login => {
            return Ok(Outcome::Answer(issuers(snapshot)));
        }
        (Err(malformed @ Refusal::Malformed(_)), _) => return Err(malformed),
        (target, caller) => {
            let caller = caller?;
            (target?, caller)
        }
    };
    if target.route.class == Class::Whoami {
        return Ok(Outcome::Answer(caller.describe()));
    }
    let seat = seat?;
    if target.route.class == Class::DefaultTenant {
        let is_granted = caller.seats.iter().any(|seat| seat.precedence == Precedence::Granted);
        let acceptance = caller.as_default(seat).filter(|_| !is_granted);
        return acceptance.map(Outcome::SetDefault).ok_or(Refusal::FixedDefault);
    }
    let grant = Grant::new(caller, seat, target.route.role)?;
    if target.route.class == Class::SelfService {
        return Ok(Outcome::SelfService(target, grant));
    }
    if target.route.class == Class::Pool && grant.tenant.own_server.is_none() {
        return Ok(Outcome::Pools(target, grant));
    }
    let landing = snapshot.landing(&grant.tenant).ok_or(Refusal::NoServer)?;
    let server_key = landing.key.clone().or_else(|| own_key(&grant, headers, snapshot));
    let server_key = Some(server_key.ok_or(Refusal::NoServerKey)?);
    Ok(Outcome::Forward(Permit {
        target,
        server: landing.server.clone(),
        grant: Some(grant),
        server_key,
    }))
}

/// With no derived keys, the caller's own goes to the server, if it is one that selects this
/// namespace there. A token never does.
fn own_key(grant: &Grant, headers: &HeaderMap, snapshot: &Snapshot) -> Option<HeaderValue> {
    let Basis::Key(digest) = &grant.principal.basis else { return None };
    let credential = snapshot.directory.credential(digest)?;
    let selects =
        credential.key.known_to_server && credential.tenant.namespace == grant.tenant.namespace;
    headers::secret(presented(headers).ok().flatten().filter(|_| selects)?)
}

/// A valid key picks the tenant's server, but goes no further.
fn public<'a>(
    target: Target<'a>,
    seat: Option<&Seat>,
    snapshot: &Snapshot,
) -> Result<Outcome<'a>, Refusal> {
    let landing = seat.and_then(|seat| snapshot.landing(&seat.tenant));
    match landing.map(|landing| &landing.server).or(snapshot.shared.as_ref()).cloned() {
        Some(server) => {
            Ok(Outcome::Forward(Permit { target, server, grant: None, server_key: None }))
        }
        None if target.route.operation == "health" => {
            Ok(Outcome::Answer(json!({ "status": "healthy" })))
        }
        None => Err(Refusal::NoServer),
    }
}

/// A tenant's own issuer is left out, since it would show that the tenant exists.
fn issuers(snapshot: &Snapshot) -> Value {
    let mut issuers: Vec<_> =
        snapshot.directory.issuers().filter(|it| it.tenant.is_none()).map(|it| &**it).collect();
    issuers.sort_by_key(|issuer| &issuer.name);
    json!({ "issuers": issuers })
}

/// A permit without its route, for the requests that the gateway itself makes for a caller.
#[derive(Clone)]
pub struct Delegation {
    server: Arc<Server>,
    grant: Option<Grant>,
    server_key: Option<HeaderValue>,
}

impl Delegation {
    pub fn permit<'a>(&self, target: Target<'a>) -> Permit<'a> {
        let Self { server, grant, server_key } = self.clone();
        Permit { target, server, grant, server_key }
    }
}

impl Permit<'_> {
    pub fn delegate(&self) -> Delegation {
        let Self { server, grant, server_key, .. } = self;
        Delegation { server: server.clone(), grant: grant.clone(), server_key: server_key.clone() }
    }

    /// The key to send, given where the server was seen to require one. This is the only way to
    /// get at the key, so no tenant's request can skip that check.
    pub fn server_key(&self, seen: KeyUse) -> Result<Option<&HeaderValue>, Refusal> {
        let shared = self.grant.as_ref().is_none_or(|grant| grant.tenant.own_server.is_none());
        match seen {
            _ if !seen.is_enough(shared) => Err(Refusal::UnsafeServer),
            // This server's proxy needs no key, and early versions pass one on to the sandbox.
            KeyUse::ApiOnly if self.target.route.class == Class::Proxy => Ok(None),
            _ => Ok(self.server_key.as_ref()),
        }
    }
}
