//! Every response that the gateway gives in place of a server's.

use http::{
    HeaderValue, Response, StatusCode,
    header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE},
};
use sandgate_tenancy::access::Role;
use sandgate_webhook::Verdict;
use serde_json::json;

use super::route::Api;
use crate::{
    audit::Record,
    metrics::METRICS,
    net::{
        MAX_HEAD_BYTES,
        body::{self, Body, BodyError},
    },
};

/// Every rule that a gateway record can name.
pub const RULES: [&str; 22] = [
    "admission",
    "not-ready",
    "ambiguous",
    "foreign-tenant",
    "role",
    "kubernetes-api",
    "audit",
    "authentication",
    "fair-share",
    "foreign-sandbox",
    "key-check",
    "limit",
    "live-pod",
    "malformed",
    "no-upstream",
    "pod-range",
    "preview",
    "route",
    "sandbox-token",
    "scope",
    "secure-access",
    "shared-pools",
];

/// The messages name no server, and quote nothing from the request but an id or what a rule found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error("No API key was sent. Send it in OPEN-SANDBOX-API-KEY or as a bearer token.")]
    MissingKey,
    #[error("The API key is not valid.")]
    InvalidKey,
    #[error("{0}")]
    InvalidToken(&'static str),
    #[error("The credential cannot be checked at the moment. Try again shortly.")]
    CannotVerify,
    #[error("You are a member of no tenant. /v1/whoami shows the name to give the operator.")]
    NoTenant,
    #[error("That tenant, project or namespace is not yours. /v1/whoami lists those that are.")]
    ForeignTenant,
    #[error("Choose with the header X-Sandgate-Tenant or X-Sandgate-Namespace: {0}.")]
    Ambiguous(String),
    #[error(
        "Your default cannot be set, as when the operator gave you a tenant. Send X-Sandgate-Tenant with each call."
    )]
    FixedDefault,
    #[error("The gateway has not loaded its tenants yet. Try again shortly.")]
    Loading,
    #[error("This needs the role `{0}`.")]
    Role(Role),
    #[error("With the scope `own`, you cannot {0}.")]
    Scope(&'static str),
    /// It exists, and looks as if it did not. With the code and the message of that case.
    #[error("{1}")]
    NotOwn(&'static str, String),
    #[error("A sandbox token opens the ports that it was made for, and nothing else.")]
    Confined,
    #[error("{0} Ask the operator.")]
    NotConfigured(&'static str),
    #[error(
        "Open this preview by its link, with cookies allowed. If the link has expired, ask for a new one."
    )]
    NoPreviewLink,
    #[error("A preview takes no requests from another origin's pages.")]
    CrossOrigin,
    #[error("This name is under the gateway's `preview_domain`, and is not that of a preview.")]
    NoSuchPreview,
    #[error(
        "The gateway serves only BatchSandboxes, Pools and SandboxSnapshots, and for reading pods, \
         their logs, events, resource quotas and your namespaces."
    )]
    NotServed,
    #[error("The body must be JSON or YAML.")]
    MediaType,
    #[error("The Kubernetes API server gave no usable answer. The request may have taken effect.")]
    ClusterFailed,
    #[error("{2}")]
    Cluster(StatusCode, &'static str, String),
    #[error("Only a key from `api_keys` works here, until the operator turns on derived keys.")]
    NoServerKey,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("The gateway has no such route.")]
    UnknownRoute,
    #[error("This route takes only {0}.")]
    WrongMethod(String),
    #[error("Pools need the gateway's access to the Kubernetes API. Ask the operator.")]
    SharedPools,
    #[error("{0}")]
    Denied(String),
    #[error("The request line and headers exceed the limit of {MAX_HEAD_BYTES} bytes.")]
    HeadTooLarge,
    #[error("The request body exceeds the limit of {0} bytes.")]
    BodyTooLarge(usize),
    #[error("The request did not arrive in time.")]
    ClientTooSlow,
    #[error("{} Try again shortly.", .0.parts().1)]
    Limited(Limit),
    #[error("The audit log cannot be written, so only reads and deletions are served.")]
    AuditDown,
    #[error("The request could not be recorded in the audit log. It may have taken effect.")]
    Unrecorded,
    #[error("No OpenSandbox server is configured for this request. Ask the operator.")]
    NoServer,
    #[error("The OpenSandbox server is not known to keep tenants apart. Ask the operator.")]
    UnsafeServer,
    #[error("The OpenSandbox server does not know this tenant yet. Try again shortly.")]
    TenantNotReady,
    #[error("The OpenSandbox server cannot be reached. The request was not sent.")]
    ServerDown,
    #[error("The OpenSandbox server gave no usable answer. The request may have taken effect.")]
    ServerFailed,
    #[error("The OpenSandbox server did not answer in time. The request may have taken effect.")]
    ServerTooSlow,
    #[error("The OpenSandbox server does not answer. The request was not sent.")]
    ServerSilent,
    #[error("This sandbox requires the OpenSandbox-Secure-Access header for access.")]
    SecureAccess,
    #[error("The sandbox's address is outside the gateway's `pod_cidrs`. Ask the operator.")]
    NotAPod,
    #[error("Sandbox '{0}' not found")]
    NoSuchSandbox(String),
    #[error("Pod IP is not yet available. The sandbox is starting, or is paused.")]
    NoAddress,
    #[error("The sandbox has no running pod. Its entrypoint may have exited.")]
    NoLivePod,
    #[error("This sandbox has no pod for the gateway to call. Use its endpoint at the ingress.")]
    NotDirect,
    #[error("The Kubernetes API server cannot be asked at the moment. The request was not sent.")]
    LookupFailed,
    #[error("Nothing answers on this port of the sandbox. The request was not sent.")]
    SandboxDown,
    #[error("The sandbox gave no usable answer. The request may have taken effect.")]
    SandboxFailed,
    #[error("The sandbox did not answer in time. The request may have taken effect.")]
    SandboxTooSlow,
    #[error("The sandbox refused the WebSocket.")]
    NoWebSocket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Rate,
    InFlight,
    ServerShare,
    PodShare,
    Bodies,
    Unauthenticated,
}

impl Limit {
    /// Its name in metrics, and what to tell the caller.
    fn parts(self) -> (&'static str, &'static str) {
        match self {
            Self::Rate => ("rate", "The tenant is over its `requests_per_second`."),
            Self::InFlight => {
                ("in_flight", "The tenant is at its `max_in_flight`, streams included.")
            }
            Self::ServerShare => {
                ("server_share", "The tenant is using its whole share of the server.")
            }
            Self::PodShare => {
                ("pod_share", "The tenant is using its whole share of connections to sandboxes.")
            }
            Self::Bodies => {
                ("bodies", "The tenant has too many requests with large bodies under way.")
            }
            Self::Unauthenticated => {
                ("unauthenticated", "This address sent too many requests with no valid key.")
            }
        }
    }
}

const SANDBOX_NOT_FOUND: &str = "KUBERNETES::SANDBOX_NOT_FOUND";

impl ApiError {
    pub fn anothers_sandbox(id: &str) -> Self {
        Self::NotOwn(SANDBOX_NOT_FOUND, Self::NoSuchSandbox(id.into()).to_string())
    }

    pub fn of_callers_body(error: BodyError, limit: usize) -> Self {
        match error {
            BodyError::TooLarge => Self::BodyTooLarge(limit),
            BodyError::TooSlow => Self::ClientTooSlow,
            BodyError::Broken => Self::Malformed("The request body was cut off or badly framed."),
        }
    }

    /// The request was not sent, and another replica might take it.
    pub fn is_of_one_replica(&self) -> bool {
        matches!(self, Self::ServerDown | Self::ServerSilent | Self::UnsafeServer)
    }

    /// What the server's proxy closes a WebSocket with in this case.
    pub fn close_code(&self) -> Option<u16> {
        match self {
            Self::SecureAccess | Self::NoWebSocket => Some(1008),
            Self::SandboxDown | Self::SandboxFailed | Self::SandboxTooSlow => Some(1011),
            Self::NoSuchSandbox(_)
            | Self::NotOwn(..)
            | Self::NoAddress
            | Self::NoLivePod
            | Self::NotDirect => Some(1011),
            _ => None,
        }
    }

    /// The status, the error code (the server's own where it has one) and the audit log's rule.
    /// Failures behind the gateway have no rule.
    fn parts(&self) -> (StatusCode, &'static str, Option<&'static str>) {
        use StatusCode as S;
        match self {
            Self::MissingKey => (S::UNAUTHORIZED, "MISSING_API_KEY", Some("authentication")),
            Self::InvalidKey | Self::InvalidToken(_) => {
                (S::UNAUTHORIZED, "INVALID_API_KEY", Some("authentication"))
            }
            Self::CannotVerify => {
                (S::SERVICE_UNAVAILABLE, "AUTHENTICATION_UNAVAILABLE", Some("authentication"))
            }
            Self::NoTenant | Self::ForeignTenant => {
                (S::FORBIDDEN, "FORBIDDEN", Some("foreign-tenant"))
            }
            Self::Ambiguous(_) => (S::BAD_REQUEST, "AMBIGUOUS_TENANT", Some("ambiguous")),
            Self::FixedDefault => (S::CONFLICT, "CONFLICT", Some("ambiguous")),
            Self::Loading => (S::SERVICE_UNAVAILABLE, "NOT_READY", Some("not-ready")),
            Self::Role(_) => (S::FORBIDDEN, "FORBIDDEN", Some("role")),
            Self::Confined => (S::FORBIDDEN, "FORBIDDEN", Some("sandbox-token")),
            Self::Scope(_) => (S::FORBIDDEN, "FORBIDDEN", Some("scope")),
            Self::NotOwn(code, _) => (S::NOT_FOUND, code, Some("scope")),
            Self::NotConfigured(_) => (S::NOT_IMPLEMENTED, "NOT_CONFIGURED", Some("route")),
            Self::NoPreviewLink => (S::UNAUTHORIZED, "MISSING_API_KEY", Some("authentication")),
            Self::CrossOrigin => (S::FORBIDDEN, "FORBIDDEN", Some("preview")),
            Self::NoSuchPreview => (S::NOT_FOUND, "UNKNOWN_ROUTE", Some("preview")),
            Self::NotServed => (S::FORBIDDEN, "FORBIDDEN", Some("kubernetes-api")),
            Self::MediaType => {
                (S::UNSUPPORTED_MEDIA_TYPE, "UNSUPPORTED_MEDIA_TYPE", Some("malformed"))
            }
            Self::ClusterFailed => (S::BAD_GATEWAY, "UPSTREAM_FAILED", None),
            Self::Cluster(status, code, _) => (*status, code, None),
            Self::Malformed(_) => (S::BAD_REQUEST, "SANDBOX::INVALID_PARAMETER", Some("malformed")),
            Self::UnknownRoute => (S::NOT_FOUND, "UNKNOWN_ROUTE", Some("route")),
            Self::WrongMethod(_) => (S::METHOD_NOT_ALLOWED, "METHOD_NOT_ALLOWED", Some("route")),
            Self::SharedPools => (S::FORBIDDEN, "POOLS_NOT_ISOLATED", Some("shared-pools")),
            Self::Denied(_) => (S::FORBIDDEN, "POLICY_DENIED", Some("admission")),
            Self::HeadTooLarge => {
                (S::REQUEST_HEADER_FIELDS_TOO_LARGE, "HEADERS_TOO_LARGE", Some("limit"))
            }
            Self::BodyTooLarge(_) => (S::PAYLOAD_TOO_LARGE, "BODY_TOO_LARGE", Some("limit")),
            Self::ClientTooSlow => (S::REQUEST_TIMEOUT, "REQUEST_TIMEOUT", Some("limit")),
            Self::Limited(_) => (S::TOO_MANY_REQUESTS, "TOO_MANY_REQUESTS", Some("fair-share")),
            Self::AuditDown => (S::SERVICE_UNAVAILABLE, "AUDIT_UNAVAILABLE", Some("audit")),
            Self::Unrecorded => (S::INTERNAL_SERVER_ERROR, "AUDIT_FAILED", None),
            Self::NoServer | Self::NoServerKey => {
                (S::SERVICE_UNAVAILABLE, "NO_UPSTREAM", Some("no-upstream"))
            }
            Self::UnsafeServer => (S::SERVICE_UNAVAILABLE, "UPSTREAM_UNSAFE", Some("key-check")),
            Self::TenantNotReady => (S::SERVICE_UNAVAILABLE, "TENANT_NOT_READY", None),
            Self::ServerDown => (S::BAD_GATEWAY, "UPSTREAM_UNREACHABLE", None),
            Self::ServerFailed => (S::BAD_GATEWAY, "UPSTREAM_FAILED", None),
            Self::ServerTooSlow | Self::ServerSilent => {
                (S::GATEWAY_TIMEOUT, "UPSTREAM_TIMEOUT", None)
            }
            Self::SecureAccess => {
                (S::UNAUTHORIZED, "MISSING_OR_INVALID_SECURE_ACCESS", Some("secure-access"))
            }
            Self::NotAPod => (S::BAD_GATEWAY, "ADDRESS_NOT_ALLOWED", Some("pod-range")),
            Self::NoSuchSandbox(_) => (S::NOT_FOUND, SANDBOX_NOT_FOUND, None),
            Self::NoAddress | Self::NotDirect => {
                (S::NOT_FOUND, "KUBERNETES::POD_IP_NOT_AVAILABLE", None)
            }
            Self::NoLivePod => (S::NOT_FOUND, "KUBERNETES::POD_IP_NOT_AVAILABLE", Some("live-pod")),
            Self::LookupFailed => {
                (S::SERVICE_UNAVAILABLE, "CLUSTER_UNAVAILABLE", Some("not-ready"))
            }
            Self::SandboxDown => (S::BAD_GATEWAY, "BACKEND_CONNECTION_FAILED", None),
            Self::SandboxFailed | Self::NoWebSocket => {
                (S::BAD_GATEWAY, "BACKEND_RESPONSE_FAILED", None)
            }
            Self::SandboxTooSlow => (S::GATEWAY_TIMEOUT, "BACKEND_TIMEOUT", None),
        }
    }

    /// Only a rule makes a denial. A request that failed behind the gateway was allowed.
    pub fn note(&self, record: &mut Record) {
        let (status, code, rule) = self.parts();
        record.status = Some(status.as_u16());
        record.code = Some(code);
        if let Self::Limited(limit) = self {
            METRICS.limit_hit(limit.parts().0);
        }
        debug_assert!(rule.is_none_or(|rule| RULES.contains(&rule)));
        record.rules.extend(rule);
        record.decision = if rule.is_some() { Verdict::Deny } else { Verdict::Allow };
    }

    /// In the shape of the API that was called.
    pub fn response(&self, api: Api) -> Response<Body> {
        let ((status, code, _), message) = (self.parts(), self.to_string());
        let error = if api == Api::Kubernetes {
            let reason = status.canonical_reason().unwrap_or_default().replace(' ', "");
            json!({
                "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
                "code": status.as_u16(), "reason": reason, "message": message,
            })
        } else {
            json!({ "code": code, "message": message })
        };
        let mut response = body::json(status, &error);
        let header = match self {
            Self::MissingKey | Self::InvalidKey | Self::InvalidToken(_) | Self::NoPreviewLink => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            Self::WrongMethod(allowed) => allowed.parse().ok().map(|value| (ALLOW, value)),
            Self::Limited(_) => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            // The server reads its tenants file every two seconds.
            Self::TenantNotReady | Self::Loading | Self::LookupFailed => {
                Some((RETRY_AFTER, HeaderValue::from_static("2")))
            }
            Self::UnsafeServer | Self::AuditDown | Self::CannotVerify => {
                Some((RETRY_AFTER, HeaderValue::from_static("5")))
            }
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}
