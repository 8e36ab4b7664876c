//! `scheduling`: a pod runs on the tenant's nodes, in its runtime, and keeps nobody out.
//!
//! Restricts `nodeName`, `priorityClassName`, `runtimeClassName`, `nodeSelector`, the required node
//! affinity, the namespaces of pod affinity terms, `tolerations`, `schedulerName` and `resourceClaims`.

use k8s_openapi::api::core::v1::{
    NodeSelectorTerm, PodAffinityTerm, PodSpec, WeightedPodAffinityTerm,
};
use serde_json::json;

use crate::{
    Rule, Violation,
    input::RuleInput,
    placement::{self, NODE_LABEL},
    pod::{Pod, items, text},
    violation::quoted,
};

const DAEMON_SET_CONTROLLERS: [&str; 2] =
    ["system:serviceaccount:kube-system:daemon-set-controller", "system:kube-controller-manager"];

pub fn check(Pod { spec, .. }: &Pod, input: &RuleInput) -> Vec<Violation> {
    let checks = [node_name, priority_class, runtime_class, node_selector, node_affinity];
    let mut found: Vec<_> = checks.iter().filter_map(|check| check(spec, input)).collect();
    found.extend(pod_affinity(spec, input));
    found.extend(tolerations(spec, input));
    // A caller cannot set these through a server, so they are from the operator's template.
    if !input.server_vouches() {
        found.extend([scheduler(spec, input), resource_claims(spec, input)].into_iter().flatten());
    }
    found
}

fn violation(field: &str, message: impl Into<String>) -> Violation {
    Violation::new(Rule::Scheduling, format!("spec.{field}"), message)
}

fn node_name(spec: &PodSpec, _: &RuleInput) -> Option<Violation> {
    let node = text(&spec.node_name)?;
    Some(violation("nodeName", "bypasses the scheduler; use `nodeSelector`").because_of(node))
}

fn priority_class(spec: &PodSpec, input: &RuleInput) -> Option<Violation> {
    let class = text(&spec.priority_class_name)?;
    let what = if class.starts_with("system-") {
        "is reserved for the cluster"
    } else if !input.policy.priority_classes.contains(class) {
        "is not among `priority_classes`"
    } else {
        return None;
    };
    Some(violation("priorityClassName", format!("{} {what}; remove it", quoted(class))))
}

fn runtime_class(spec: &PodSpec, input: &RuleInput) -> Option<Violation> {
    let (class, required) = (text(&spec.runtime_class_name), &*input.policy.runtime_class);
    if required.is_empty() || class == Some(required) {
        return None;
    }
    let class = class.map_or("missing".into(), quoted);
    Some(violation("runtimeClassName", format!("is {class}; set it to {required:?}")))
}

/// The affinity would keep such a pod pending for ever. Its writer deserves to hear why.
fn node_selector(spec: &PodSpec, input: &RuleInput) -> Option<Violation> {
    let owner = spec.node_selector.as_ref()?.get(NODE_LABEL)?;
    let own = input.dedicated_to().is_some_and(|tenant| tenant.as_str() == owner);
    let field = format!("nodeSelector[{NODE_LABEL}]");
    (!own).then(|| {
        violation(&field, "selects nodes that are not this tenant's; remove it").because_of(owner)
    })
}

fn node_affinity(spec: &PodSpec, input: &RuleInput) -> Option<Violation> {
    let affinity = spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required = affinity
        .and_then(|affinity| affinity.required_during_scheduling_ignored_during_execution.as_ref());
    let terms = required.map_or(&[][..], |required| &required.node_selector_terms);
    let wanted = placement::requirement(input.dedicated_to());
    let confined = |term: &NodeSelectorTerm| {
        let expressions = items(&term.match_expressions).iter();
        let on_owner: Vec<_> =
            expressions.filter(|expression| expression.key == NODE_LABEL).collect();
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

/// The scheduler keeps other pods away from a pod's anti-affinity, too. And whether a pod is scheduled
/// tells where the pods that it selects are.
fn pod_affinity(spec: &PodSpec, input: &RuleInput) -> Vec<Violation> {
    let Some(affinity) = &spec.affinity else { return Vec::new() };
    let reach = |field: &str,
                 required: &Option<Vec<PodAffinityTerm>>,
                 preferred: &Option<Vec<WeightedPodAffinityTerm>>| {
        let terms = items(required)
            .iter()
            .chain(items(preferred).iter().map(|weighted| &weighted.pod_affinity_term));
        let is_beyond = |term: &&PodAffinityTerm| {
            term.namespace_selector.is_some()
                || items(&term.namespaces).iter().any(|namespace| namespace != input.namespace)
        };
        let beyond: Vec<_> = terms.filter(is_beyond).collect();
        let message =
            "reaches pods in other namespaces; remove `namespaces` and `namespaceSelector`";
        (!beyond.is_empty()).then(|| violation(field, message).because_of(beyond))
    };
    let near = affinity.pod_affinity.as_ref().and_then(|terms| {
        reach(
            "affinity.podAffinity",
            &terms.required_during_scheduling_ignored_during_execution,
            &terms.preferred_during_scheduling_ignored_during_execution,
        )
    });
    let apart = affinity.pod_anti_affinity.as_ref().and_then(|terms| {
        reach(
            "affinity.podAntiAffinity",
            &terms.required_during_scheduling_ignored_during_execution,
            &terms.preferred_during_scheduling_ignored_during_execution,
        )
    });
    near.into_iter().chain(apart).collect()
}

fn tolerations(spec: &PodSpec, input: &RuleInput) -> Vec<Violation> {
    let may_tolerate = placement::may_tolerate(spec, input.policy);
    // Kubernetes lets a DaemonSet's pods tolerate a node's conditions, and nobody can remove that.
    let is_daemons = DAEMON_SET_CONTROLLERS.contains(&&*input.user.username);
    let found = items(&spec.tolerations).iter().filter_map(|toleration| {
        let what = match text(&toleration.key) {
            None if input.policy.tolerations.is_any() => return None,
            None => "tolerates every taint, the control plane's too".to_owned(),
            Some(key) if input.server_vouches() || may_tolerate(key) => return None,
            Some(key) if is_daemons && key.starts_with("node.kubernetes.io/") => return None,
            Some(key) => format!("{} is not among `tolerations`", quoted(key)),
        };
        Some(
            violation("tolerations", format!("{what}; remove it, or ask the operator"))
                .because_of(toleration),
        )
    });
    found.collect()
}

/// Another scheduler need not honour affinities or taints, and may evict to make room.
fn scheduler(spec: &PodSpec, input: &RuleInput) -> Option<Violation> {
    let name = text(&spec.scheduler_name).filter(|name| *name != "default-scheduler")?;
    let message = format!("{} is not among `schedulers`; remove it", quoted(name));
    (!input.policy.schedulers.contains(name)).then(|| violation("schedulerName", message))
}

/// A claimed device can be a network interface, or administrative access to one that others use.
fn resource_claims(spec: &PodSpec, input: &RuleInput) -> Option<Violation> {
    let claims = items(&spec.resource_claims);
    let message = "claims devices without `allow_resource_claims`; remove it";
    (!claims.is_empty() && !input.policy.allow_resource_claims)
        .then(|| violation("resourceClaims", message).because_of(claims))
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
        let tolerate = |key| json!({ "tolerations": [{ "key": key, "operator": "Exists" }] });
        let scheduler = |name| json!({ "schedulerName": name });
        let apart = |mut term: serde_json::Value| {
            term["topologyKey"] = json!("kubernetes.io/hostname");
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": [term] });
            json!({ "affinity": { "podAntiAffinity": required } })
        };
        let near = |namespace| {
            let term = json!({ "weight": 1, "podAffinityTerm": { "namespaces": [namespace] } });
            let preferred = json!({ "preferredDuringSchedulingIgnoredDuringExecution": [term] });
            json!({ "affinity": { "podAffinity": preferred } })
        };
        let gpus = |count| {
            let mut spec = tolerate("nvidia.com/gpu");
            spec["containers"] =
                json!([{ "resources": { "limits": { "nvidia.com/gpu": count } } }]);
            spec
        };
        for (policy, allowed, denied) in [
            ("", apart(json!({})), apart(json!({ "namespaceSelector": {} }))),
            (
                "",
                apart(json!({ "namespaces": ["ns-a"] })),
                apart(json!({ "namespaces": ["ns-b"] })),
            ),
            ("", near("ns-a"), near("ns-b")),
            (
                "",
                tolerate("node.kubernetes.io/not-ready"),
                tolerate("node-role.kubernetes.io/control-plane"),
            ),
            ("tolerations = ['spot']", tolerate("spot"), tolerate("reserved")),
            ("", gpus(1), gpus(0)),
            ("", scheduler("default-scheduler"), scheduler("volcano")),
            ("schedulers = ['volcano']", scheduler("volcano"), scheduler("other")),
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

    #[test]
    fn a_device_claim_needs_the_policy_and_a_patch_cannot_tolerate_everything() {
        let world = World::with("allow_resource_claims = true\ntolerations = ['*']");
        let claim = pod(json!({ "resourceClaims": [{ "name": "gpu", "resourceClaimName": "c" }] }));
        let patch = json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } });
        for object in [claim, sharded(pod(json!({})), patch)] {
            world.expect(create("ns-a", object.clone()), &[]);
            world.expect(create("ns-b", object), &["[scheduling]"]);
        }
    }
}
