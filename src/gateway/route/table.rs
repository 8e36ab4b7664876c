//! Every route that the gateway lets through. Each is served with and without `/v1`.

use Class::{Api, Endpoint, Long, Pool, Proxy, Public};

#[derive(Debug)]
pub struct Route {
    pub method: &'static str,
    pub pattern: &'static str,
    /// Its name in the audit log.
    pub operation: &'static str,
    pub class: Class,
    pub mount: Mount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Needs no key.
    Public,
    Api,
    /// The server may wait for a pod or an image before it answers.
    Long,
    /// The answer may hold an address at the server.
    Endpoint,
    /// The server ignores the tenant here.
    Pool,
    /// Anything may follow the pattern, and belongs to the sandbox.
    Proxy,
}

/// Where the server has the route.
#[derive(Clone, Copy, Debug)]
pub enum Mount {
    Both,
    Bare,
    V1,
}

const fn route(
    method: &'static str,
    pattern: &'static str,
    operation: &'static str,
    class: Class,
) -> Route {
    Route { method, pattern, operation, class, mount: Mount::Both }
}

impl Route {
    pub fn creates_sandbox(&self) -> bool {
        self.operation == "sandbox.create"
    }

    const fn only(self, mount: Mount) -> Self {
        Self { mount, ..self }
    }
}

#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route("GET",    "/sandboxes/{id}/proxy/{port}",     "proxy.get",        Proxy),
    route("POST",   "/sandboxes/{id}/proxy/{port}",     "proxy.post",       Proxy),
    route("PUT",    "/sandboxes/{id}/proxy/{port}",     "proxy.put",        Proxy),
    route("PATCH",  "/sandboxes/{id}/proxy/{port}",     "proxy.patch",      Proxy),
    route("DELETE", "/sandboxes/{id}/proxy/{port}",     "proxy.delete",     Proxy),

    route("GET",    "/sandboxes",                       "sandbox.list",     Api),
    route("POST",   "/sandboxes",                       "sandbox.create",   Long),
    route("GET",    "/sandboxes/{id}",                  "sandbox.get",      Api),
    route("DELETE", "/sandboxes/{id}",                  "sandbox.delete",   Api),
    route("PATCH",  "/sandboxes/{id}/metadata",         "sandbox.metadata", Api),
    route("POST",   "/sandboxes/{id}/pause",            "sandbox.pause",    Long),
    route("POST",   "/sandboxes/{id}/resume",           "sandbox.resume",   Long),
    route("POST",   "/sandboxes/{id}/renew-expiration", "sandbox.renew",    Api),
    route("POST",   "/sandboxes/{id}/snapshots",        "sandbox.snapshot", Long),
    route("GET",    "/sandboxes/{id}/endpoints/{port}", "sandbox.endpoint", Endpoint),

    route("GET",    "/sandboxes/{id}/diagnostics/context", "diagnostics.context", Api),
    route("GET",    "/sandboxes/{id}/diagnostics/logs",    "diagnostics.logs",    Api),
    route("GET",    "/sandboxes/{id}/diagnostics/events",  "diagnostics.events",  Api),
    // Servers 0.1.14 and 0.2.3 have these two.
    route("GET",    "/sandboxes/{id}/diagnostics/inspect", "diagnostics.inspect", Api),
    route("GET",    "/sandboxes/{id}/diagnostics/summary", "diagnostics.summary", Api),

    route("GET",    "/sandboxes/{id}/networkpolicy", "networkpolicy.get",     Api),
    route("PUT",    "/sandboxes/{id}/networkpolicy", "networkpolicy.replace", Api),
    route("PATCH",  "/sandboxes/{id}/networkpolicy", "networkpolicy.patch",   Api),
    route("DELETE", "/sandboxes/{id}/networkpolicy", "networkpolicy.delete",  Api),

    route("GET",    "/sandboxes/{id}/credential-vault",                    "vault.get",         Api),
    route("POST",   "/sandboxes/{id}/credential-vault",                    "vault.create",      Api),
    route("PATCH",  "/sandboxes/{id}/credential-vault",                    "vault.patch",       Api),
    route("DELETE", "/sandboxes/{id}/credential-vault",                    "vault.delete",      Api),
    route("GET",    "/sandboxes/{id}/credential-vault/credentials",        "vault.credentials", Api),
    route("GET",    "/sandboxes/{id}/credential-vault/credentials/{name}", "vault.credential",  Api),
    route("GET",    "/sandboxes/{id}/credential-vault/bindings",           "vault.bindings",    Api),
    route("GET",    "/sandboxes/{id}/credential-vault/bindings/{name}",    "vault.binding",     Api),

    route("GET",    "/snapshots",      "snapshot.list",   Api),
    route("GET",    "/snapshots/{id}", "snapshot.get",    Api),
    route("DELETE", "/snapshots/{id}", "snapshot.delete", Api),

    route("GET",    "/templates",      "template.list",   Api),
    route("POST",   "/templates",      "template.create", Long),
    route("GET",    "/templates/{id}", "template.get",    Api),
    route("DELETE", "/templates/{id}", "template.delete", Api),

    route("GET",    "/pools",      "pool.list",   Pool),
    route("POST",   "/pools",      "pool.create", Pool),
    route("GET",    "/pools/{id}", "pool.get",    Pool),
    route("PUT",    "/pools/{id}", "pool.update", Pool),
    route("DELETE", "/pools/{id}", "pool.delete", Pool),

    route("POST",   "/metrics/events",             "metrics.report", Api).only(Mount::V1),
    route("GET",    "/health",                     "health",         Public).only(Mount::Bare),
    route("GET",    "/version",                    "version",        Public).only(Mount::Bare),
    route("GET",    "/credential-vault/jwks/{id}", "jwks.get",       Public),
];
