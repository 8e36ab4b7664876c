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

/// The mutating and the validating configuration for a webhook at `base_url`.
pub fn configurations(base_url: &str, ca_pem: &[u8]) -> [Value; 2] {
    let mut mutating = configuration("MutatingWebhookConfiguration", "mutate", base_url, ca_pem);
    // A later webhook may add a pod template, which then needs its label.
    mutating["webhooks"][0]["reinvocationPolicy"] = json!("IfNeeded");
    [mutating, configuration("ValidatingWebhookConfiguration", "validate", base_url, ca_pem)]
}

/// No namespace is exempt, and none needs to be: only OpenSandbox's kinds are matched, and neither
/// the cluster nor sandgate needs one of those to start.
fn configuration(kind: &str, stage: &str, base_url: &str, ca_pem: &[u8]) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": kind,
        "metadata": { "name": "sandgate" },
        "webhooks": [{
            "name": format!("{stage}.sandgate.io"),
            "admissionReviewVersions": ["v1"],
            "clientConfig": {
                "url": format!("{}/{stage}", base_url.trim_end_matches('/')),
                "caBundle": STANDARD.encode(ca_pem),
            },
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
