//! `caller-tenant`: a requester who belongs to one tenant writes nowhere else, whatever RBAC says.
//!
//! Reads `userInfo`: a service account's namespace, and the tenant that the gateway passes on.

use crate::{Rule, Violation, input::RuleInput, violation::quoted};

/// The key among a user's extras under which the gateway names the caller's tenant.
pub const TENANT_EXTRA: &str = "sandgate.io/tenant";

pub const SUBJECT_EXTRA: &str = "sandgate.io/subject";

/// The one user that the gateway impersonates.
pub const GATEWAY_USER: &str = "sandgate:tenant";

pub fn check(input: &RuleInput) -> Vec<Violation> {
    if input.by_controller() {
        return Vec::new();
    }
    if input.user.username == GATEWAY_USER
        && input.user.extra.get(TENANT_EXTRA).is_none_or(Vec::is_empty)
    {
        let message = "is the gateway's user with no tenant; write through the gateway";
        return vec![Violation::new(Rule::CallerTenant, "request.userInfo", message)];
    }
    let of_account =
        input.user.account_namespace().and_then(|home| input.context.directory.owner(home));
    let named = input.user.extra.get(TENANT_EXTRA).into_iter().flatten().map(String::as_str);
    let mut tenants = of_account.map(|tenant| tenant.name.as_str()).into_iter().chain(named);

    let owner = input.tenant.map(|tenant| tenant.name.as_str());
    let violation = tenants.find(|tenant| Some(*tenant) != owner).map(|tenant| {
        let message = format!("belongs to tenant {}; write in its own namespace", quoted(tenant));
        Violation::new(Rule::CallerTenant, "request.userInfo", message)
    });
    Vec::from_iter(violation)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::TENANT_EXTRA;
    use crate::testing::*;

    #[test]
    fn a_tenants_account_writes_only_at_home() {
        for (account, namespace, allowed) in [
            ("ns-a:ci", "ns-a", true),
            ("tools:ci", "ns-a", true),
            ("ns-b:ci", "ns-a", false),
            ("ns-b:ci", "legacy", false),
        ] {
            let user = format!("system:serviceaccount:{account}");
            let expected: &[_] = if allowed { &[] } else { &["[caller-tenant]"] };
            let object = pod(json!({}));
            World::default().expect(by(&user, create(namespace, object.clone())), expected);
            World::default().expect(by(&user, update(namespace, object.clone(), object)), expected);
        }
    }

    #[test]
    fn the_tenant_in_the_extras_counts() {
        for (tenant, expected) in [("a", &[][..]), ("b", &["[caller-tenant]"])] {
            let mut request = create("ns-a", pod(json!({})));
            request.user_info.extra.insert(TENANT_EXTRA.into(), vec![tenant.into()]);
            World::default().expect(request, expected);
        }
        let unnamed = by(super::GATEWAY_USER, create("ns-a", pod(json!({}))));
        World::default().expect(unnamed, &["[caller-tenant]"]);
    }
}
