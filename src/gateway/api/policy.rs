//! The admission rules, as a caller of the lifecycle API meets them.

use sandgate_tenancy::{Policy, TenantNamespace};
use sandgate_webhook::{
    Census, GROUP, Request as Review, VERSION, Violation, claim_class, dry_run, messages, server_id,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{directory::admission_state::AdmissionState, gateway::error::ApiError};

#[derive(Deserialize)]
pub struct ServerError {
    pub code: String,
    pub message: String,
}

pub const MAX_NODES: usize = 50_000;

/// For a body that is to be parsed, which can take a hundred times its size.
pub fn check_size(body: &[u8]) -> Result<(), ApiError> {
    let Census { maps, lists, commas } = Census::of(body);
    let fits = maps + lists + commas <= MAX_NODES;
    fits.then_some(()).ok_or(ApiError::Malformed("The body has more than 50,000 values."))
}

/// The server reads more than this, such as UTF-16, and must get nothing that was not understood.
pub fn parse<'a, T: Deserialize<'a>>(create: &'a [u8]) -> Result<T, ApiError> {
    check_size(create)?;
    serde_json::from_slice(create.strip_prefix("\u{feff}".as_bytes()).unwrap_or(create))
        .map_err(|_| ApiError::Malformed("The request body is not a JSON object in UTF-8."))
}

/// The server creates a sandbox's volume claims itself, and the BatchSandbox shows only their
/// names. So their classes are judged here.
pub fn claims(request: &Value, policy: &Policy) -> Vec<Violation> {
    let volumes = request["volumes"].as_array().into_iter().flatten().enumerate();
    let found = volumes.filter_map(|(index, volume)| {
        let claim = volume["pvc"].as_object()?;
        // The server takes both spellings, and prefers the first.
        let field = |names: [&str; 2]| names.into_iter().find_map(|name| claim.get(name));
        if field(["createIfNotExists", "create_if_not_exists"]) == Some(&json!(false)) {
            return None;
        }
        let class = field(["storageClass", "storage_class"]).and_then(Value::as_str);
        claim_class(format!("volumes[{index}].pvc.storageClass"), class, policy)
    });
    found.collect()
}

/// Refuses for the violations of rules that are enforced, and returns the others.
pub fn enforce(
    found: Vec<Violation>,
    tenant: &TenantNamespace,
    admission: &AdmissionState,
) -> Result<Vec<Violation>, ApiError> {
    let (denials, warnings): (Vec<_>, _) = found
        .into_iter()
        .partition(|violation| admission.settings.enforces(violation.rule, &tenant.policy));
    if denials.is_empty() { Ok(warnings) } else { Err(denied(&denials)) }
}

impl ServerError {
    /// The API server's `Status`, which the server quotes whole.
    fn quoted_status(&self) -> Option<Value> {
        let (_, reply) = self.message.split_once("HTTP response body: ")?;
        serde_json::Deserializer::from_str(reply).into_iter().next()?.ok()
    }
}

/// The webhook's message, without what the API server and the server have put around it.
pub fn quoted_denial(error: &ServerError) -> Option<ApiError> {
    denial(&error.quoted_status().unwrap_or_else(|| json!({ "message": error.message })))
}

/// The same from the API server's own `Status`.
pub fn denial(status: &Value) -> Option<ApiError> {
    let (_, rules) =
        status["message"].as_str()?.split_once(r#".sandgate.io" denied the request: "#)?;
    Some(if status["code"] == 503 {
        ApiError::AuditDown
    } else {
        ApiError::Denied(rules.to_owned())
    })
}

/// The sandbox that a create made or tried to make, which joins its record to the webhook's.
pub fn sandbox_id(response: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Created {
        id: String,
    }
    if let Ok(Created { id }) = serde_json::from_slice(response) {
        return Some(id);
    }
    let error: ServerError = serde_json::from_slice(response).ok()?;
    let status = error.quoted_status().unwrap_or_default();
    // As in "Sandbox … failed" and "Timeout waiting for sandbox …". Later words may be the caller's.
    let words = error.message.split([' ', ':']).take(5);
    let mut candidates = status["details"]["name"].as_str().into_iter().chain(words);
    candidates.find_map(server_id).map(|id| id.to_string())
}

/// Of a refused pool the server reports only the word "Forbidden", so the rules are asked again.
pub fn refused_pool(
    error: &ServerError,
    body: &[u8],
    tenant: &TenantNamespace,
    admission: &AdmissionState,
) -> Option<ApiError> {
    error.message.strip_suffix(" pool: Forbidden")?;
    check_size(body).ok()?;
    let mut spec: Value = serde_json::from_slice(body).ok()?;
    let capacity = spec.get("capacitySpec").or(spec.get("capacity_spec"))?.clone();
    spec["capacitySpec"] =
        json!({ "poolMax": capacity.get("poolMax").or(capacity.get("pool_max")) });
    let pool = json!({ "apiVersion": format!("{GROUP}/{VERSION}"), "kind": "Pool", "spec": spec });
    let mut review = Review::create(pool, tenant.namespace.as_str(), "");
    let denials = admission.now(|context| dry_run(&mut review, context)).denials;
    (!denials.is_empty()).then(|| denied(&denials))
}

fn denied(violations: &[Violation]) -> ApiError {
    ApiError::Denied(messages(violations).join("; "))
}
