//! `tenant-label`: the label names the namespace's tenant, and stays.
//!
//! Restricts `opensandbox.io/tenant` on the object and on its pods: in the template, in shard
//! patches and in `pod-label-overrides`.

use sandgate_tenancy::{TENANT_LABEL, TenantNamespace};

use crate::{
    Rule, Violation,
    input::RuleInput,
    label::{Label, LabelLocation},
    pod::{self, OVERRIDES_FIELD, Pod},
    violation::quoted,
};

pub fn check(input: &RuleInput) -> Vec<Violation> {
    let judge = |location: LabelLocation| {
        let label = location.label(input.object)?;
        match input.tenant {
            Some(tenant) => names_the_owner(location.field(), label, tenant),
            None => is_unchanged(location, input),
        }
    };
    let overrides = pod::label_overrides(input.object).unwrap_or_default();
    let overridden = overrides.get(TENANT_LABEL);
    let overridden = overridden.and_then(|to| changed_to(OVERRIDES_FIELD, to.as_deref(), input));
    LabelLocation::ALL.into_iter().filter_map(judge).chain(overridden).collect()
}

pub fn check_shard(shard: &Pod, template: Option<&Pod>, input: &RuleInput) -> Vec<Violation> {
    let label = shard.label(TENANT_LABEL);
    if label == template.and_then(|template| template.label(TENANT_LABEL)) {
        return Vec::new();
    }
    Vec::from_iter(changed_to(LabelLocation::Object.field(), label, input))
}

/// Something after the template sets or removes a pod's label.
fn changed_to(field: &str, label: Option<&str>, input: &RuleInput) -> Option<Violation> {
    match input.tenant {
        Some(tenant) => {
            names_the_owner(field, label.map_or(Label::Missing { depth: 0 }, Label::Is), tenant)
        }
        None => Some(Violation::new(Rule::TenantLabel, field, NO_OWNER).because_of(label)),
    }
}

fn names_the_owner(field: &str, label: Label, tenant: &TenantNamespace) -> Option<Violation> {
    let TenantNamespace { name, namespace, .. } = tenant;
    let violation = |what: &str| {
        let message = format!("{what}; set it to \"{name}\", the tenant of namespace {namespace}");
        Violation::new(Rule::TenantLabel, field, message)
    };
    match label {
        Label::Is(value) if value == name.as_str() => None,
        Label::Is(value) => Some(violation(&format!("is {}", quoted(value))).because_of(value)),
        Label::Missing { .. } => Some(violation("is missing and cannot be removed")),
        Label::Unreadable(value) => {
            Some(violation("is not a string in a map of labels").because_of(value))
        }
    }
}

const NO_OWNER: &str =
    "cannot be added, changed or removed where no tenant owns the namespace; leave it";

/// With no owner there is no right value, but the label still records whose the object was.
fn is_unchanged(location: LabelLocation, input: &RuleInput) -> Option<Violation> {
    let changed = location.present(input.old?) != location.present(input.object);
    changed.then(|| Violation::new(Rule::TenantLabel, location.field(), NO_OWNER))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    const OBJECT: &str = "[tenant-label] metadata.labels";
    const TEMPLATE: &str = "[tenant-label] spec.template.metadata.labels";

    #[test]
    fn a_new_object_names_its_tenant_in_both_places() {
        for (object, template, expected) in [
            (Some("a"), Some("a"), &[][..]),
            (Some("b"), Some("a"), &[OBJECT]),
            (Some("a"), Some("b"), &[TEMPLATE]),
            (Some("A"), Some(""), &[OBJECT, TEMPLATE]),
            (None, None, &[OBJECT, TEMPLATE]),
        ] {
            assert_violations(&create("ns-a", sandbox(object, template)), expected);
        }
    }

    #[test]
    fn an_update_may_keep_or_repair_a_label_and_nothing_else() {
        for (namespace, old, new, allowed) in [
            ("ns-a", Some("a"), Some("b"), false),
            ("ns-a", Some("a"), None, false),
            ("ns-a", Some("b"), Some("c"), false),
            ("ns-a", Some("b"), None, false),
            ("ns-a", None, Some("b"), false),
            ("ns-a", Some("b"), Some("b"), true),
            ("ns-a", Some("b"), Some("a"), true),
            ("ns-a", None, None, true),
            ("gone", Some("a"), Some("a"), true),
            ("gone", Some("a"), Some("b"), false),
            ("gone", Some("a"), None, false),
            ("gone", None, Some("a"), false),
        ] {
            let request = update(namespace, sandbox(old, old), sandbox(new, new));
            assert_violations(&request, if allowed { &[] } else { &[OBJECT, TEMPLATE] });
        }
    }

    #[test]
    fn label_overrides_cannot_relabel_the_pods() {
        for (overrides, expected) in [
            (r#"{"team": "x", "old": null, "opensandbox.io/tenant": "a"}"#, &[][..]),
            (r#"{"opensandbox.io/tenant": "b"}"#, &["[tenant-label] metadata.annotations"]),
            (r#"{"opensandbox.io\/tenant": null}"#, &["[tenant-label] metadata.annotations"]),
            (r#"{"opensandbox.io/tenant": "b"} x"#, &["[unclear-pod] metadata.annotations"]),
        ] {
            let mut new = sandbox(Some("a"), Some("a"));
            new["metadata"]["annotations"] =
                json!({ "sandbox.opensandbox.io/pod-label-overrides": overrides });
            assert_violations(&update("ns-a", sandbox(Some("a"), Some("a")), new), expected);
        }
    }

    #[test]
    fn being_deleted_exempts_nothing() {
        let deleted = |label| {
            let mut object = sandbox(Some(label), Some("a"));
            object["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
            object
        };
        assert_violations(&update("ns-a", deleted("a"), deleted("b")), &[OBJECT]);
    }

    #[test]
    fn a_long_or_odd_value_is_shown_as_short_text() {
        let value = format!("\n{}", "x".repeat(5000));
        let found = violations(&create("ns-a", sandbox(Some("a"), Some(&value))));
        assert!(found[0].len() < 250 && !found[0].contains('\n'), "{}", found[0]);
    }
}
