//! How a create that needs no stamps saves the API server its call to `/mutate`.
//!
//! Labels choose, since the API server reads them at no cost. Validation does not take their word.

use json_patch::{Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use sandgate_tenancy::{Policy, TENANT_LABEL};
use serde_json::{Value, json};

use super::stamp;
use crate::{Operation, Request, Rule, Violation, case::Case, label::Place, object::Kind};

/// At "true", says that a new object has its stamps. The server's template sets it for all tenants.
/// Servers keep this prefix out of `metadata`.
const STAMPED: &str = "opensandbox.io/sandgate-stamped";

/// Overrules [`STAMPED`]. The gateway can set this one, by way of a create's `metadata`.
pub const STAMP_ANYWAY: &str = "sandgate.io/stamp-anyway";

/// Whether a tenant's pods need more than one template for all tenants can give them.
pub fn needs_own_stamps(policy: &Policy) -> bool {
    policy.dedicated_nodes || !policy.runtime_class.is_empty()
}

/// The creates that `/mutate` gets, by the prefix of their webhook's name. A selector has no "or",
/// so there are three, which do not overlap.
pub fn selectors() -> [(&'static str, Value); 3] {
    let claim = |operator| json!({ "key": STAMPED, "operator": operator, "values": ["true"] });
    let label = |key, operator| json!({ "key": key, "operator": operator });
    [
        ("", vec![claim("NotIn")]),
        // An older server has the template, but writes no tenant label.
        ("unlabelled.", vec![claim("In"), label(TENANT_LABEL, "DoesNotExist")]),
        (
            "anyway.",
            vec![claim("In"), label(TENANT_LABEL, "Exists"), label(STAMP_ANYWAY, "Exists")],
        ),
    ]
    .map(|(name, all)| (name, json!({ "matchExpressions": all })))
}

/// The labels of a new object that has [`STAMPED`].
fn declining(request: &Request) -> Option<&Value> {
    let labels = &request.object.as_ref()?["metadata"]["labels"];
    let declines = request.operation == Operation::Create && labels[STAMPED] == "true";
    (declines && Kind::ALL.contains(&Kind::of(&request.kind)?)).then_some(labels)
}

/// Whether none of [`selectors`] matches.
pub fn is_skipped(request: &Request) -> bool {
    declining(request).is_some_and(|it| !it[TENANT_LABEL].is_null() && it[STAMP_ANYWAY].is_null())
}

/// Takes [`STAMP_ANYWAY`] off a new object, or the server would show it as the caller's `metadata`.
pub fn unmark(case: &Case) -> impl Iterator<Item = PatchOperation> {
    Place::ALL.into_iter().filter(|_| case.old.is_none()).filter_map(|place| {
        let (_, labels) = place.path().split_last()?;
        labels.iter().fold(case.object.json, |value, step| &value[step]).get(STAMP_ANYWAY)?;
        let path = PointerBuf::from_tokens(labels.iter().copied().chain([STAMP_ANYWAY]));
        Some(PatchOperation::Remove(RemoveOperation { path }))
    })
}

/// Holds in warn mode too, where skipping would otherwise take a pod's placement away. It does not
/// assume that the API server has all of [`selectors`].
pub fn check(request: &Request, case: &Case) -> Result<(), Violation> {
    let Patch(missing) = declining(request).map(|_| stamp(case)).unwrap_or_default();
    if missing.is_empty() {
        return Ok(());
    }
    let paths = missing.iter().map(|it| {
        Vec::from_iter(it.path().tokens().map(|step| step.decoded().into_owned())).join(".")
    });
    let message = format!(
        "turns stamping off, but the object needs {}; try again if the tenant's policy has just changed, or else remove the label, from the server's template if it is there",
        Vec::from_iter(paths).join(", ")
    );
    Err(Violation::new(Rule::NotUnderstood, format!("metadata.labels[{STAMPED}]"), message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Stage, placement, testing::*};

    fn declined(mut object: Value) -> Value {
        object["metadata"]["labels"][STAMPED] = json!("true");
        object
    }

    /// As the server does with a key of `metadata`.
    fn marked(mut object: Value) -> Value {
        object["metadata"]["labels"][STAMP_ANYWAY] = json!("true");
        object["spec"]["template"]["metadata"]["labels"][STAMP_ANYWAY] = json!("true");
        object
    }

    #[test]
    fn only_an_object_that_needs_no_stamp_may_decline_them() {
        let needs = |what| {
            format!(
                "[not-understood] metadata.labels[{STAMPED}]: turns stamping off, but the object needs {what}"
            )
        };
        let complete = sandbox(Some("a"), Some("a"));
        let with = |fields: Value| {
            let mut object = complete.clone();
            json_patch::merge(&mut object["spec"]["template"]["spec"], &fields);
            object
        };
        let own = placement::requirement(Some(&"a".parse().unwrap()));
        let intolerant = with(affinity(json!([{ "matchExpressions": [own] }])));
        World::default().expect(create("ns-a", declined(complete.clone())), &[]);
        for (policy, object, denial) in [
            ("", with(json!({ "hostPID": true })), "[pod-security]".into()),
            ("", sandbox(Some("a"), None), needs("spec.template.metadata.labels;")),
            (
                "warn = ['*']",
                with(json!({ "affinity": null })),
                needs("spec.template.spec.affinity;"),
            ),
            (
                "dedicated_nodes = true\nwarn = ['*']",
                complete.clone(),
                needs("spec.template.spec.affinity."),
            ),
            ("dedicated_nodes = true", intolerant, needs("spec.template.spec.tolerations;")),
            (
                "runtime_class = 'kata'",
                complete.clone(),
                needs("spec.template.spec.runtimeClassName;"),
            ),
        ] {
            World::with(policy).expect(create("ns-a", declined(object)), &[&denial]);
        }
    }

    #[test]
    fn validation_does_not_count_on_the_selectors() {
        let world = World::with("dedicated_nodes = true\nwarn = ['*']");
        for object in [marked(sandbox(Some("a"), Some("a"))), sandbox(None, None)] {
            let denials = world.decide(Stage::Validate, &create("ns-a", declined(object))).denials;
            assert_eq!(Vec::from_iter(denials.iter().map(|it| it.rule)), [Rule::NotUnderstood]);
        }
    }

    #[test]
    fn an_update_cannot_decline_stamps() {
        let old = declined(sandbox(Some("a"), None));
        let mut new = old.clone();
        new["spec"]["template"]["spec"]["hostname"] = json!("new");
        World::default().expect(update("ns-a", old, new), &[]);
    }

    #[test]
    fn the_mark_is_asked_for_where_it_is_needed_and_leaves_no_trace() {
        for policy in ["", "warn = ['*']", "dedicated_nodes = true", "runtime_class = 'kata'"] {
            let world = World::with(policy);
            let stored = |object| {
                let mut request = create("ns-a", object);
                let admitted = world.rehearse(&mut request).denials.is_empty();
                request.object.filter(|_| admitted)
            };
            let complete = sandbox(Some("a"), Some("a"));
            let expected = declined(stored(complete.clone()).unwrap());
            assert_eq!(stored(marked(declined(complete.clone()))), Some(expected), "{policy}");
            let needed = needs_own_stamps(&world.directory.owner("ns-a").unwrap().policy);
            assert_eq!(stored(declined(complete)).is_none(), needed, "{policy}");
        }
    }
}
