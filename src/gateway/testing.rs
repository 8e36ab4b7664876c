//! Fixtures for the gateway's unit tests.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName};
use jiff::Timestamp;
use rustls::RootCertStore;
use sandgate_tenancy::{
    Directory, KeyDigest, Source, TenantNamespace,
    access::{CredentialSource, Principal},
    file,
};
use uuid::Uuid;

use super::{
    authn::{Identity, sandbox_token::Confinement},
    authz::caller::Caller,
    limits::Usages,
    preview::PreviewDomain,
    state::GatewayState,
    upstream::{
        client::Pool,
        server::{Servers, Settings},
    },
};
use crate::{audit::Auth, config::ServerCapacity, directory::UpstreamSecret, net::tls};

pub const SHARED_SERVER: &str = "http://shared.test:80";
pub const OWN_SERVER: &str = "http://own.test:80";

/// Tenants `a` and `b` use the shared server, and `c` has its own. Ann is a member of `a`, Bob of
/// `a` and `b`. A key is `admin-` and the tenant's name, and `a` has `view-a` and `edit-a` too.
/// Cy and Dee may edit their own in `a`, and Cy may view all there.
pub fn directory() -> Directory {
    let entry = |name| {
        format!(
            "[[tenants]]\nname = '{name}'\nnamespace = 'ns-{name}'\napi_keys = ['admin-{name}']\n"
        )
    };
    let key = |role| {
        let sha256 = KeyDigest::of(format!("{role}-a").as_bytes()).to_hex();
        format!("[[tenants.keys]]\nname = '{role}'\nsha256 = '{sha256}'\nrole = '{role}'\n")
    };
    let member =
        |user, role| format!("[[tenants.members]]\nuser = 'cert:{user}'\nrole = '{role}'\n");
    let text = [
        entry("a"),
        key("view"),
        key("edit"),
        member("ann", "edit"),
        member("bob", "view"),
        member("cy", "view"),
        member("cy", "edit") + "scope = 'own'\n",
        member("dee", "edit") + "scope = 'own'\n",
        entry("b"),
        member("bob", "admin"),
        entry("c"),
        format!("upstream = {{ url = '{OWN_SERVER}', api_key = 'server-c' }}"),
    ];
    let parsed = file::parse(&Source::new("tenants.toml", &text.concat()), &Default::default());
    parsed.unwrap().directory
}

pub fn tenant_a() -> Arc<TenantNamespace> {
    directory().owner("ns-a").unwrap().clone()
}

/// It must be made inside a runtime. No connection is opened.
pub fn state(secret: Option<&UpstreamSecret>) -> GatewayState {
    let servers = Servers::new(Settings {
        tls: tls::client(RootCertStore::empty()).unwrap().into(),
        pool: Pool::new(0),
        timeout: Duration::ZERO,
        capacity: ServerCapacity { api: 1, proxy: 1, websocket: 1 },
    });
    let shared = servers.get(&SHARED_SERVER.parse().unwrap(), true);
    GatewayState::new(directory().into(), &servers, &Usages::default(), Some(shared), secret)
}

/// Whoever has this key, or else the user with a certificate of this name. With `token:` before the
/// name, it is the holder of their token for [`confinement`].
pub fn caller(name: &str) -> Caller {
    if let Some(maker) = name.strip_prefix("token:") {
        let identity =
            Identity { confinement: Some(confinement().into()), ..caller(maker).identity };
        return Caller::new(identity, &directory(), Timestamp::UNIX_EPOCH);
    }
    let (directory, digest) = (directory(), KeyDigest::of(name.as_bytes()));
    let (subject, source, auth) = match directory.credential(&digest) {
        Some(known) => (known.key.subject.clone(), CredentialSource::Key(digest), Auth::ApiKey),
        None => (format!("cert:{name}"), CredentialSource::Configuration, Auth::Certificate),
    };
    let principal = Principal { subject, groups: Vec::new(), source };
    Caller::new(Identity::new(principal, auth), &directory, Timestamp::UNIX_EPOCH)
}

pub fn headers(fields: &[(&str, &str)]) -> HeaderMap {
    let parse = |&(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    fields.iter().map(parse).collect()
}

/// Port 80 of the sandbox `s`, which is tenant `a`'s.
pub fn confinement() -> Confinement {
    Confinement {
        token_id: Uuid::nil(),
        tenant: "a".into(),
        namespace: "ns-a".into(),
        sandbox_id: "s".into(),
        sandbox_uid: Uuid::max(),
        ports: Some(vec![80]),
        expires: None,
        revocations: None,
    }
}

pub fn preview_domain() -> PreviewDomain {
    PreviewDomain { name: "preview.test".into(), port: None, scheme: "https" }
}
