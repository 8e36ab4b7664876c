//! `templates`: only a tenant with `allow_templates` builds templates or makes sandboxes from them.
//!
//! The server does both with `sandbox.fast.io` objects, which no webhook of ours sees and no quota
//! counts. So the gateway applies these functions to the lifecycle API's requests. Each judges every
//! spelling that the server takes.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use sandgate_tenancy::{Policy, TenantNamespace, is_token, policy::Quantity};
use serde::Deserialize;
use serde_json::Value;

use super::{images, resources, snapshots};
use crate::{Context, Rule, Violation};

/// The server's size for a template that gives none.
const DEFAULT_CPU: &str = "1";
const DEFAULT_MEMORY: &str = "512Mi";

/// The body of `POST /templates`.
pub fn build(body: &Value, tenant: &TenantNamespace, context: Context) -> Vec<Violation> {
    let TenantNamespace { policy, namespace, .. } = tenant;
    let image = body["image"].as_str().unwrap_or_default().trim();
    let found = [
        is_allowed("template", policy),
        images::registry("image".into(), image, policy),
        snapshots::images::ownership("image".into(), image, namespace.as_str(), context),
        publish(body["publish"].as_str().unwrap_or_default(), tenant),
    ];
    let mut found: Vec<_> = found.into_iter().flatten().collect();
    found.extend(size(body, policy, [DEFAULT_CPU, DEFAULT_MEMORY]));
    found
}

/// The body of a create from a template, or from the snapshot of such a sandbox. `field` names it.
pub fn create(field: &str, body: &Value, policy: &Policy, now: Timestamp) -> Vec<Violation> {
    let timeout = body["timeout"].as_i64().map(SignedDuration::from_secs);
    let end = timeout.and_then(|timeout| now.checked_add(timeout).ok()).unwrap_or(Timestamp::MAX);
    let found = [is_allowed(field, policy), resources::outlives("timeout", now, end, policy)];
    found.into_iter().flatten().chain(size(body, policy, ["0", "0"])).collect()
}

/// The body of a renewal of such a sandbox.
pub fn renewal(body: &Value, created: Timestamp, policy: &Policy) -> Vec<Violation> {
    let end = |time: &Value| {
        let text = time.as_str()?;
        let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        text.parse().ok().or_else(in_utc)
    };
    let ends = ["expiresAt", "expires_at"]
        .into_iter()
        .filter_map(|field| Some((field, end(body.get(field)?).unwrap_or(Timestamp::MAX))));
    ends.filter_map(|(field, end)| resources::outlives(field, created, end, policy)).collect()
}

fn is_allowed(field: &str, policy: &Policy) -> Option<Violation> {
    let message = "needs `allow_templates`, because the rules for pods and the quota do not apply \
                   to templates; create from an image, or ask the operator";
    (!policy.allow_templates).then(|| Violation::new(Rule::Templates, field, message))
}

/// All tenants' builds publish with the operator's credentials, so each namespace gets a folder.
fn publish(
    target: &str,
    TenantNamespace { policy, namespace, .. }: &TenantNamespace,
) -> Option<Violation> {
    let prefixes: Vec<_> =
        policy.template_prefixes.exact().map(|prefix| prefix.trim_end_matches('/')).collect();
    let is_own = |path: &str| {
        let is_plain = |step: &str| is_token(step.as_bytes(), b"-_.") && !step.starts_with('.');
        path.split('/').next() == Some(namespace.as_str()) && path.split('/').all(is_plain)
    };
    let target = target.trim().trim_end_matches('/');
    let (confined, places) = if prefixes.is_empty() {
        let after_host = target.split_once("://").and_then(|(_, rest)| rest.split_once('/'));
        let is_host = |host: &str| is_token(host.as_bytes(), b"-_.:[]");
        let confined = after_host.is_some_and(|(host, path)| is_host(host) && is_own(path));
        (confined, vec!["oci://<registry>", "s3://<bucket>"])
    } else {
        let mut paths =
            prefixes.iter().filter_map(|prefix| target.strip_prefix(prefix)?.strip_prefix('/'));
        (paths.any(is_own), prefixes)
    };
    (!confined).then(|| {
        let places = Vec::from_iter(places.iter().map(|place| format!("{place}/{namespace}")));
        let message =
            format!("could be another tenant's; publish at or below {}", places.join(" or "));
        Violation::new(Rule::Templates, "publish", message)
    })
}

fn size(body: &Value, policy: &Policy, [cpu, memory]: [&str; 2]) -> Vec<Violation> {
    let written = ["resourceLimits", "resource_limits"].into_iter().filter_map(|key| body.get(key));
    let written: Vec<_> = written.collect();
    let ceilings = [("cpu", &policy.max_cpu, cpu), ("memory", &policy.max_memory, memory)];
    let found = ceilings.into_iter().filter_map(|(resource, ceiling, default)| {
        let (ceiling, default) = (ceiling.0.as_ref()?, Value::from(default));
        let fits = |limits: &Value| {
            let amount =
                Some(&limits[resource]).filter(|amount| !amount.is_null()).unwrap_or(&default);
            Quantity::deserialize(amount)
                .is_ok_and(|quantity| quantity.thousandths <= ceiling.thousandths)
        };
        let all_fit =
            if written.is_empty() { fits(&Value::Null) } else { written.iter().copied().all(fits) };
        let message = format!("is more than {ceiling}, or defaults to more; lower it");
        (!all_fit)
            .then(|| Violation::new(Rule::Resources, format!("resourceLimits.{resource}"), message))
    });
    found.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::World;

    fn fields(found: Vec<Violation>) -> Vec<String> {
        found
            .into_iter()
            .map(|violation| format!("{} {}", violation.rule.id(), violation.field))
            .collect()
    }

    fn built(policy: &str, changes: Value) -> Vec<String> {
        let world = World::with(policy);
        let mut body = json!({ "image": "python", "publish": "oci://registry.example/ns-a/base" });
        json_patch::merge(&mut body, &changes);
        fields(build(&body, world.directory.owner("ns-a").unwrap(), world.context()))
    }

    #[test]
    fn a_build_needs_the_policy_and_keeps_to_it() {
        assert_eq!(built("", json!({})), ["templates template"]);
        let tight =
            "allow_templates = true\nregistries = ['docker.io']\nmax_cpu = 2\nmax_memory = '256Mi'";
        let small = json!({ "memory": "256Mi" });
        for (changes, expected) in [
            (json!({ "resourceLimits": small }), &[][..]),
            (json!({}), &["resources resourceLimits.memory"]),
            (
                json!({ "resourceLimits": small, "resource_limits": { "cpu": "3", "memory": "1Mi" } }),
                &["resources resourceLimits.cpu"],
            ),
            (json!({ "resourceLimits": small, "image": "ghcr.io/x" }), &["images image"]),
            (
                json!({ "resourceLimits": small, "image": " dev-main:snap-gen2 " }),
                &["snapshots image"],
            ),
        ] {
            assert_eq!(built(tight, changes), expected);
        }
    }

    #[test]
    fn a_build_publishes_in_its_namespaces_folder() {
        let listed = "template_prefixes = ['oci://ghcr.io/acme/']";
        for (prefixes, target, allowed) in [
            ("", "oci://registry.example:5000/ns-a", true),
            ("", "s3://bucket/ns-a/base/", true),
            ("", "s3://bucket", false),
            ("", "s3://bucket/ns-b", false),
            ("", "s3://bucket/ns-a-x", false),
            ("", "s3://bucket/ns-a/../ns-b", false),
            ("", "s3://bucket/ns-a/%2e%2e/ns-b", false),
            ("", "s3://bucket?/ns-a", false),
            (listed, "oci://ghcr.io/acme/ns-a/base", true),
            (listed, "oci://ghcr.io/acme/ns-b", false),
            (listed, "oci://ghcr.io/ns-a", false),
        ] {
            let found =
                built(&format!("allow_templates = true\n{prefixes}"), json!({ "publish": target }));
            assert_eq!(
                found,
                Vec::from_iter((!allowed).then_some("templates publish")),
                "{target}"
            );
        }
    }

    #[test]
    fn a_sandbox_from_a_template_keeps_to_the_lifetime() {
        let world = World::with("allow_templates = true\nmax_lifetime_seconds = 3600");
        let (policy, now) = (&world.directory.owner("ns-a").unwrap().policy, world.context().now);
        let created = |policy: &Policy, timeout| {
            fields(create("templateId", &json!({ "timeout": timeout }), policy, now))
        };
        assert_eq!(created(&Policy::default(), json!(60)), ["templates templateId"]);
        assert_eq!(created(policy, json!(3600)), [""; 0]);
        for timeout in [json!(3700), json!("9999"), json!(null)] {
            assert_eq!(created(policy, timeout), ["resources timeout"]);
        }
        for (body, allowed) in [
            (json!({ "expiresAt": "2026-01-01T13:00:00Z" }), true),
            (json!({ "expires_at": "2026-01-01T13:00:00" }), true),
            (json!({ "expires_at": "2026-01-01T13:01:00Z" }), false),
            (json!({ "expiresAt": 4_000_000_000_u64 }), false),
        ] {
            assert_eq!(renewal(&body, now, policy).is_empty(), allowed, "{body}");
        }
    }
}
