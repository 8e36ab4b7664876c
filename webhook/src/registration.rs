//! The objects that tell an API server to call the webhooks.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::object::{GROUP, Kind};

/// Keeps the one write that ends a deletion, the removal of a finalizer, away from the webhooks, so
/// that clean-up completes while sandgate is down. The rules read only the three fields compared
/// here, so no write that this skips can make an object break one.
const NOT_JUST_FINALIZING: &str = "request.operation != 'UPDATE' \
    || !has(oldObject.metadata.deletionTimestamp) \
    || object.?spec != oldObject.?spec \
    || object.metadata.?labels != oldObject.metadata.?labels \
    || object.metadata.?annotations != oldObject.metadata.?annotations";

pub const CONFIGURATION_NAME: &str = "sandgate";

/// Where the API server finds the webhook.
#[derive(Clone)]
pub enum Address {
    Url(String),
    Service { namespace: String, name: String, port: u16 },
}

/// The mutating and the validating configuration. With no `ca_pem`, the bundle is left to sandgate
/// or cert-manager.
pub fn configurations(address: &Address, ca_pem: Option<&str>) -> [Value; 2] {
    let client = |stage| {
        let mut client = match address {
            Address::Url(base) => {
                json!({ "url": format!("{}/{stage}", base.trim_end_matches('/')) })
            }
            Address::Service { namespace, name, port } => {
                let path = format!("/{stage}");
                json!({ "service": { "namespace": namespace, "name": name, "port": port, "path": path } })
            }
        };
        if let Some(pem) = ca_pem {
            client["caBundle"] = json!(STANDARD.encode(pem));
        }
        client
    };
    let mut mutating = configuration("MutatingWebhookConfiguration", "mutate", client("mutate"));
    // A later webhook may add a pod template, which then needs its label.
    mutating["webhooks"][0]["reinvocationPolicy"] = json!("IfNeeded");
    [mutating, configuration("ValidatingWebhookConfiguration", "validate", client("validate"))]
}

/// No namespace is exempt, and none needs to be: only OpenSandbox's kinds are matched, and neither
/// the cluster nor sandgate needs one of those to start.
fn configuration(kind: &str, stage: &str, client: Value) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": { "name": CONFIGURATION_NAME },
        "webhooks": [{
            "name": format!("{stage}.sandgate.io"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "timeoutSeconds": 10,
            "matchConditions": [{ "name": "not-just-finalizing", "expression": NOT_JUST_FINALIZING }],
            "rules": [{
                "apiGroups": [GROUP],
                // A version that sandgate does not know must reach it, to be refused.
                "apiVersions": ["*"],
                "operations": ["CREATE", "UPDATE"],
                "resources": Kind::ALL.map(Kind::plural),
                "scope": "Namespaced",
            }],
        }],
    })
}
