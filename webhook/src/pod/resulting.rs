//! Follows the controller from an object to its pods.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    Pod,
    decode::{count_items, decode, unclear},
    patch,
};
use crate::{Violation, fingerprint::drop_zero_values, object::Object};

const OVERRIDES: &str = "sandbox.opensandbox.io/pod-label-overrides";
pub const OVERRIDES_FIELD: &str =
    "metadata.annotations[sandbox.opensandbox.io/pod-label-overrides]";

/// Each patch is judged with a copy of the template. This bounds the size of all copies together.
const MAX_SHARD_BYTES: usize = 16 << 20;

/// A list item costs about as much to judge as this much text.
const ITEM_BYTES: usize = 256;

/// The pod of the template alone.
pub fn template(object: Object) -> Option<Result<Pod, Violation>> {
    let json = object.template()?;
    Some(
        decode(json).map_err(|violation| {
            violation.under(&object.template_path().join(".")).because_of(json)
        }),
    )
}

/// Each shard patch's field, and what becomes of `template` under it.
pub fn shards<'a>(
    object: Object<'a>,
    template: Option<&Pod>,
) -> Result<impl Iterator<Item = (String, Result<Vec<Pod>, Violation>)> + use<'a>, Violation> {
    let written = object.shard_patches();
    let refuse = |what, fix| {
        Err(unclear("spec.shardPatches", what, fix).because_of((object.template(), written)))
    };
    let patches = written.as_array().map_or(&[][..], Vec::as_slice);
    let base = match template {
        _ if !written.is_array() && !written.is_null() => {
            return refuse("is no list", "make it one");
        }
        _ if patches.is_empty() => Value::Null,
        // Pausing gives a pooled sandbox a template, and the patches would then apply to that.
        None => return refuse("has no template to apply to", "remove it"),
        Some(pod) => pod.to_json(),
    };
    let size = |json: &Value| json.to_string().len() + ITEM_BYTES * count_items(json);
    if !patches.is_empty() && patches.len() * size(&base) + size(written) > MAX_SHARD_BYTES {
        return refuse("makes more than 16 MiB of pods", "split the batch");
    }
    Ok(patches.iter().enumerate().map(move |(index, patch)| {
        let pods = patched(&base, patch).map_err(|violation| violation.because_of((&base, patch)));
        (format!("spec.shardPatches[{index}]"), pods)
    }))
}

/// The strategic merge and, where that differs, what today's controller makes of it.
fn patched(base: &Value, patch: &Value) -> Result<Vec<Pod>, Violation> {
    let mut merged = base.clone();
    patch::merge(&mut merged, patch)?;
    if let Some(fields) = merged.as_object_mut() {
        fields.retain(|name, _| name != "apiVersion" && name != "kind");
    }
    let mut pods = vec![decode(&merged)?];
    // The controller reads the result without regard to case, so `HOSTPID` would count.
    if let Some(field) = patch::unknown_field(&merged, &pods[0].to_json()) {
        let fix = "check its spelling and letter case";
        return Err(unclear(&field[1..], "is no field of a pod's metadata or spec", fix));
    }
    // The controller merges into the pod as Go serialises it, where an empty list is no list and so
    // clears nothing that an item inherits.
    let (mut serialised, mut decoded) = (base.clone(), base.clone());
    drop_zero_values(&mut serialised);
    patch::merge(&mut serialised, patch)?;
    patch::decode_over(&mut decoded, &serialised);
    if decoded != merged {
        pods.push(decode(&decoded)?);
    }
    Ok(pods)
}

/// The labels that the controller sets on the pods last of all. `None` removes one.
pub fn label_overrides(object: Object) -> Result<BTreeMap<String, Option<String>>, Violation> {
    let annotation = object.annotation(OVERRIDES);
    let Some(json) = annotation.as_str() else { return Ok(BTreeMap::new()) };
    serde_json::from_str(json).map_err(|_| {
        let fix = r#"write it like {"team": "a"}"#;
        unclear(OVERRIDES_FIELD, "is no JSON map of labels", fix).because_of(annotation)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    const SHARD: &str = "[unclear-pod] spec.shardPatches[0]";

    #[test]
    fn a_template_of_the_wrong_shape_is_denied() {
        let limits = json!({ "name": "main", "resources": { "limits": { "cpu": "lots" } } });
        let (fatal, unclear) = ("shared-controller", "unclear-pod");
        for (spec, rule, field) in [
            (json!({ "hostPID": "true" }), fatal, "spec.hostPID"),
            (json!({ "containers": [{ "name": 1 }] }), fatal, "spec.containers[0].name"),
            (json!({ "containers": [limits] }), fatal, "spec.containers[0].resources.limits.cpu"),
            (
                json!({ "volumes": [{ "name": "v", "newfs": {} }] }),
                unclear,
                "spec.volumes[0].newfs",
            ),
        ] {
            let expected = format!("[{rule}] spec.template.{field}: ");
            World::default().expect(create("ns-a", pod(spec)), &[&expected]);
        }
        let odd = json!({ "HOSTPID": true, "nodeSelector": { "divisor": "x" } });
        World::default().expect(create("ns-a", pod(odd)), &[]);
    }

    #[test]
    fn a_patch_that_is_not_certain_is_denied() {
        let main = json!({ "name": "main" });
        for patch in [
            json!({ "spec": { "HOSTPID": true } }),
            json!({ "spec": { "hostNetwor\u{212a}": true } }),
            json!({ "Spec": { "hostPID": true } }),
            json!({ "spec": { "containers": [{ "name": "main", "SecurityContext": {} }] } }),
            json!({ "spec": { "$patch": "replace" } }),
            json!({ "spec": { "containers": [{ "$patch": "delete", "name": "other" }] } }),
            json!({ "spec": { "$setElementOrder/containers": [] } }),
            json!({ "spec": { "containers": [{ "name": "new", "securityContext": null }] } }),
            json!({ "spec": { "containers": [main, main] } }),
            json!({ "spec": { "containers": [{ "image": "x" }] } }),
            json!({ "metadata": { "ownerReferences": [] } }),
            json!({ "spec": { "hostPID": 1 } }),
            json!([]),
        ] {
            World::default().expect(create("ns-a", sharded(pod(json!({})), patch)), &[SHARD]);
        }
    }

    #[test]
    fn a_patch_is_judged_by_the_pod_that_it_makes() {
        let env = json!([{ "name": "main", "env": [{ "name": "SHARD", "value": "0" }] }]);
        for (patch, expected) in [
            (json!({ "kind": "Pod", "spec": { "containers": env } }), &[][..]),
            (json!({ "spec": { "hostPID": true } }), &["[pod-security] spec.shardPatches[0].spec"]),
            (json!({ "spec": { "automountServiceAccountToken": null } }), &["[pod-security]"]),
            (json!({ "spec": { "affinity": null } }), &["[scheduling]"]),
            (json!({ "metadata": { "labels": null } }), &["[tenant-label] spec.shardPatches[0]"]),
        ] {
            World::default().expect(create("ns-a", sharded(pod(json!({})), patch)), expected);
        }
    }

    #[test]
    fn patches_need_a_template_and_have_a_limit() {
        let pooled = sharded(json!({ "spec": { "poolRef": "warm" } }), json!({}));
        let expected = "[unclear-pod] spec.shardPatches: has no template";
        World::default().expect(create("ns-a", pooled), &[expected]);

        let crowded = pod(json!({ "containers": vec![json!({}); 129] }));
        let expected = "[unclear-pod] spec.template.spec.containers: has more than 128";
        World::default().expect(create("ns-a", crowded), &[expected]);

        let mut many = pod(json!({ "containers": vec![json!({}); 128] }));
        many["spec"]["shardPatches"] = json!(vec![json!({}); 600]);
        World::default().expect(create("ns-a", many), &["[unclear-pod] spec.shardPatches: makes"]);

        let mut large = pod(json!({ "hostname": "x".repeat(1 << 20) }));
        large["spec"]["shardPatches"] = json!(vec![json!({}); 17]);
        let expected = "[unclear-pod] spec.shardPatches: makes more than 16 MiB";
        World::default().expect(create("ns-a", large), &[expected]);
    }
}
