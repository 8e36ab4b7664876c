//! From a review to a verdict.

use std::sync::Arc;

use json_patch::Patch;
use sandgate_tenancy::TenantNamespace;
use serde::{Deserialize, Serialize};

use crate::{
    Context, Kind, Operation, Request, Rule, Violation,
    input::RuleInput,
    object::Object,
    rules::{self, fence},
    stamp::stamp,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Mutate,
    Validate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Warn,
    #[default]
    Deny,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}

#[derive(Debug, Default)]
pub struct Decision {
    pub denials: Vec<Violation>,
    /// Violations of rules that are in warn mode.
    pub warnings: Vec<Violation>,
    /// Empty at [`Stage::Validate`].
    pub patch: Patch,
    /// The owner of the request's namespace.
    pub tenant: Option<Arc<TenantNamespace>>,
}

impl Decision {
    pub fn verdict(&self) -> Verdict {
        match (self.denials.is_empty(), self.warnings.is_empty()) {
            (false, _) => Verdict::Deny,
            (true, false) => Verdict::Warn,
            (true, true) => Verdict::Allow,
        }
    }

    /// Each rule that was broken, once.
    pub fn rules(&self) -> Vec<Rule> {
        let mut rules: Vec<_> = self.denials.iter().chain(&self.warnings).map(|v| v.rule).collect();
        rules.sort();
        rules.dedup();
        rules
    }
}

pub fn decide(stage: Stage, request: &Request, context: Context) -> Decision {
    let tenant = request.namespace.as_deref().and_then(|name| context.directory.owner(name));
    let mut decision = Decision { tenant: tenant.cloned(), ..Decision::default() };
    let policy = tenant.map_or(&context.directory.default_policy, |tenant| &tenant.policy);
    if let Some(guarded) = fence::Guarded::of(&request.kind) {
        match stage {
            Stage::Mutate => decision.patch = fence::stamp(guarded, request, context),
            Stage::Validate => {
                let found = fence::check(guarded, request, policy, context).into_iter();
                (decision.denials, decision.warnings) = found.partition(|violation| {
                    guarded == fence::Guarded::Owner
                        || context.settings.enforces(violation.rule, policy)
                });
            }
        }
        return decision;
    }
    if request.operation == Operation::Delete || fence::is_controllers_pod(request, context) {
        return decision;
    }
    match (understand(request, tenant.map(Arc::as_ref), context), stage) {
        // Warn mode does not apply: what was not understood was not judged.
        (Err(violation), _) => decision.denials.push(violation),
        (Ok(input), Stage::Mutate) => decision.patch = stamp(&input),
        (Ok(input), Stage::Validate) => {
            let found = rules::new_violations(&input).into_iter();
            (decision.denials, decision.warnings) =
                found.partition(|violation| input.enforces(violation.rule));
        }
    }
    decision
}

/// Both stages in turn, as an API server runs them. The request's object ends up stamped.
pub fn dry_run(request: &mut Request, context: Context) -> Decision {
    let patch = decide(Stage::Mutate, request, context).patch;
    if let Some(object) = &mut request.object {
        // A patch that failed would leave the object as it was, and validation would say so.
        let _ = json_patch::patch(object, &patch);
    }
    Decision { patch, ..decide(Stage::Validate, request, context) }
}

fn understand<'a>(
    request: &'a Request,
    tenant: Option<&'a TenantNamespace>,
    context: Context<'a>,
) -> Result<RuleInput<'a>, Violation> {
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
    let policy = tenant.map_or(&context.directory.default_policy, |tenant| &tenant.policy);
    Ok(RuleInput { object, old, namespace, tenant, policy, user: &request.user_info, context })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Mode, testing::*};

    #[test]
    fn a_delete_is_allowed_with_no_object_and_no_tenant() {
        let mut request = create("nobody", json!(null));
        request.operation = Operation::Delete;
        for stage in [Stage::Mutate, Stage::Validate] {
            let response = json!(request.response(&World::default().decide(stage, &request)));
            assert_eq!(response["response"], json!({ "uid": "u-1", "allowed": true }));
        }
    }

    #[test]
    fn what_is_not_understood_is_denied_even_in_warn_mode() {
        let breaks: [fn(&mut Request); 7] = [
            |request| request.kind.kind = "Other".into(),
            |request| request.kind.version = "v2".into(),
            |request| request.namespace = None,
            |request| request.object = None,
            |request| request.object = Some(json!([])),
            |request| request.operation = Operation::Update,
            |request| request.operation = Operation::Connect,
        ];
        let mut world = World::default();
        world.settings.mode = Mode::Warn;
        for (index, damage) in breaks.into_iter().enumerate() {
            let mut request = create("ns-a", sandbox(Some("a"), Some("a")));
            damage(&mut request);
            for stage in [Stage::Mutate, Stage::Validate] {
                let decision = world.decide(stage, &request);
                assert_eq!(decision.denials[0].rule, Rule::NotUnderstood, "{index}");
            }
        }
    }

    #[test]
    fn a_denial_is_a_403_with_every_violation_and_no_patch() {
        let request = create("ns-a", sandbox(None, Some("b")));
        let response = json!(request.response(&World::default().decide(Stage::Validate, &request)));
        let response = &response["response"];
        assert_eq!(
            (&response["allowed"], &response["status"]["code"]),
            (&json!(false), &json!(403))
        );
        assert_eq!(response["status"]["message"].to_string().matches("[tenant-label]").count(), 2);
        assert!(response.get("patch").is_none());
    }

    #[test]
    fn a_rule_in_warn_mode_warns_for_that_tenant_and_the_others_still_deny() {
        let world = World::with("warn = ['pod-security']");
        let verdict = |namespace, spec| {
            let decision = world.dry_run(&mut create(namespace, pod(spec)));
            (decision.verdict(), decision.warnings.len())
        };
        assert_eq!(verdict("ns-b", json!({ "hostPID": true })), (Verdict::Deny, 0));
        let host = json!({ "hostPID": true, "automountServiceAccountToken": false });
        assert_eq!(verdict("ns-a", host), (Verdict::Warn, 1));
        // Automount is left on, and is the warning.
        assert_eq!(verdict("ns-a", json!({ "nodeName": "n" })), (Verdict::Deny, 1));
    }
}
