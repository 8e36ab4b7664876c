//! `resources`: no more replicas, CPU, memory or lifetime than the tenant's ceilings.
//!
//! Restricts `replicas`, `capacitySpec.poolMax`, `expireTime`, and the limits of a pod's containers.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ResourceRequirements;
use sandgate_tenancy::{Policy, policy::Quantity};

use crate::{
    Rule, Violation,
    input::RuleInput,
    object::Object,
    pod::{List, Pod},
};

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let ceilings = [("cpu", &input.policy.max_cpu), ("memory", &input.policy.max_memory)];
    let set = ceilings.into_iter().filter_map(|(name, ceiling)| Some((name, ceiling.0.as_ref()?)));
    set.flat_map(|(resource, ceiling)| fits(pod, resource, ceiling, input)).collect()
}

/// Counts as the scheduler does: an init container runs alone, but for the sidecars before it.
fn fits(pod: &Pod, resource: &str, ceiling: &Quantity, input: &RuleInput) -> Vec<Violation> {
    let mut found = Vec::new();
    let (mut running, mut peak) = (0_u128, amount(&pod.spec.resources, resource).1);
    // An ephemeral container cannot have limits, nor be part of a new pod.
    for member in pod.members().filter(|member| member.list != List::Ephemeral) {
        let (limited, amount) = amount(&member.container.resources, resource);
        if !limited && input.helper(member).is_none() {
            let field = member.field(&format!("resources.limits.{resource}"));
            let message = format!("is missing or zero; set it, to at most {ceiling} for the pod");
            found.push(Violation::new(Rule::Resources, field, message));
        }
        peak = peak.max(running.saturating_add(amount));
        if member.list == List::Regular
            || member.container.restart_policy.as_deref() == Some("Always")
        {
            running = running.saturating_add(amount);
        }
    }
    if peak > ceiling.thousandths {
        let message = format!("asks for more {resource} than {ceiling} in all; lower the limits");
        found.push(Violation::new(Rule::Resources, "spec", message).because_of(peak));
    }
    found
}

/// Whether there is a limit (zero means none), and the larger of limit and request.
fn amount(resources: &Option<ResourceRequirements>, resource: &str) -> (bool, u128) {
    let Some(resources) = resources else { return (false, 0) };
    let [limit, request] = [&resources.limits, &resources.requests].map(|amounts| {
        let quantity = amounts.as_ref().and_then(|amounts| amounts.get(resource));
        quantity.map_or(0, |text| {
            text.0.parse().map_or(u128::MAX, |quantity: Quantity| quantity.thousandths)
        })
    });
    (limit > 0, limit.max(request))
}

/// An object that is over a ceiling already may keep its size and its end, or reduce them.
pub fn check_growth(input: &RuleInput) -> Vec<Violation> {
    if input.is_unmanaged() {
        return Vec::new();
    }
    [replicas(input), lifetime(input)].into_iter().flatten().collect()
}

fn replicas(input: &RuleInput) -> Option<Violation> {
    let (ceiling, pointer) =
        (input.policy.max_replicas.0?, input.object.kind.description().replicas?);
    let count = |object: Object| match object.json.pointer(pointer) {
        Some(count) if !count.is_null() => count.as_i64().unwrap_or(i64::MAX),
        _ => 1,
    };
    (count(input.object) > i64::from(ceiling).max(input.old.map_or(0, count))).then(|| {
        let message = format!("is above the tenant's `max_replicas`; set it to at most {ceiling}");
        Violation::new(Rule::Resources, pointer[1..].replace('/', "."), message)
    })
}

fn lifetime(input: &RuleInput) -> Option<Violation> {
    let time = |object: Object, pointer| object.json.pointer(pointer)?.as_str()?.parse().ok();
    let expiry = input.object.kind.description().expiry?;
    let end = |object| time(object, expiry).unwrap_or(Timestamp::MAX);
    let created = input.old.and_then(|old| time(old, "/metadata/creationTimestamp"));
    let grows = input.old.is_none_or(|old| end(input.object) > end(old));
    outlives(
        "spec.expireTime",
        created.unwrap_or(input.context.now),
        end(input.object),
        input.policy,
    )
    .filter(|_| grows)
}

/// Counted from creation, or renewals would make the ceiling meaningless.
pub fn outlives(
    field: &str,
    created: Timestamp,
    end: Timestamp,
    policy: &Policy,
) -> Option<Violation> {
    let seconds = policy.max_lifetime_seconds.0?;
    (end.duration_since(created) > SignedDuration::from_secs(seconds.into()) + CLOCK_SKEW).then(
        || {
            let message = format!(
                "is missing or more than {seconds} s after creation; set a timeout within that"
            );
            Violation::new(Rule::Resources, field, message)
        },
    )
}

/// The server works out `expireTime` on its own clock, and a timeout of exactly the ceiling is fine.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::*;

    fn expect(policy: &str, request: crate::Request, allowed: bool) {
        World::with(policy).expect(request, if allowed { &[] } else { &["[resources]"] });
    }

    #[test]
    fn a_pods_limits_add_up() {
        let cpu = |limit: Value| json!({ "resources": { "limits": { "cpu": limit } } });
        let mut sidecar = cpu(json!("600m"));
        sidecar["restartPolicy"] = json!("Always");
        for (init, regular, allowed) in [
            (vec![], vec![cpu(json!("0.7")), cpu(json!("300m"))], true),
            (vec![], vec![cpu(json!("0.7")), cpu(json!("301m"))], false),
            (vec![cpu(json!(1))], vec![cpu(json!(1))], true),
            (vec![cpu(json!(2))], vec![cpu(json!(1))], false),
            (vec![sidecar], vec![cpu(json!("600m"))], false),
            (vec![], vec![cpu(json!(0))], false),
            (vec![], vec![json!({})], false),
        ] {
            let spec = json!({ "initContainers": init, "containers": regular });
            expect("max_cpu = 1", create("ns-a", pod(spec)), allowed);
        }
    }

    #[test]
    fn replicas_above_the_ceiling_may_only_shrink() {
        let sized = |replicas| json!({ "spec": { "replicas": replicas } });
        expect("max_replicas = 3", create("ns-a", sized(3)), true);
        expect("max_replicas = 3", create("ns-a", sized(4)), false);
        expect("max_replicas = 3", update("ns-a", sized(9), sized(5)), true);
        expect("max_replicas = 3", update("ns-a", sized(5), sized(9)), false);
    }

    #[test]
    fn a_thousand_replicas_are_the_default_ceiling() {
        let sized = |replicas| create("ns-a", json!({ "spec": { "replicas": replicas } }));
        expect("", sized(1000), true);
        expect("", sized(1001), false);
    }

    #[test]
    fn lifetime_counts_from_creation() {
        let until = |time: Option<&str>| {
            let end = time.map(|time| format!("2026-01-01T{time}:00.5+00:00"));
            let metadata = json!({ "creationTimestamp": "2026-01-01T11:30:00Z" });
            json!({ "metadata": metadata, "spec": { "expireTime": end } })
        };
        let hour = "max_lifetime_seconds = 3600";
        expect(hour, create("ns-a", until(Some("13:00"))), true);
        expect(hour, create("ns-a", until(Some("13:01"))), false);
        expect(hour, create("ns-a", until(None)), false);
        for (old, new, allowed) in [
            (Some("12:10"), Some("12:30"), true),
            (Some("12:10"), Some("12:31"), false),
            (Some("12:10"), None, false),
            (None, None, true),
            (None, Some("23:00"), true),
        ] {
            expect(hour, update("ns-a", until(old), until(new)), allowed);
        }
    }
}
