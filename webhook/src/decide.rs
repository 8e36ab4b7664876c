//! From a review to a verdict.

use std::sync::Arc;

use json_patch::Patch;
use sandgate_tenancy::{Directory, Namespace, Tenant};
use serde::{Deserialize, Serialize};

use crate::{
    Operation, Request, Rule, Violation,
    object::{Kind, Object},
    rules::{self, Case},
    stamp::stamp,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Mutate,
    Validate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub mode: Mode,
    pub unmanaged_namespaces: Vec<Namespace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Warn,
    Deny,
}

#[derive(Debug)]
pub struct Decision {
    pub verdict: Verdict,
    pub violations: Vec<Violation>,
    /// Empty unless the stage is [`Stage::Mutate`].
    pub patch: Patch,
    /// The owner of the request's namespace.
    pub tenant: Option<Arc<Tenant>>,
}

pub fn decide(
    stage: Stage,
    request: &Request,
    directory: &Directory,
    settings: &Settings,
) -> Decision {
    let tenant = request.namespace.as_deref().and_then(|namespace| directory.owner(namespace));
    let mut decision = Decision {
        verdict: Verdict::Allow,
        violations: Vec::new(),
        patch: Patch::default(),
        tenant: tenant.cloned(),
    };
    if request.operation == Operation::Delete {
        return decision;
    }
    match (understand(request, tenant.map(Arc::as_ref), settings), stage) {
        // Warn mode does not apply: what was not understood was not judged.
        (Err(violation), _) => {
            decision.verdict = Verdict::Deny;
            decision.violations.push(violation);
        }
        (Ok(case), Stage::Mutate) => decision.patch = stamp(&case),
        (Ok(case), Stage::Validate) => {
            decision.violations = rules::new_violations(&case);
            decision.verdict = match settings.mode {
                _ if decision.violations.is_empty() => Verdict::Allow,
                Mode::Enforce => Verdict::Deny,
                Mode::Warn => Verdict::Warn,
            };
        }
    }
    decision
}

fn understand<'a>(
    request: &'a Request,
    tenant: Option<&'a Tenant>,
    settings: &'a Settings,
) -> Result<Case<'a>, Violation> {
    let unclear = |field: &str, what: &str| {
        let fix = "register the webhooks as `sandgate webhook-config` prints them";
        Violation::new(Rule::NotUnderstood, field, format!("{what}; {fix}"))
    };
    let kind = Kind::of(&request.kind)
        .ok_or_else(|| unclear("request.kind", "sandgate cannot judge this kind or version"))?;
    let namespace = request.namespace.as_deref().filter(|namespace| !namespace.is_empty());
    let namespace = namespace.ok_or_else(|| unclear("request.namespace", "is missing"))?;
    let read = |field, json| Object::new(kind, json).ok_or_else(|| unclear(field, "is no object"));
    let object = read("request.object", request.object.as_ref())?;
    let old = match request.operation {
        Operation::Create => None,
        Operation::Update => Some(read("request.oldObject", request.old_object.as_ref())?),
        _ => return Err(unclear("request.operation", "sandgate cannot judge this operation")),
    };
    Ok(Case { object, old, namespace, tenant, settings })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn a_delete_is_allowed_with_no_object_and_no_tenant() {
        let mut request = create("nobody", json!(null));
        request.operation = Operation::Delete;
        for stage in [Stage::Mutate, Stage::Validate] {
            let answer = request.answer(&decide(stage, &request, &directory(), &settings()));
            assert_eq!(answer["response"], json!({ "uid": "u-1", "allowed": true }));
        }
    }

    #[test]
    fn what_is_not_understood_is_denied_even_in_warn_mode() {
        let breaks: [fn(&mut Request); 7] = [
            |request| request.kind.kind = "Pod".into(),
            |request| request.kind.version = "v2".into(),
            |request| request.namespace = None,
            |request| request.object = None,
            |request| request.object = Some(json!([])),
            |request| request.operation = Operation::Update,
            |request| request.operation = Operation::Connect,
        ];
        let settings = Settings { mode: Mode::Warn, ..settings() };
        for (index, damage) in breaks.into_iter().enumerate() {
            let mut request = create("ns-a", sandbox(Some("a"), Some("a")));
            damage(&mut request);
            for stage in [Stage::Mutate, Stage::Validate] {
                let decision = decide(stage, &request, &directory(), &settings);
                assert_eq!(decision.verdict, Verdict::Deny, "{index}");
                assert_eq!(decision.violations[0].rule, Rule::NotUnderstood, "{index}");
            }
        }
    }

    #[test]
    fn a_denial_is_a_403_with_every_violation_and_no_patch() {
        let request = create("ns-a", sandbox(None, Some("b")));
        let answer = request.answer(&decide(Stage::Validate, &request, &directory(), &settings()));
        let response = &answer["response"];
        assert_eq!(
            (&response["allowed"], &response["status"]["code"]),
            (&json!(false), &json!(403))
        );
        assert_eq!(response["status"]["message"].to_string().matches("[tenant-label]").count(), 2);
        assert!(response.get("patch").is_none());
    }
}
