//! `maker`: the record of who made an object is true, and stays.
//!
//! Restricts the labels `sandgate.io/maker` and `sandgate.io/scope`, on the object and on its pods,
//! and the annotation `sandgate.io/token-revocations`. A server passes on the gateway's labels, so
//! it is believed when it creates. An administrator restores backups.

use json_patch::PatchOperation;
use percent_encoding::percent_decode_str;
use sandgate_tenancy::{MAKER_LABEL, Maker, REVOCATIONS_ANNOTATION, SCOPE_LABEL};
use serde_json::{Value, json};

use super::{GATEWAY_USER, SUBJECT_EXTRA};
use crate::{
    Kind, Rule, Violation,
    input::RuleInput,
    label::{Label, LabelLocation},
    object::Object,
    pod::{self, OVERRIDES_FIELD, Pod},
    stamp::add,
};

const LABELS: [&str; 2] = [MAKER_LABEL, SCOPE_LABEL];
const FIELDS: [(&str, &str); 3] =
    [("labels", MAKER_LABEL), ("labels", SCOPE_LABEL), ("annotations", REVOCATIONS_ANNOTATION)];

fn field<'a>(object: Object<'a>, (map, key): (&str, &str)) -> &'a Value {
    &object.json["metadata"][map][key]
}

/// What a field must hold if it is set: the stored value, or the writer as a new object's maker.
fn true_value(input: &RuleInput, (map, key): (&str, &str)) -> Value {
    let user = input.user;
    let subject = user.extra.get(SUBJECT_EXTRA).filter(|_| user.username == GATEWAY_USER);
    match (input.old, subject.and_then(|values| values.first())) {
        (Some(old), _) => field(old, (map, key)).clone(),
        _ if key != MAKER_LABEL => Value::Null,
        (_, Some(escaped)) => {
            json!(Maker::of(&percent_decode_str(escaped).decode_utf8_lossy()).as_str())
        }
        (_, None) => json!(Maker::of(&user.username).as_str()),
    }
}

/// Fills in the maker, and what a replacement of the whole object has left out. It comes after the
/// tenant label, so the object has a map of labels by then.
pub fn stamp(input: &RuleInput) -> Vec<PatchOperation> {
    let is_exempt = match input.old {
        None => {
            input.by_server()
                || !matches!(input.object.kind, Kind::BatchSandbox | Kind::SandboxSnapshot)
        }
        Some(_) => input.by_administrator(),
    };
    let metadata = &input.object.json["metadata"];
    let is_new_map = input.old.is_none()
        && matches!(LabelLocation::Object.read(input.object.json), Label::Missing { .. });
    let has_labels = metadata["labels"].is_object() || is_new_map;
    if is_exempt || input.by_controller() || !has_labels {
        return Vec::new();
    }
    let fill = |(map, key)| {
        let value = true_value(input, (map, key));
        let depth = if map == "labels" || metadata[map].is_object() { 2 } else { 1 };
        let is_missing = field(input.object, (map, key)).is_null() && !value.is_null();
        is_missing.then(|| add(&["metadata", map, key], depth, value))
    };
    FIELDS.into_iter().filter_map(fill).collect()
}

pub fn check_write(input: &RuleInput) -> Vec<Violation> {
    let is_new = input.old.is_none();
    let is_believed =
        input.by_administrator() || input.by_controller() || (is_new && input.by_server());
    if is_believed || input.is_unmanaged() {
        return Vec::new();
    }
    let is_false = |name: &(&str, &str)| {
        let value = field(input.object, *name);
        *value != true_value(input, *name) && !(is_new && value.is_null())
    };
    let changed = FIELDS.into_iter().filter(is_false);
    changed.map(|(map, key)| violation(format!("metadata.{map}[{key}]"))).collect()
}

pub fn check(input: &RuleInput) -> Vec<Violation> {
    let overrides = pod::label_overrides(input.object).unwrap_or_default();
    let relabelled = LABELS.into_iter().filter_map(|key| {
        Some(violation(OVERRIDES_FIELD.into()).because_of((key, overrides.get(key)?)))
    });
    let pool = input.object.json["spec"]["poolRef"].as_str().filter(|pool| !pool.is_empty());
    let pooled = pool.filter(|_| has_own_scope(input)).map(|_| {
        let message =
            "would give a sandbox of the scope own a pod that others can reach; remove it";
        Violation::new(Rule::Maker, "spec.poolRef", message)
    });
    relabelled.chain(pooled).collect()
}

/// A pod says what its sandbox says. It may say nothing, unless the network is to close it off.
pub fn check_pod(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let differs = |key: &&str| {
        pod.label(key) != field(input.object, ("labels", key)).as_str()
            && (pod.label(key).is_some() || has_own_scope(input))
    };
    let found = |key| violation(format!("metadata.labels[{key}]")).because_of(pod.label(key));
    LABELS.into_iter().filter(differs).map(found).collect()
}

fn has_own_scope(input: &RuleInput) -> bool {
    !field(input.object, ("labels", SCOPE_LABEL)).is_null()
}

fn violation(field: String) -> Violation {
    Violation::new(Rule::Maker, field, "has a value that only sandgate may set; leave it as it was")
}

#[cfg(test)]
mod tests {
    use super::{super::TENANT_EXTRA, *};
    use crate::testing::*;

    const OBJECT: &str = "[maker] metadata.labels";
    const POD: &str = "[maker] spec.template.metadata.labels";

    /// As the server writes a sandbox for Ann, who has the scope `own`.
    fn anns() -> Value {
        let mut object = sandbox(Some("a"), Some("a"));
        let metadata = json!({ "labels": { MAKER_LABEL: "ann", SCOPE_LABEL: "own" } });
        let patch =
            json!({ "metadata": metadata, "spec": { "template": { "metadata": metadata } } });
        json_patch::merge(&mut object, &patch);
        object
    }

    #[test]
    fn a_new_object_names_its_writer_or_whom_the_gateway_writes_for() {
        let maker = |request| mutated(&request)["metadata"]["labels"][MAKER_LABEL].clone();
        let mut request = create("ns-a", pod(json!({})));
        request.user_info.extra.insert(SUBJECT_EXTRA.into(), vec!["corp:%C3%A4%20b".into()]);
        request.user_info.extra.insert(TENANT_EXTRA.into(), vec!["a".into()]);
        assert_eq!(maker(request.clone()), Maker::of("someone").as_str());
        assert_eq!(maker(by(GATEWAY_USER, request.clone())), Maker::of("corp:ä b").as_str());
        assert_eq!(maker(by(SERVER, request.clone())), Value::Null);
        World::default().expect(by(GATEWAY_USER, request), &[]);
    }

    #[test]
    fn only_a_server_or_an_administrator_names_another_maker() {
        let (world, mut request) = (World::default(), create("ns-a", anns()));
        world.expect(request.clone(), &[OBJECT, OBJECT]);
        world.expect(by(SERVER, request.clone()), &[]);
        request.user_info.groups.push("system:masters".into());
        world.expect(request, &[]);
    }

    #[test]
    fn no_update_changes_the_record_or_opens_the_pods() {
        let labels = |key: &str, to| json!({ "metadata": { "labels": { key: to } } });
        let annotations = |key: &str, to| json!({ "metadata": { "annotations": { key: to } } });
        let overrides = json!({ SCOPE_LABEL: null }).to_string();
        for (patch, expected) in [
            (labels("team", json!("x")), &[][..]),
            (labels(MAKER_LABEL, json!("bob")), &[OBJECT]),
            (annotations(REVOCATIONS_ANNOTATION, json!("0")), &["[maker] metadata.annotations"]),
            (json!({ "spec": { "template": labels(SCOPE_LABEL, json!(null)) } }), &[POD]),
            (
                json!({ "spec": { "shardPatches": [labels(MAKER_LABEL, json!("bob"))] } }),
                &["[maker] spec.shardPatches"],
            ),
            (
                annotations("sandbox.opensandbox.io/pod-label-overrides", json!(overrides)),
                &["[maker] metadata.annotations"],
            ),
            (json!({ "spec": { "poolRef": "warm" } }), &["[maker] spec.poolRef"]),
        ] {
            let mut new = anns();
            json_patch::merge(&mut new, &patch);
            World::default().expect(by(SERVER, update("ns-a", anns(), new)), expected);
        }
    }

    #[test]
    fn a_replacement_keeps_what_it_leaves_out() {
        let mut stored = mutated(&create("ns-a", pod(json!({}))));
        stored["metadata"]["annotations"] = json!({ REVOCATIONS_ANNOTATION: "2" });
        let replace = by("other", update("ns-a", stored.clone(), sandbox(Some("a"), Some("a"))));
        assert_eq!(mutated(&replace)["metadata"], stored["metadata"]);
        assert_violations(&replace, &[OBJECT, "[maker] metadata.annotations"]);
    }
}
