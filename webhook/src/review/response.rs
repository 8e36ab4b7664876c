//! The AdmissionReview that goes back to the API server.

use base64::{Engine, engine::general_purpose::STANDARD};
use sandgate_tenancy::TenantName;
use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::{API_VERSION, KIND, Request};
use crate::{Decision, Rule, Verdict, Violation};

/// An object can break one rule thousands of times, and nobody reads that far.
const MAX_SHOWN: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReviewResponse<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    status: Option<Value>,
    warnings: Option<Vec<String>>,
    audit_annotations: Option<Annotations<'a>>,
    patch_type: Option<&'static str>,
    patch: Option<String>,
}

/// The API server puts these in its own audit log, after the webhook's name.
#[skip_serializing_none]
#[derive(Serialize)]
struct Annotations<'a> {
    tenant: Option<&'a TenantName>,
    decision: Option<Verdict>,
    rules: Option<String>,
}

impl Request {
    pub fn response<'a>(&'a self, decision: &'a Decision) -> ReviewResponse<'a> {
        let Decision { denials, warnings, patch, tenant } = decision;
        let status = (!denials.is_empty()).then(|| {
            let message = messages(denials).join("; ");
            // The gateway finds the name here: a server does not tell the id of a refused sandbox.
            let details = json!({ "name": self.object_name() });
            json!({ "code": 403, "reason": "Forbidden", "message": message, "details": details })
        });
        let verdict = Some(decision.verdict()).filter(|verdict| *verdict != Verdict::Allow);
        let rules = || Vec::from_iter(decision.rules().into_iter().map(Rule::id)).join(",");
        let annotations = Annotations {
            tenant: tenant.as_ref().map(|tenant| &tenant.name),
            decision: verdict,
            rules: verdict.map(|_| rules()),
        };
        let patch = (!patch.is_empty()).then(|| STANDARD.encode(patch.to_string()));
        ReviewResponse::of(Response {
            uid: &self.uid,
            allowed: denials.is_empty(),
            status,
            warnings: (!warnings.is_empty()).then(|| messages(warnings)),
            audit_annotations: (tenant.is_some() || verdict.is_some()).then_some(annotations),
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch,
        })
    }
}

impl<'a> ReviewResponse<'a> {
    fn of(response: Response<'a>) -> Self {
        Self { api_version: API_VERSION, kind: KIND, response }
    }

    /// Refuses a write for a reason that is not the object's fault.
    pub fn unavailable(uid: &'a str, message: &str) -> Self {
        let status = json!({ "code": 503, "reason": "ServiceUnavailable", "message": message });
        Self::of(Response { uid, status: Some(status), ..Response::default() })
    }
}

pub fn messages(violations: &[Violation]) -> Vec<String> {
    let more = violations.len().saturating_sub(MAX_SHOWN);
    let shown = violations.iter().take(MAX_SHOWN).map(Violation::to_string);
    shown.chain((more > 0).then(|| format!("and {more} more"))).collect()
}
