//! The validating rules. Each is a pure function in a file of its own.

mod caller_tenant;
mod controller_fields;
mod duplicate_id;
pub mod fence;
mod images;
pub mod maker;
mod pod_security;
mod resources;
mod scheduling;
pub mod shared_controller;
pub mod snapshots;
mod storage;
mod tasks;
pub mod templates;
mod tenant_label;
mod unowned_namespace;

use std::{borrow::Cow, collections::HashSet};

use serde_json::Value;

pub use self::{
    caller_tenant::{GATEWAY_USER, SUBJECT_EXTRA, TENANT_EXTRA},
    duplicate_id::{id_in_name, server_id},
    snapshots::images::{may_be_snapshot, snapshot_keys},
    storage::claim_class,
};
use crate::{
    Kind, Rule, Violation,
    input::RuleInput,
    object::Object,
    pod::{self, Pod},
};

/// Rules about a write: who makes it, and what it changes.
const OF_THE_WRITE: [fn(&RuleInput) -> Vec<Violation>; 6] = [
    caller_tenant::check,
    maker::check_write,
    controller_fields::check,
    pod_security::Frozen::check_pool,
    resources::check_growth,
    snapshots::check_write,
];

/// Rules about the object's own fields.
const OF_THE_OBJECT: [fn(&RuleInput) -> Vec<Violation>; 6] = [
    tenant_label::check,
    maker::check,
    unowned_namespace::check,
    duplicate_id::check,
    snapshots::check,
    tasks::check,
];

/// Rules about each pod that would result.
const OF_EACH_POD: [fn(&Pod, &RuleInput) -> Vec<Violation>; 8] = [
    maker::check_pod,
    pod_security::check,
    scheduling::check,
    images::check,
    storage::check,
    resources::check,
    duplicate_id::check_pod,
    snapshots::check_pod,
];

/// Bounds the time and memory that the shards of one object can take.
const MAX_VIOLATIONS: usize = 10_000;

/// The violations that this write adds. Those that the stored object already has do not count, so
/// that renewal and clean-up keep working for objects older than a rule or outliving their tenant.
pub fn new_violations(input: &RuleInput) -> Vec<Violation> {
    let settled = input.old.map(|old| with_controllers_work(old, input));
    let old = settled.as_deref().map(|json| Object { json, ..input.object });
    let pods_change = old.is_none_or(|old| {
        (old.template(), old.shard_patches())
            != (input.object.template(), input.object.shard_patches())
    });

    let mut found = violations(&RuleInput { old, ..*input }, pods_change);
    if let Some(old) = old.filter(|_| !found.is_empty()) {
        let before = violations(&RuleInput { object: old, old: None, ..*input }, pods_change);
        let before: HashSet<_> = before.into_iter().collect();
        found.retain(|violation| !before.contains(violation));
    }
    let fatal = shared_controller::check(input);
    // A value of the wrong type is reported once, by the rule that warn mode cannot lift.
    found.retain(|violation| {
        violation.rule != Rule::UnclearPod
            || fatal.iter().all(|fatal| fatal.field != violation.field)
    });
    found.extend(fatal);
    found.extend(OF_THE_WRITE.iter().flat_map(|check| check(input)));
    found
}

fn violations(input: &RuleInput, with_pods: bool) -> Vec<Violation> {
    let mut found: Vec<_> = OF_THE_OBJECT.iter().flat_map(|check| check(input)).collect();
    if !input.is_unmanaged() {
        found.extend(pod::label_overrides(input.object).err());
        if with_pods {
            found.extend(of_pods(input).unwrap_or_else(|unclear| vec![unclear]));
        }
    }
    found
}

fn of_pods(input: &RuleInput) -> Result<Vec<Violation>, Violation> {
    let template = pod::template(input.object).transpose()?;
    let frozen = pod_security::Frozen::of(input);
    let judge = |pod: &Pod| -> Vec<_> {
        OF_EACH_POD.iter().flat_map(|check| check(pod, input)).chain(frozen.check(pod)).collect()
    };
    let of_template = template.as_ref().map(judge).unwrap_or_default();
    let mut found: Vec<_> = of_template
        .iter()
        .map(|violation| violation.clone().under(&input.object.template_path().join(".")))
        .collect();

    // What a shard merely inherits is reported once, for the template.
    let inherited: HashSet<_> = of_template.into_iter().collect();
    let shards =
        pod::shards(input.object, template.as_ref()).map_err(|unclear| found.push(unclear));
    for (field, pods) in shards.into_iter().flatten() {
        if found.len() > MAX_VIOLATIONS {
            let unjudged =
                pod::unclear("spec.shardPatches", "breaks rules too often", "fix those shown");
            found.insert(
                0,
                unjudged.because_of((input.object.template(), input.object.shard_patches())),
            );
            break;
        }
        let judge = |pod| [judge(pod), tenant_label::check_shard(pod, template.as_ref(), input)];
        let of_shard = match &pods {
            Ok(pods) => pods.iter().flat_map(judge).flatten().collect(),
            Err(unclear) => vec![unclear.clone()],
        };
        let mut seen = HashSet::new();
        let own = of_shard
            .into_iter()
            .filter(|violation| !inherited.contains(violation) && seen.insert(violation.clone()));
        found.extend(own.map(|violation| violation.under(&field)));
    }
    Ok(found)
}

/// The stored object, with those of the controller's changes that are its ordinary work, which then
/// count as already there. Pausing a pooled sandbox copies its running pod into the template.
/// Resuming points the containers at their snapshots, and adds the secret to pull those.
fn with_controllers_work<'a>(old: Object<'a>, input: &RuleInput) -> Cow<'a, Value> {
    let mut json = Cow::Borrowed(old.json);
    let by_controller = old.kind == Kind::BatchSandbox && input.by_controller();
    let Some(new) = input.object.template().filter(|_| by_controller) else { return json };
    let is_pooled = |object: Object| {
        object.json["spec"]["poolRef"].as_str().is_some_and(|pool| !pool.is_empty())
    };
    if is_pooled(old) && (old.template().is_none() || !is_pooled(input.object)) {
        json.to_mut()["spec"]["template"] = new.clone();
    } else if old.template() != Some(new)
        && let Some(Value::Object(spec)) = json.to_mut().pointer_mut("/spec/template/spec")
    {
        spec.insert("imagePullSecrets".into(), new["spec"]["imagePullSecrets"].clone());
        let containers = spec.get_mut("containers").and_then(Value::as_array_mut);
        for (index, container) in containers.into_iter().flatten().enumerate() {
            if let Some(image) = container.get_mut("image") {
                *image = new["spec"]["containers"][index]["image"].clone();
            }
        }
    }
    json
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn an_older_pod_may_be_renewed_or_improved_but_not_put_to_new_use() {
        let world = World::default();
        let privileged = |image: &str, host: bool| {
            let context = json!({ "privileged": true });
            let main = json!({ "name": "main", "image": image, "securityContext": context });
            let token = "automountServiceAccountToken";
            pod(json!({ "hostPID": host, token: false, "containers": [main] }))
        };
        let old = privileged("old", true);
        let mut renewed = old.clone();
        renewed["spec"]["expireTime"] = json!("2999-01-01T00:00:00Z");
        for namespace in ["ns-a", "gone"] {
            let to = |new| update(namespace, old.clone(), new);
            world.expect(to(renewed.clone()), &[]);
            world.expect(to(privileged("old", false)), &[]);
            world.expect(to(privileged("new", true)), &["[pod-security]", "[pod-security]"]);
        }
        let mounting = |mount| {
            let volumes = json!([{ "name": "v", "hostPath": { "path": "/" }, "nfs": {} }]);
            pod(json!({ "containers": [{ "volumeMounts": [mount] }], "volumes": volumes }))
        };
        let (part, all) = (json!({ "name": "v", "subPath": "var" }), json!({ "name": "v" }));
        world.expect(
            update("ns-a", mounting(part), mounting(all)),
            &["[pod-security]", "[storage]"],
        );
    }

    #[test]
    fn the_controller_may_pause_and_resume_and_no_more() {
        let world = World::with("registries = ['docker.io']");
        let pooled = json!({ "spec": { "poolRef": "warm" } });
        let injected = pod(json!({ "priorityClassName": "the-clusters-default" }));
        let pause = update("ns-a", pooled, injected);
        world.expect(by(CONTROLLER, pause.clone()), &[]);
        world.expect(pause, &["[scheduling]"]);

        let main = json!({ "name": "main", "image": "snapshots.example/s:1" });
        let mut spec = json!({ "containers": [main], "imagePullSecrets": [{ "name": "pull" }] });
        let resume = |spec| update("ns-a", pod(json!({})), pod(spec));
        world.expect(by(CONTROLLER, resume(spec.clone())), &[]);
        world.expect(resume(spec.clone()), &["[pod-security]", "[images]"]);
        spec["hostPID"] = json!(true);
        world.expect(by(CONTROLLER, resume(spec)), &["[pod-security] spec.template.spec.hostPID"]);
    }

    #[test]
    fn pods_in_an_unmanaged_namespace_are_left_alone() {
        World::default().expect(create("legacy", pod(json!({ "hostPID": true }))), &[]);
    }
}
