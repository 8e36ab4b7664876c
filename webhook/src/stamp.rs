//! The mutation: fills in what a writer left out.
//!
//! It never replaces a wrong value. That is evidence, and validation refuses and records it. The
//! exceptions are what OpenSandbox itself writes: its template's toleration of every taint, and the
//! pull policy of a resumed container.

mod pod;

use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use crate::{
    case::Case,
    evidence::means_the_same,
    label::{Label, Place},
    object::{Kind, Object},
};

pub fn stamp(case: &Case) -> Patch {
    let Some(tenant) = case.tenant else { return Patch::default() };
    // A changed template makes the controller replace a pool's pods. A renewal must not cause that.
    let template_changes =
        case.old.is_none_or(|old| !means_the_same(old.template(), case.object.template()));
    let label = |place| label(place, case);
    let mut patch = Vec::from_iter(label(Place::Object));
    if template_changes {
        patch.extend(label(Place::Template));
    }
    let may_change = |old: Object| {
        old.kind != Kind::Pod && !means_the_same(pod_spec(old), pod_spec(case.object))
    };
    if case.old.is_none_or(may_change) {
        patch.extend(pod::stamp(case, tenant));
    }
    Patch(patch)
}

pub fn label(place: Place, case: &Case) -> Option<PatchOperation> {
    // Putting a removed label back would hide the attempt.
    let removed = case.old.is_some_and(|old| place.present(old).is_some());
    match place.label(case.object)? {
        Label::Missing { depth } if !removed => {
            Some(add(place.path(), depth, json!(case.tenant?.name)))
        }
        _ => None,
    }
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
        let stamped = mutated(&create("ns-a", bare));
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
            metadata in along(&Place::Object.path()[1..]),
            spec in along(&Place::Template.path()[1..]),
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
