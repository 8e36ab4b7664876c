//! Every route that the gateway lets through. Each is served with and without `/v1`.

use sandgate_tenancy::access::Role::{self, Admin, Edit, View};

use super::{
    IdentityOperation::*,
    LifecycleOperation::*,
    ManagementOperation::*,
    Operation::{self, Identity, Lifecycle, Management, Pool, Proxy, Tokens},
    PoolOperation::*,
    TokenOperation::*,
};

#[derive(Debug)]
pub struct Route {
    pub method: &'static str,
    pub pattern: &'static str,
    pub audit_name: &'static str,
    /// The least role that may use it. Whatever can open a sandbox needs `edit`, and that includes
    /// its events: the controller copies a pod that it cannot create into one, tokens and all.
    pub role: Role,
    pub operation: Operation,
    pub mount: Mount,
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
    audit_name: &'static str,
    role: Role,
    operation: Operation,
) -> Route {
    Route { method, pattern, audit_name, role, operation, mount: Mount::Both }
}

impl Route {
    const fn only(self, mount: Mount) -> Self {
        Self { mount, ..self }
    }
}

#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route("GET",    "/sandboxes/{id}/proxy/{port}",     "proxy.get",        Edit,  Proxy),
    route("HEAD",   "/sandboxes/{id}/proxy/{port}",     "proxy.head",       Edit,  Proxy),
    route("OPTIONS","/sandboxes/{id}/proxy/{port}",     "proxy.options",    Edit,  Proxy),
    route("POST",   "/sandboxes/{id}/proxy/{port}",     "proxy.post",       Edit,  Proxy),
    route("PUT",    "/sandboxes/{id}/proxy/{port}",     "proxy.put",        Edit,  Proxy),
    route("PATCH",  "/sandboxes/{id}/proxy/{port}",     "proxy.patch",      Edit,  Proxy),
    route("DELETE", "/sandboxes/{id}/proxy/{port}",     "proxy.delete",     Edit,  Proxy),

    route("GET",    "/sandboxes",                       "sandbox.list",     View,  Lifecycle(ListSandboxes)),
    route("POST",   "/sandboxes",                       "sandbox.create",   Edit,  Lifecycle(CreateSandbox)),
    route("GET",    "/sandboxes/{id}",                  "sandbox.get",      View,  Lifecycle(GetSandbox)),
    route("DELETE", "/sandboxes/{id}",                  "sandbox.delete",   Edit,  Lifecycle(DeleteSandbox)),
    route("PATCH",  "/sandboxes/{id}/metadata",         "sandbox.metadata", Edit,  Lifecycle(PatchMetadata)),
    route("POST",   "/sandboxes/{id}/pause",            "sandbox.pause",    Edit,  Lifecycle(Pause)),
    route("POST",   "/sandboxes/{id}/resume",           "sandbox.resume",   Edit,  Lifecycle(Resume)),
    route("POST",   "/sandboxes/{id}/renew-expiration", "sandbox.renew",    Edit,  Lifecycle(Renew)),
    route("POST",   "/sandboxes/{id}/snapshots",        "sandbox.snapshot", Edit,  Lifecycle(CreateSnapshot)),
    route("GET",    "/sandboxes/{id}/endpoints/{port}", "sandbox.endpoint", Edit,  Lifecycle(GetEndpoint)),

    route("POST",   "/sandboxes/{id}/tokens",   "token.create",   Edit,  Tokens(CreateToken)),
    route("DELETE", "/sandboxes/{id}/tokens",   "token.revoke",   Edit,  Tokens(RevokeTokens)),
    route("POST",   "/sandboxes/{id}/previews", "preview.create", Edit,  Tokens(CreatePreview)),

    route("GET",    "/sandboxes/{id}/diagnostics/context", "diagnostics.context", Edit,  Lifecycle(GetDiagnostics)),
    route("GET",    "/sandboxes/{id}/diagnostics/logs",    "diagnostics.logs",    View,  Lifecycle(GetDiagnostics)),
    route("GET",    "/sandboxes/{id}/diagnostics/events",  "diagnostics.events",  Edit,  Lifecycle(GetDiagnostics)),
    // Servers 0.1.14 and 0.2.3 have these two.
    route("GET",    "/sandboxes/{id}/diagnostics/inspect", "diagnostics.inspect", Edit,  Lifecycle(GetDiagnostics)),
    route("GET",    "/sandboxes/{id}/diagnostics/summary", "diagnostics.summary", Edit,  Lifecycle(GetDiagnostics)),

    route("GET",    "/sandboxes/{id}/networkpolicy", "networkpolicy.get",     View,  Lifecycle(CallSidecar)),
    route("PUT",    "/sandboxes/{id}/networkpolicy", "networkpolicy.replace", Edit,  Lifecycle(CallSidecar)),
    route("PATCH",  "/sandboxes/{id}/networkpolicy", "networkpolicy.patch",   Edit,  Lifecycle(CallSidecar)),
    route("DELETE", "/sandboxes/{id}/networkpolicy", "networkpolicy.delete",  Edit,  Lifecycle(CallSidecar)),

    route("GET",    "/sandboxes/{id}/credential-vault",                  "vault.get",         Edit, Lifecycle(CallSidecar)),
    route("POST",   "/sandboxes/{id}/credential-vault",                  "vault.create",      Edit, Lifecycle(CallSidecar)),
    route("PATCH",  "/sandboxes/{id}/credential-vault",                  "vault.patch",       Edit, Lifecycle(CallSidecar)),
    route("DELETE", "/sandboxes/{id}/credential-vault",                  "vault.delete",      Edit, Lifecycle(CallSidecar)),
    route("GET",    "/sandboxes/{id}/credential-vault/credentials",      "vault.credentials", Edit, Lifecycle(CallSidecar)),
    route("GET",    "/sandboxes/{id}/credential-vault/credentials/{name}","vault.credential",  Edit, Lifecycle(CallSidecar)),
    route("GET",    "/sandboxes/{id}/credential-vault/bindings",         "vault.bindings",    Edit, Lifecycle(CallSidecar)),
    route("GET",    "/sandboxes/{id}/credential-vault/bindings/{name}",  "vault.binding",     Edit, Lifecycle(CallSidecar)),

    route("GET",    "/snapshots",      "snapshot.list",   View,  Lifecycle(ListSnapshots)),
    route("GET",    "/snapshots/{id}", "snapshot.get",    View,  Lifecycle(GetSnapshot)),
    route("DELETE", "/snapshots/{id}", "snapshot.delete", Edit,  Lifecycle(DeleteSnapshot)),

    route("GET",    "/templates",      "template.list",   View,  Lifecycle(ListTemplates)),
    route("POST",   "/templates",      "template.create", Admin, Lifecycle(CreateTemplate)),
    route("GET",    "/templates/{id}", "template.get",    View,  Lifecycle(GetTemplate)),
    route("DELETE", "/templates/{id}", "template.delete", Admin, Lifecycle(DeleteTemplate)),

    route("GET",    "/pools",      "pool.list",   View,  Pool(List)),
    route("POST",   "/pools",      "pool.create", Admin, Pool(Create)),
    route("GET",    "/pools/{id}", "pool.get",    View,  Pool(Get)),
    route("PUT",    "/pools/{id}", "pool.update", Admin, Pool(Update)),
    route("DELETE", "/pools/{id}", "pool.delete", Admin, Pool(Delete)),

    route("GET",    "/projects",      "project.list",   Admin, Management(ListProjects)),
    route("POST",   "/projects",      "project.create", Admin, Management(CreateProject)),
    route("DELETE", "/projects/{id}", "project.delete", Admin, Management(DeleteProject)),
    route("GET",    "/members",       "member.list",    Admin, Management(ListMembers)),
    route("POST",   "/members",       "member.grant",   Admin, Management(Grant)),
    route("DELETE", "/members/{id}",  "member.revoke",  Admin, Management(Revoke)),
    route("GET",    "/keys",          "key.list",       Admin, Management(ListKeys)),
    route("POST",   "/keys",          "key.create",     Admin, Management(CreateKey)),
    route("DELETE", "/keys/{id}",     "key.delete",     Admin, Management(DeleteKey)),

    route("GET",    "/whoami",                     "whoami",         View,  Identity(WhoAmI)),
    route("PUT",    "/default-tenant",             "default.set",    View,  Identity(SetDefaultTenant)),
    route("GET",    "/login",                      "login",          View,  Identity(ListIssuers)),
    route("POST",   "/metrics/events",             "metrics.report", Edit,  Lifecycle(ReportMetrics)).only(Mount::V1),
    route("GET",    "/health",                     "health",         View,  Lifecycle(Health)).only(Mount::Bare),
    route("GET",    "/version",                    "version",        View,  Lifecycle(Version)).only(Mount::Bare),
    route("GET",    "/credential-vault/jwks/{id}", "jwks.get",       View,  Lifecycle(GetSigningKeys)),
];
