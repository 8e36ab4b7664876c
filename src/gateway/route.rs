//! Routing: which operation a request asks for.

mod operation;
pub mod path;
mod table;

use http::{HeaderMap, Method};
use sandgate_tenancy::access::Role;

#[cfg(test)]
pub use self::table::ROUTES;
pub use self::{
    operation::{
        IdentityOperation, LifecycleOperation, ManagementOperation, Operation, PoolOperation,
        TokenOperation,
    },
    path::RouteMatch,
    table::Route,
};
use super::{
    api::kubernetes::path::{self as kubernetes_path, Endpoint, KubernetesTarget},
    authz::caller::Caller,
    error::ApiError,
    headers::asks_for_websocket,
};

/// The two families of paths. Each has its own shape of error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// The server's routes, and the gateway's own in the same style.
    OpenSandbox,
    /// Everything under `/k8s`.
    Kubernetes,
}

impl Api {
    pub fn of(path: &str) -> Self {
        if kubernetes_path::is_ours(path) { Self::Kubernetes } else { Self::OpenSandbox }
    }
}

/// What a request asks for.
#[derive(Debug)]
pub enum Target<'a> {
    OpenSandbox(RouteMatch<'a>),
    Kubernetes(KubernetesTarget<'a>),
}

/// What the audit log must do for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Is recorded in passing.
    Read,
    /// Gets its response once it is recorded, and goes on if it cannot be.
    CleanUp,
    /// Gets its response once it is recorded, and is refused if it cannot be.
    Write,
}

impl<'a> Target<'a> {
    pub fn resolve(method: &Method, path: &'a str) -> Result<Self, ApiError> {
        match Api::of(path) {
            Api::OpenSandbox => path::resolve(method, path).map(Self::OpenSandbox),
            Api::Kubernetes => kubernetes_path::resolve(method, path).map(Self::Kubernetes),
        }
    }

    pub fn operation(&self) -> Operation {
        match self {
            Self::OpenSandbox(matched) => matched.route.operation,
            Self::Kubernetes(_) => Operation::Kubernetes,
        }
    }

    /// The least role that may use it.
    pub fn role(&self) -> Role {
        match self {
            Self::OpenSandbox(matched) => matched.route.role,
            Self::Kubernetes(target) => target.role,
        }
    }

    /// The operation's name in the audit log and the metrics. Nothing is decided by it.
    pub fn audit_name(&self) -> &'static str {
        match self {
            Self::OpenSandbox(matched) => matched.route.audit_name,
            Self::Kubernetes(target) => target.audit_name,
        }
    }

    /// The id or name of the one object that it is about.
    pub fn name(&self) -> Option<&'a str> {
        match self {
            Self::OpenSandbox(matched) => matched.name,
            Self::Kubernetes(KubernetesTarget {
                endpoint: Endpoint::Objects { name, .. }, ..
            }) => *name,
            Self::Kubernetes(_) => None,
        }
    }

    pub fn kubernetes_resource(&self) -> Option<&'static str> {
        match self {
            Self::Kubernetes(KubernetesTarget {
                endpoint: Endpoint::Objects { resource, .. },
                ..
            }) => Some(resource),
            _ => None,
        }
    }

    /// The namespace that the path names, if it names one.
    pub fn namespace(&self, caller: &Caller) -> Option<&str> {
        match self {
            Self::OpenSandbox(_) => None,
            Self::Kubernetes(target) => target.picks(caller),
        }
    }

    /// Whether it acts in one namespace. If not, it is the same in all of the caller's.
    pub fn is_namespaced(&self) -> bool {
        match (self, self.operation()) {
            (Self::Kubernetes(target), _) => !target.is_for_no_namespace(),
            (_, Operation::Identity(_)) => false,
            (_, operation) => !operation.is_public(),
        }
    }

    /// Whether it is closed to the scope `own`. A pod's spec can name anything in the namespace, so
    /// writing one under `/k8s` is.
    pub fn is_tenant_wide(&self) -> bool {
        match self {
            Self::OpenSandbox(matched) => matched.route.operation.is_tenant_wide(),
            Self::Kubernetes(target) => {
                target.effect == Effect::Write
                    || matches!(self.kubernetes_resource(), Some("pools" | "resourcequotas"))
            }
        }
    }

    pub fn effect(&self, headers: &HeaderMap) -> Effect {
        let route = match self {
            Self::OpenSandbox(matched) => matched.route,
            Self::Kubernetes(target) => return target.effect,
        };
        match route.method {
            "GET" if route.operation == Operation::Proxy && asks_for_websocket(headers) => {
                Effect::Write
            }
            "GET" | "HEAD" | "OPTIONS" => Effect::Read,
            _ if route.operation.is_clean_up() => Effect::CleanUp,
            _ => Effect::Write,
        }
    }
}
