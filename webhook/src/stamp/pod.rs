//! What is stamped into a template's pod spec.

use std::collections::BTreeSet;

use json_patch::{PatchOperation, RemoveOperation};
use k8s_openapi::api::core::v1::{NodeSelectorTerm, Toleration};
use sandgate_tenancy::TenantNamespace;
use serde::Deserialize;
use serde_json::{Value, json};

use super::add;
use crate::{
    Kind, Rule,
    input::RuleInput,
    object::Object,
    placement::{self, NODE_LABEL},
    pod::{self, items},
};

const TERMS: &[&str] = &[
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

/// A rule in warn mode changes nothing inside the pod. Placement is stamped all the same, since it
/// is what keeps the pod off other tenants' nodes.
pub fn stamp(input: &RuleInput, tenant: &TenantNamespace) -> Vec<PatchOperation> {
    let Some(spec) = input.object.template().map(|template| &template["spec"]) else {
        return Vec::new();
    };
    let policy = input.policy;
    let no_token = !policy.allow_service_account_token && input.enforces(Rule::PodSecurity);
    let runtime = !policy.runtime_class.is_empty() && input.enforces(Rule::Scheduling);
    let stamps = [
        edit(input.object, &["automountServiceAccountToken"], |old| {
            (no_token && old.is_null()).then_some(json!(false))
        }),
        edit(input.object, &["runtimeClassName"], |old| {
            (runtime && (old.is_null() || old == "")).then(|| json!(policy.runtime_class))
        }),
        edit(input.object, TERMS, |old| confined(old, input, tenant)),
        edit(input.object, &["tolerations"], |old| tolerations(old, input)),
    ];
    let injected = no_token
        && input.object.kind == Kind::Pod
        && spec["automountServiceAccountToken"].is_null();
    stamps
        .into_iter()
        .flatten()
        .chain(injected.then(|| without_token(spec)).into_iter().flatten())
        .collect()
}

/// The API server has mounted the token in a Pod before any webhook sees it.
fn without_token(spec: &Value) -> Vec<PatchOperation> {
    let containers = ["containers", "initContainers"].into_iter().flat_map(|list| {
        (0..spec[list].as_array().map_or(0, Vec::len))
            .map(move |index| format!("/{list}/{index}/volumeMounts"))
    });
    let remove = |list: String| {
        let is_token = |item: &Value| {
            item["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-"))
        };
        let index = spec.pointer(&list)?.as_array()?.iter().position(is_token)?;
        Some(PatchOperation::Remove(RemoveOperation {
            path: format!("/spec{list}/{index}").parse().ok()?,
        }))
    };
    containers.chain(["/volumes".into()]).filter_map(remove).collect()
}

/// Sets the value at `path` to what `change` makes of it. Where the spec has the wrong shape it
/// does nothing, and validation refuses.
fn edit(
    object: Object,
    path: &[&str],
    change: impl FnOnce(&Value) -> Option<Value>,
) -> Option<PatchOperation> {
    let (mut value, mut depth) = (&object.template()?["spec"], 0);
    for (index, step) in path.iter().enumerate() {
        if index == 0 || !value.is_null() {
            (value, depth) = (value.as_object()?.get(*step).unwrap_or(&Value::Null), index);
        }
    }
    let root = object.template_path();
    Some(add(&[root, &["spec"], path].concat(), root.len() + 1 + depth, change(value)?))
}

/// Terms are alternatives, so each needs the requirement. One that was stamped before the tenant
/// gained or lost its nodes is swapped, or the pod would fit nowhere.
fn confined(old: &Value, input: &RuleInput, tenant: &TenantNamespace) -> Option<Value> {
    let wanted = placement::requirement(input.dedicated_to());
    let terms = Option::<Vec<NodeSelectorTerm>>::deserialize(old).ok()?.unwrap_or_default();
    if terms.is_empty() {
        return Some(json!([{ "matchExpressions": [wanted] }]));
    }
    let outdated = placement::requirement(input.dedicated_to().xor(Some(&tenant.name)));
    let mut new = old.clone();
    for (index, term) in terms.iter().enumerate() {
        let mut expressions = items(&term.match_expressions).to_vec();
        if !placement::is_empty(term) && !expressions.contains(&wanted) {
            expressions.retain(|expression| *expression != outdated);
            expressions.push(wanted.clone());
            new[index]["matchExpressions"] = json!(expressions);
        }
    }
    (new != *old).then_some(new)
}

fn tolerations(old: &Value, input: &RuleInput) -> Option<Value> {
    let present = Option::<Vec<Toleration>>::deserialize(old).ok()?.unwrap_or_default();
    let narrows = input.enforces(Rule::Scheduling) && !input.policy.tolerations.is_any();
    let (every, mut new): (Vec<_>, Vec<_>) = present
        .iter()
        .cloned()
        .partition(|toleration| narrows && pod::text(&toleration.key).is_none());
    // There are three effects, so more than four of these can only repeat each other.
    if !every.is_empty() && every.len() <= 4 {
        let pod = pod::template(input.object)?.ok()?;
        let keys = input.policy.tolerations.exact().chain(placement::extended_resources(&pod.spec));
        for key in keys.collect::<BTreeSet<_>>() {
            new.extend(
                every
                    .iter()
                    .map(|toleration| Toleration { key: Some(key.into()), ..toleration.clone() }),
            );
        }
    } else {
        new = present.clone();
    }
    // Dedicated nodes usually have a taint like their label, to keep the cluster's other pods away.
    let dedicated = input.dedicated_to().map(|tenant| Toleration {
        key: Some(NODE_LABEL.into()),
        value: Some(tenant.to_string()),
        ..Toleration::default()
    });
    new.extend(dedicated.filter(|wanted| !present.contains(wanted)));
    (new != present).then(|| json!(new))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn stamped(policy: &str, spec: Value) -> Value {
        let (world, mut request) = (World::with(policy), create("ns-a", pod(spec)));
        assert_eq!(world.dry_run(&mut request).denials, []);
        assert!(world.dry_run(&mut request).patch.is_empty(), "a second pass patches nothing");
        request.object.unwrap()["spec"]["template"]["spec"].take()
    }

    #[test]
    fn token_and_runtime_class_follow_the_policy() {
        let fields = |policy| {
            let spec = stamped(policy, json!({}));
            json!([spec["automountServiceAccountToken"], spec["runtimeClassName"]])
        };
        assert_eq!(fields(""), json!([false, null]));
        assert_eq!(fields("runtime_class = 'kata'"), json!([false, "kata"]));
        assert_eq!(fields("allow_service_account_token = true"), json!([null, null]));
        assert_eq!(fields("runtime_class = 'kata'\nwarn = ['*']"), json!([null, null]));
    }

    #[test]
    fn every_term_that_matches_anything_is_confined() {
        let zone = json!({ "key": "zone", "operator": "Exists" });
        let node = json!([{ "key": "metadata.name", "operator": "In", "values": ["n"] }]);
        let written = json!([{ "matchExpressions": [zone] }, { "matchFields": node }, {}]);
        let shared = placement::requirement(None);
        let expected = json!([
            { "matchExpressions": [zone, shared] },
            { "matchFields": node, "matchExpressions": [shared] },
            {},
        ]);
        assert_eq!(stamped("", affinity(written))["affinity"], affinity(expected)["affinity"]);
    }

    #[test]
    fn a_toleration_of_every_taint_is_narrowed() {
        let every = json!({ "operator": "Exists", "effect": "NoSchedule" });
        let of = |key| json!({ "key": key, "operator": "Exists", "effect": "NoSchedule" });
        let narrowed = |policy, gpus| {
            let main = json!({ "resources": { "limits": { "nvidia.com/gpu": gpus } } });
            stamped(policy, json!({ "tolerations": [every], "containers": [main] }))["tolerations"]
                .take()
        };
        assert_eq!(narrowed("", 0), json!([]));
        assert_eq!(narrowed("", 1), json!([of("nvidia.com/gpu")]));
        assert_eq!(narrowed("tolerations = ['spot', 'team-*']", 0), json!([of("spot")]));
        assert_eq!(
            narrowed("dedicated_nodes = true", 0),
            json!([{ "key": NODE_LABEL, "value": "a" }])
        );
        assert_eq!(narrowed("tolerations = ['*']", 0), json!([every]));
        assert_eq!(narrowed("warn = ['scheduling']", 0), json!([every]));
    }

    #[test]
    fn placement_follows_a_change_of_policy() {
        let shared = stamped("", json!({}));
        let dedicated = stamped("dedicated_nodes = true", shared.clone());
        let own = json!({ "key": NODE_LABEL, "operator": "In", "values": ["a"] });
        assert_eq!(
            dedicated["affinity"],
            affinity(json!([{ "matchExpressions": [own] }]))["affinity"]
        );
        assert_eq!(dedicated["tolerations"], json!([{ "key": NODE_LABEL, "value": "a" }]));
        assert_eq!(stamped("", dedicated)["affinity"], shared["affinity"]);
    }
}
