//! The mutation: fills in what a writer left out.
//!
//! It never replaces a wrong value. That is evidence, and validation refuses and records it. The
//! exception is what OpenSandbox itself writes: its template's toleration of every taint.

mod pod;

use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::PointerBuf};
use sandgate_tenancy::TenantName;
use serde_json::{Value, json};

use crate::{
    Kind,
    fingerprint::means_the_same,
    input::RuleInput,
    label::{Label, LabelLocation},
    object::Object,
    rules::maker,
};

pub fn stamp(input: &RuleInput) -> Patch {
    let Some(tenant) = input.tenant else { return Patch::default() };
    // A changed template makes the controller replace a pool's pods. A renewal must not cause that.
    let template_changes =
        input.old.is_none_or(|old| !means_the_same(old.template(), input.object.template()));
    let label = |location| label(location, input);
    let mut patch = Vec::from_iter(label(LabelLocation::Object));
    patch.extend(maker::stamp(input));
    if template_changes {
        patch.extend(label(LabelLocation::Template));
    }
    let may_change = |old: Object| {
        old.kind != Kind::Pod && !means_the_same(pod_spec(old), pod_spec(input.object))
    };
    if input.old.is_none_or(may_change) {
        patch.extend(pod::stamp(input, tenant));
    }
    Patch(patch)
}

pub fn label(location: LabelLocation, input: &RuleInput) -> Option<PatchOperation> {
    // Putting a removed label back would hide the attempt.
    let removed = input.old.is_some_and(|old| location.present(old).is_some());
    match location.label(input.object)? {
        Label::Missing { depth } if !removed => {
            Some(add(location.path(), depth, json!(input.tenant?.name)))
        }
        _ => None,
    }
}

/// Labels an object or a merge patch, and its pod template, before any webhook sees it. Returns false if
/// either names another tenant. An explicit null, or a wrong shape, is left for validation.
pub fn add_tenant_label(json: &mut Value, tenant: &TenantName) -> bool {
    let mut agrees = true;
    for location in LabelLocation::ALL {
        if location == LabelLocation::Template && json["spec"].get("template").is_none() {
            continue;
        }
        match location.read(json) {
            Label::Missing { depth } => {
                let addition = add(location.path(), depth, json!(tenant));
                if json.pointer(addition.path().as_str()).is_none() {
                    // Cannot fail: the steps before it exist.
                    let _ = json_patch::patch(json, &[addition]);
                }
            }
            Label::Is(name) => agrees &= name == tenant.as_str(),
            Label::Unreadable(_) => {}
        }
    }
    agrees
}

fn pod_spec(object: Object<'_>) -> Option<&Value> {
    object.template().map(|template| &template["spec"])
}

/// Sets `value` at `path`, of which only the first `depth` steps exist.
pub fn add(path: &[&str], depth: usize, value: Value) -> PatchOperation {
    let (existing, missing) = path.split_at(depth + 1);
    PatchOperation::Add(AddOperation {
        path: PointerBuf::from_tokens(existing.iter().copied()),
        value: missing.iter().rfold(value, |inner, step| json!({ *step: inner })),
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use sandgate_tenancy::TENANT_LABEL;

    use super::*;
    use crate::testing::*;

    #[test]
    fn stamps_object_and_template_and_keeps_other_labels() {
        let bare = json!({ "metadata": { "labels": { "x": "y" } }, "spec": { "template": {} } });
        let stamped = mutated(&by(SERVER, create("ns-a", bare)));
        assert_eq!(stamped["metadata"]["labels"], json!({ "x": "y", TENANT_LABEL: "a" }));
        assert_eq!(stamped["spec"]["template"]["metadata"]["labels"], json!({ TENANT_LABEL: "a" }));
    }

    #[test]
    fn leaves_a_null_template_alone() {
        let pooled = json!({ "metadata": {}, "spec": { "poolRef": "p", "template": null } });
        let stamped = mutated(&create("ns-a", pooled.clone()));
        assert_eq!(stamped["spec"], pooled["spec"]);
        assert_eq!(stamped["metadata"]["labels"][TENANT_LABEL], "a");
    }

    #[test]
    fn stamps_nothing_where_no_tenant_owns_the_namespace() {
        assert_eq!(mutated(&create("legacy", sandbox(None, None))), sandbox(None, None));
    }

    #[test]
    fn does_not_hide_a_removal() {
        let request = update("ns-a", sandbox(Some("a"), Some("a")), sandbox(None, None));
        assert_eq!(mutated(&request), sandbox(None, None));
    }

    #[test]
    fn stamps_an_older_template_only_when_it_changes_anyway() {
        let old = sandbox(None, None);
        assert_eq!(mutated(&update("ns-a", old.clone(), old.clone())), sandbox(Some("a"), None));

        let edit = |mut object: Value| {
            object["spec"]["template"]["spec"]["hostname"] = json!("new");
            object
        };
        let request = update("ns-a", old.clone(), edit(old));
        assert_eq!(mutated(&request), edit(sandbox(Some("a"), Some("a"))));
    }

    /// Anything from a bare scalar to a well-formed nest of maps along `path`.
    fn along(path: &'static [&'static str]) -> BoxedStrategy<Value> {
        let odd = prop::sample::select(vec![
            json!(null),
            json!({}),
            json!([]),
            json!(7),
            json!(""),
            json!("a"),
            json!("b"),
        ]);
        let Some((step, rest)) = path.split_first() else { return odd.boxed() };
        let siblings = prop::collection::btree_map("[a-z/~]{1,3}", "[a-z]{0,2}", 0..3);
        let map = (siblings, along(rest)).prop_map(move |(siblings, inner)| {
            let mut map = json!(siblings);
            map[step] = inner;
            map
        });
        prop_oneof![1 => odd, 5 => map].boxed()
    }

    /// Whether everything in `before`, nulls aside, is still in `after`.
    fn survives(before: &Value, after: &Value) -> bool {
        match before {
            Value::Null => true,
            Value::Object(fields) => {
                after.is_object() && fields.iter().all(|(key, value)| survives(value, &after[key]))
            }
            _ => before == after,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_patch_applies_only_adds_and_settles(
            metadata in along(&LabelLocation::Object.path()[1..]),
            spec in along(&LabelLocation::Template.path()[1..]),
        ) {
            let before = json!({ "metadata": metadata, "spec": spec });
            let after = mutated(&create("ns-a", before.clone()));
            prop_assert!(survives(&before, &after));
            prop_assert_eq!(&mutated(&create("ns-a", after.clone())), &after);

            let names_a = |holder: &Value| holder["metadata"]["labels"][TENANT_LABEL] == "a";
            let template = &after["spec"]["template"];
            let labelled = names_a(&after) && (template.is_null() || names_a(template));
            let mut found = violations(&create("ns-a", after.clone()));
            found.retain(|message| message.starts_with("[tenant-label]"));
            prop_assert_eq!(found.is_empty(), labelled);
            prop_assert!(found.iter().all(|message| !message.contains("is missing")));
        }
    }
}
