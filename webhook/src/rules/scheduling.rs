//! `scheduling`: a pod runs on the tenant's nodes, in its runtime, and evicts nobody.
//!
//! Restricts `nodeName`, `priorityClassName`, `runtimeClassName`, `nodeSelector` and the required
//! node affinity.

use k8s_openapi::api::core::v1::{NodeSelectorTerm, PodSpec};
use serde_json::json;

use crate::{
    Rule, Violation,
    case::Case,
    placement::{self, NODE_LABEL},
    pod::{Pod, items, text},
    violation::quoted,
};

pub fn check(Pod { spec, .. }: &Pod, case: &Case) -> Vec<Violation> {
    let checks = [node_name, priority_class, runtime_class, node_selector, node_affinity];
    checks.iter().filter_map(|check| check(spec, case)).collect()
}

fn violation(field: &str, message: impl Into<String>) -> Violation {
    Violation::new(Rule::Scheduling, format!("spec.{field}"), message)
}

fn node_name(spec: &PodSpec, _: &Case) -> Option<Violation> {
    let node = text(&spec.node_name)?;
    Some(violation("nodeName", "bypasses the scheduler; use `nodeSelector`").because_of(node))
}

fn priority_class(spec: &PodSpec, case: &Case) -> Option<Violation> {
    let class = text(&spec.priority_class_name)?;
    let what = if class.starts_with("system-") {
        "is reserved for the cluster"
    } else if !case.policy.priority_classes.contains(class) {
        "is not among `priority_classes`"
    } else {
        return None;
    };
    Some(violation("priorityClassName", format!("{} {what}; remove it", quoted(class))))
}

fn runtime_class(spec: &PodSpec, case: &Case) -> Option<Violation> {
    let (class, required) = (text(&spec.runtime_class_name), &*case.policy.runtime_class);
    if required.is_empty() || class == Some(required) {
        return None;
    }
    let class = class.map_or("missing".into(), quoted);
    Some(violation("runtimeClassName", format!("is {class}; set it to {required:?}")))
}

/// The affinity would keep such a pod pending for ever. Its writer deserves to hear why.
fn node_selector(spec: &PodSpec, case: &Case) -> Option<Violation> {
    let owner = spec.node_selector.as_ref()?.get(NODE_LABEL)?;
    let own = case.dedicated_to().is_some_and(|tenant| tenant.as_str() == owner);
    let field = format!("nodeSelector[{NODE_LABEL}]");
    (!own).then(|| {
        violation(&field, "selects nodes that are not this tenant's; remove it").because_of(owner)
    })
}

fn node_affinity(spec: &PodSpec, case: &Case) -> Option<Violation> {
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required =
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let terms = required.map_or(&[][..], |required| &required.node_selector_terms);
    let wanted = placement::requirement(case.dedicated_to());
    let confined = |term: &NodeSelectorTerm| {
        let expressions = items(&term.match_expressions).iter();
        let on_owner: Vec<_> = expressions.filter(|it| it.key == NODE_LABEL).collect();
        placement::is_empty(term) || on_owner == [&wanted]
    };
    (terms.is_empty() || !terms.iter().all(confined)).then(|| {
        let message = format!(
            "does not keep the pod to this tenant's nodes; give each required term {} and no \
             other expression with that key",
            json!(wanted)
        );
        violation("affinity.nodeAffinity", message).because_of((terms, &spec.node_selector))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn each_way_out_is_denied_beside_an_allowed_twin() {
        let own = json!({ "key": NODE_LABEL, "operator": "In", "values": ["a"] });
        let both = json!({ "key": NODE_LABEL, "operator": "In", "values": ["a", "b"] });
        let term = |expression| affinity(json!([{ "matchExpressions": [expression] }]));
        let select = |tenant| json!({ "nodeSelector": { NODE_LABEL: tenant } });
        let priority = |class| json!({ "priorityClassName": class });
        let runtime = |class| json!({ "runtimeClassName": class });
        for (policy, allowed, denied) in [
            ("", json!({ "nodeName": "" }), json!({ "nodeName": "n" })),
            ("priority_classes = ['low']", priority("low"), priority("high")),
            ("priority_classes = ['*']", priority("high"), priority("system-node-critical")),
            ("runtime_class = 'kata'", runtime("kata"), runtime("runc")),
            ("", json!({ "tolerations": [{ "operator": "Exists" }] }), select("b")),
            ("dedicated_nodes = true", select("a"), select("b")),
            ("dedicated_nodes = true", term(own), term(both)),
        ] {
            World::with(policy).expect(create("ns-a", pod(allowed)), &[]);
            World::with(policy).expect(create("ns-a", pod(denied)), &["[scheduling]"]);
        }
    }
}
