//! `unowned-namespace`: sandboxes exist only where a tenant owns the namespace.
//!
//! Restricts `metadata.namespace`. Unlabelled objects in `unmanaged_namespaces` are left alone.

use crate::{Rule, Violation, input::RuleInput, label::LabelLocation, violation::quoted};

pub fn check(input: &RuleInput) -> Vec<Violation> {
    if input.tenant.is_some() {
        return Vec::new();
    }
    let fix = if !input.is_unmanaged() {
        "use a tenant's namespace, or give this one to a tenant"
    } else if LabelLocation::ALL
        .into_iter()
        .any(|location| location.present(input.object).is_some())
    {
        "remove the tenant label, or use that tenant's namespace"
    } else {
        return Vec::new();
    };
    let message = format!("no tenant owns {}; {fix}", quoted(input.namespace));
    vec![Violation::new(Rule::UnownedNamespace, "metadata.namespace", message)]
}

#[cfg(test)]
mod tests {
    use crate::testing::*;

    #[test]
    fn only_unlabelled_objects_in_unmanaged_namespaces_need_no_owner() {
        for (namespace, object, template, allowed) in [
            ("ns-a", Some("a"), Some("a"), true),
            ("nobody", Some("a"), Some("a"), false),
            ("nobody", None, None, false),
            ("kube-system", None, None, false),
            ("legacy", None, None, true),
            ("legacy", Some("a"), None, false),
            ("legacy", None, Some("a"), false),
        ] {
            let request = create(namespace, sandbox(object, template));
            let found = violations(&request);
            assert_eq!(
                found.iter().any(|message| message.starts_with("[unowned-namespace]")),
                !allowed
            );
            assert_eq!(found.is_empty(), allowed);
        }
    }
}
