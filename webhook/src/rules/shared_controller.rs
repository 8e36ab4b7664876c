//! `shared-controller`: nothing is stored that would stop the controller, which all tenants share.
//!
//! One informer decodes every tenant's objects into Go types, and fails for all if one does not fit.
//! So this rule holds in warn mode and in unmanaged namespaces too.
//!
//! Restricts the type of every field of `spec` and `status`, the annotations that list a pool's pods,
//! and the number of replicas.

pub mod types;

use serde_json::Value;

use crate::{
    Rule, Violation,
    go::Undecodable,
    input::RuleInput,
    pod::{MAX_ITEMS_IN_ALL, count_items},
};

/// The controller builds lists as long as `replicas`, in memory, at each reconcile.
const MAX_REPLICAS: i64 = 100_000;

const ALLOCATED: &str = "sandbox.opensandbox.io/alloc-status";
const RELEASE: &str = "sandbox.opensandbox.io/alloc-release";
const RELEASED: &str = "sandbox.opensandbox.io/alloc-released";

/// A field that this write leaves as it is does not count, so that any object can be repaired.
pub fn check(input: &RuleInput) -> Vec<Violation> {
    let written = |pointer: &str| {
        let new = input.object.json.pointer(pointer).filter(|value| !value.is_null())?;
        input.old.is_none_or(|old| old.json.pointer(pointer) != Some(new)).then_some(new)
    };
    let fields = input.object.kind.description().decoded.iter();
    let mut found: Vec<_> = fields
        .filter_map(|(pointer, decodes)| field(pointer, written(pointer)?, *decodes))
        .collect();
    if let Some(pointer) = input.object.kind.description().replicas
        && written(pointer).and_then(Value::as_i64) > Some(MAX_REPLICAS)
        && found.is_empty()
    {
        found.push(violation(dotted(pointer), "is above 100,000, which would exhaust"));
    }
    found.extend([ALLOCATED, RELEASED].into_iter().filter_map(|key| allocation(key, input)));
    found.extend(release(input));
    found
}

fn field(pointer: &str, value: &Value, decodes: types::Decodes) -> Option<Violation> {
    if decodes.allocates && count_items(value) > MAX_ITEMS_IN_ALL {
        let what = "has more than 10,000 list items in all, too many to check for what would stop";
        return Some(violation(dotted(pointer), what));
    }
    let Undecodable { path, what } = (decodes.check)(value).err()?;
    Some(violation(dotted(pointer) + &path, &format!("{what}, which would stop")))
}

fn allocation(key: &str, input: &RuleInput) -> Option<Violation> {
    types::pods_in(written_annotation(key, input)?).is_none().then(|| {
        let what = "is not the controller's list of pods, which would stop";
        violation(format!("metadata.annotations[{key}]"), what)
    })
}

/// The controller starts a goroutine for each entry, all at once.
fn release(input: &RuleInput) -> Option<Violation> {
    let released = types::pods_in(written_annotation(RELEASE, input)?);
    let allocated = input.object.annotation(ALLOCATED).as_str().and_then(types::pods_in);
    let fits = released.is_some_and(|count| count <= allocated.unwrap_or(0));
    (!fits && !input.by_controller()).then(|| {
        let what = "is no list of pods, or has more than the sandbox has, which could exhaust";
        violation(format!("metadata.annotations[{RELEASE}]"), what)
    })
}

fn written_annotation<'a>(key: &str, input: &RuleInput<'a>) -> Option<&'a str> {
    let value = input.object.annotation(key);
    let is_kept = input.old.is_some_and(|old| old.annotation(key) == value);
    value.as_str().filter(|text| !text.is_empty() && !is_kept)
}

fn dotted(pointer: &str) -> String {
    pointer[1..].replace('/', ".")
}

fn violation(field: String, what: &str) -> Violation {
    let message = format!("{what} the OpenSandbox controller for all tenants; change it");
    Violation::new(Rule::SharedController, field, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Mode, Request, testing::*};

    fn warning_only() -> World {
        let mut world = World::with("max_replicas = 'unlimited'");
        world.settings.mode = Mode::Warn;
        world
    }

    fn write(kind: &str, namespace: &str, spec: Value) -> Request {
        of_kind(kind, create(namespace, json!({ "spec": spec })))
    }

    #[test]
    fn what_go_cannot_decode_is_denied_even_in_warn_mode_and_where_unmanaged() {
        let task = |process| json!({ "taskTemplate": { "spec": { "process": process } } });
        let created = |time| json!({ "template": { "metadata": { "creationTimestamp": time } } });
        let expires = |time| json!({ "expireTime": time });
        let scale = |most| json!({ "scaleStrategy": { "maxUnavailable": most } });
        let pool = |name: &str, count: i64| json!({ "capacitySpec": { name: count } });
        for (kind, good, bad, field) in [
            (
                "BatchSandbox",
                task(json!({ "command": ["echo", "hi"] })),
                task(json!({ "command": "echo hi" })),
                "taskTemplate.spec.process.command:",
            ),
            (
                "BatchSandbox",
                task(json!({ "env": [{ "name": "N", "value": "1" }] })),
                task(json!({ "env": [{ "name": "N", "value": 1 }] })),
                "taskTemplate.spec.process.env[0].value:",
            ),
            ("BatchSandbox", task(json!({})), task(json!([])), "taskTemplate.spec.process:"),
            (
                "BatchSandbox",
                expires("2099-01-01T00:00:00Z"),
                expires("2099-01-01t00:00:00z"),
                "expireTime: is not a time",
            ),
            (
                "BatchSandbox",
                json!({ "replicas": 100_000 }),
                json!({ "replicas": 3_000_000_000_i64 }),
                "replicas: has a value",
            ),
            ("BatchSandbox", json!({}), json!({ "replicas": 100_001 }), "replicas: is above"),
            (
                "BatchSandbox",
                json!({ "shardTaskPatches": [7] }),
                json!({ "shardTaskPatches": {} }),
                "shardTaskPatches:",
            ),
            (
                "Pool",
                created("2026-01-01T00:00:00Z"),
                created("2026-01-01 00:00:00Z"),
                "template.metadata.creationTimestamp:",
            ),
            (
                "Pool",
                scale(json!("25%")),
                scale(json!(1_i64 << 31)),
                "scaleStrategy.maxUnavailable:",
            ),
            ("Pool", pool("bufferMin", 1), pool("bufferMin", 1 << 31), "capacitySpec.bufferMin:"),
            ("Pool", pool("poolMax", 100_000), pool("poolMax", 100_001), "capacitySpec.poolMax:"),
            (
                "SandboxSnapshot",
                json!({ "sandboxName": "ns-a.dev" }),
                json!({ "sandboxName": 1 }),
                "sandboxName:",
            ),
        ] {
            let expected = format!("[shared-controller] spec.{field}");
            for namespace in ["ns-a", "legacy"] {
                warning_only().expect(write(kind, namespace, good.clone()), &[]);
                warning_only().expect(write(kind, namespace, bad.clone()), &[&expected]);
            }
        }
    }

    #[test]
    fn a_bad_field_may_stay_but_hides_no_other() {
        let old = json!({ "spec": { "expireTime": "never", "replicas": 1 } });
        let new = |replicas| json!({ "spec": { "expireTime": "never", "replicas": replicas } });
        warning_only().expect(update("ns-a", old.clone(), new(json!(0))), &[]);
        warning_only().expect(update("ns-a", old, new(json!("0"))), &["[shared-controller]"]);
    }

    #[test]
    fn status_and_allocations_must_decode_too() {
        let status = |ready: i64| json!({ "status": { "ready": ready } });
        let allocated = |text| json!({ "metadata": { "annotations": { "sandbox.opensandbox.io/alloc-status": text } } });
        let denied = ["[shared-controller]"];
        for (new, expected) in [
            (status(1), &[][..]),
            (status(1 << 31), &denied),
            (allocated(r#"{"pods":["p"],"poolRef":"warm"}"#), &[]),
            (allocated("x"), &denied),
            (allocated(r#"{"PODS":7}"#), &denied),
            (allocated(r#"{"pods":7,"pods":[]}"#), &denied),
        ] {
            warning_only().expect(update("ns-a", json!({}), new), expected);
        }
    }
}
