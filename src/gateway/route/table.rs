//! Every route that the gateway lets through. Each is served with and without `/v1`.

use Class::{Api, DefaultTenant, Endpoint, Login, Long, Pool, Proxy, Public, SelfService, Whoami};
use sandgate_tenancy::access::Role::{self, Admin, Edit, View};

#[derive(Debug)]
pub struct Route {
    pub method: &'static str,
    pub pattern: &'static str,
    /// Its name in the audit log.
    pub operation: &'static str,
    /// The least role that may use it. Whatever can open a sandbox needs `edit`, and that includes
    /// its events: the controller copies a pod that it cannot create into one, tokens and all.
    pub role: Role,
    pub class: Class,
    pub mount: Mount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Needs no key.
    Public,
    /// Needs none either, and the gateway answers.
    Login,
    /// Needs no tenant, and the gateway answers.
    Whoami,
    /// The gateway notes the caller's choice.
    DefaultTenant,
    /// The gateway writes the tenant's own resources.
    SelfService,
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
    role: Role,
    class: Class,
) -> Route {
    Route { method, pattern, operation, role, class, mount: Mount::Both }
}

impl Route {
    pub fn creates_sandbox(&self) -> bool {
        self.operation == "sandbox.create"
    }

    pub fn renews_sandbox(&self) -> bool {
        self.operation == "sandbox.renew"
    }

    pub fn builds_template(&self) -> bool {
        self.operation == "template.create"
    }

    /// Whether the server answers by calling the sandbox's sidecar.
    pub fn calls_sidecar(&self) -> bool {
        ["vault.", "networkpolicy."].iter().any(|start| self.operation.starts_with(start))
    }

    const fn only(self, mount: Mount) -> Self {
        Self { mount, ..self }
    }
}

#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route("GET",    "/sandboxes/{id}/proxy/{port}",     "proxy.get",        Edit,  Proxy),
    route("POST",   "/sandboxes/{id}/proxy/{port}",     "proxy.post",       Edit,  Proxy),
    route("PUT",    "/sandboxes/{id}/proxy/{port}",     "proxy.put",        Edit,  Proxy),
    route("PATCH",  "/sandboxes/{id}/proxy/{port}",     "proxy.patch",      Edit,  Proxy),
    route("DELETE", "/sandboxes/{id}/proxy/{port}",     "proxy.delete",     Edit,  Proxy),

    route("GET",    "/sandboxes",                       "sandbox.list",     View,  Api),
    route("POST",   "/sandboxes",                       "sandbox.create",   Edit,  Long),
    route("GET",    "/sandboxes/{id}",                  "sandbox.get",      View,  Api),
    route("DELETE", "/sandboxes/{id}",                  "sandbox.delete",   Edit,  Api),
    route("PATCH",  "/sandboxes/{id}/metadata",         "sandbox.metadata", Edit,  Api),
    route("POST",   "/sandboxes/{id}/pause",            "sandbox.pause",    Edit,  Long),
    route("POST",   "/sandboxes/{id}/resume",           "sandbox.resume",   Edit,  Long),
    route("POST",   "/sandboxes/{id}/renew-expiration", "sandbox.renew",    Edit,  Api),
    route("POST",   "/sandboxes/{id}/snapshots",        "sandbox.snapshot", Edit,  Long),
    route("GET",    "/sandboxes/{id}/endpoints/{port}", "sandbox.endpoint", Edit,  Endpoint),

    route("GET",    "/sandboxes/{id}/diagnostics/context", "diagnostics.context", Edit,  Api),
    route("GET",    "/sandboxes/{id}/diagnostics/logs",    "diagnostics.logs",    View,  Api),
    route("GET",    "/sandboxes/{id}/diagnostics/events",  "diagnostics.events",  Edit,  Api),
    // Servers 0.1.14 and 0.2.3 have these two.
    route("GET",    "/sandboxes/{id}/diagnostics/inspect", "diagnostics.inspect", Edit,  Api),
    route("GET",    "/sandboxes/{id}/diagnostics/summary", "diagnostics.summary", Edit,  Api),

    route("GET",    "/sandboxes/{id}/networkpolicy", "networkpolicy.get",     View,  Api),
    route("PUT",    "/sandboxes/{id}/networkpolicy", "networkpolicy.replace", Edit,  Api),
    route("PATCH",  "/sandboxes/{id}/networkpolicy", "networkpolicy.patch",   Edit,  Api),
    route("DELETE", "/sandboxes/{id}/networkpolicy", "networkpolicy.delete",  Edit,  Api),

    route("GET",    "/sandboxes/{id}/credential-vault",                    "vault.get",         Edit,  Api),
    route("POST",   "/sandboxes/{id}/credential-vault",                    "vault.create",      Edit,  Api),
    route("PATCH",  "/sandboxes/{id}/credential-vault",                    "vault.patch",       Edit,  Api),
    route("DELETE", "/sandboxes/{id}/credential-vault",                    "vault.delete",      Edit,  Api),
    route("GET",    "/sandboxes/{id}/credential-vault/credentials",        "vault.credentials", Edit,  Api),
    route("GET",    "/sandboxes/{id}/credential-vault/credentials/{name}", "vault.credential",  Edit,  Api),
    route("GET",    "/sandboxes/{id}/credential-vault/bindings",           "vault.bindings",    Edit,  Api),
    route("GET",    "/sandboxes/{id}/credential-vault/bindings/{name}",    "vault.binding",     Edit,  Api),

    route("GET",    "/snapshots",      "snapshot.list",   View,  Api),
    route("GET",    "/snapshots/{id}", "snapshot.get",    View,  Api),
    route("DELETE", "/snapshots/{id}", "snapshot.delete", Edit,  Api),

    route("GET",    "/templates",      "template.list",   View,  Api),
    route("POST",   "/templates",      "template.create", Admin, Long),
    route("GET",    "/templates/{id}", "template.get",    View,  Api),
    route("DELETE", "/templates/{id}", "template.delete", Admin, Api),

    route("GET",    "/pools",      "pool.list",   View,  Pool),
    route("POST",   "/pools",      "pool.create", Admin, Pool),
    route("GET",    "/pools/{id}", "pool.get",    View,  Pool),
    route("PUT",    "/pools/{id}", "pool.update", Admin, Pool),
    route("DELETE", "/pools/{id}", "pool.delete", Admin, Pool),

    route("GET",    "/projects",      "project.list",   Admin, SelfService),
    route("POST",   "/projects",      "project.create", Admin, SelfService),
    route("DELETE", "/projects/{id}", "project.delete", Admin, SelfService),
    route("GET",    "/members",       "member.list",    Admin, SelfService),
    route("POST",   "/members",       "member.grant",   Admin, SelfService),
    route("DELETE", "/members/{id}",  "member.revoke",  Admin, SelfService),
    route("GET",    "/keys",          "key.list",       Admin, SelfService),
    route("POST",   "/keys",          "key.create",     Admin, SelfService),
    route("DELETE", "/keys/{id}",     "key.delete",     Admin, SelfService),

    route("GET",    "/whoami",                     "whoami",         View,  Whoami),
    route("PUT",    "/default-tenant",             "default.set",    View,  DefaultTenant),
    route("GET",    "/login",                      "login",          View,  Login),
    route("POST",   "/metrics/events",             "metrics.report", Edit,  Api).only(Mount::V1),
    route("GET",    "/health",                     "health",         View,  Public).only(Mount::Bare),
    route("GET",    "/version",                    "version",        View,  Public).only(Mount::Bare),
    route("GET",    "/credential-vault/jwks/{id}", "jwks.get",       View,  Public),
];
