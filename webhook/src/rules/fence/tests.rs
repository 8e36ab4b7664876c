use super::*;
use crate::testing::{CONTROLLER, World, by, create, update};

/// The fields that the rule objects to.
fn fields(guarded: Guarded, request: &Request) -> Vec<String> {
    let world = World::default();
    let found = check(guarded, request, &Policy::default(), world.context());
    found
        .into_iter()
        .inspect(|found| assert_eq!(found.rule, Rule::Fence))
        .map(|found| found.field)
        .collect()
}

/// Only an administrator may make this request.
#[track_caller]
fn assert_guarded(guarded: Guarded, mut request: Request, field: &str) {
    assert_eq!(fields(guarded, &request), [field]);
    request.user_info.groups.push("system:masters".into());
    assert!(fields(guarded, &request).is_empty());
}

#[test]
fn the_labels_that_say_whose_a_namespace_is_stay() {
    let labelled = |key: &str, value| json!({ "metadata": { "labels": { key: value } } });
    for key in NAMESPACE_LABELS {
        let (field, old) = (format!("metadata.labels[{key}]"), labelled(key, "a"));
        for new in [labelled(key, "b"), json!({})] {
            assert_guarded(Guarded::Namespace, update("", old.clone(), new), &field);
        }
        assert_guarded(Guarded::Namespace, create("", old), &field);
    }
    let other = update("", labelled("team", "a"), labelled("team", "b"));
    assert!(fields(Guarded::Namespace, &other).is_empty());
}

#[test]
fn provisioned_objects_cannot_be_made_changed_or_deleted() {
    let named = |name| json!({ "metadata": { "name": name } });
    for guarded in [Guarded::Provisioned, Guarded::NetworkPolicy] {
        let change = update("ns-a", named(PROVISIONED), named(PROVISIONED));
        assert_guarded(guarded, change, "metadata.name");
        let delete = Request { object: None, ..update("ns-a", named(PROVISIONED), Value::Null) };
        assert_guarded(guarded, delete, "metadata.name");
        assert_guarded(guarded, create("ns-a", named("sandgate-inherit")), "metadata.name");
        assert!(fields(guarded, &create("ns-a", named("mine"))).is_empty());
    }
}

#[test]
fn a_further_network_policy_names_only_pods_of_its_own_namespace() {
    for (rules, key) in [("ingress", "from"), ("egress", "to")] {
        let policy = |peers| create("ns-a", json!({ "spec": { rules: [{ key: peers }] } }));
        assert!(fields(Guarded::NetworkPolicy, &policy(json!([{ "podSelector": {} }]))).is_empty());
        for peers in [
            Value::Null,
            json!([]),
            json!([{ "podSelector": {} }, { "namespaceSelector": {} }]),
            json!([{ "ipBlock": { "cidr": "10.0.0.0/8" } }]),
        ] {
            assert_guarded(Guarded::NetworkPolicy, policy(peers), &format!("spec.{rules}"));
        }
    }
}

#[test]
fn a_service_gets_no_external_address() {
    let service = json!({ "spec": { "externalIPs": ["10.0.0.1"] } });
    assert_guarded(Guarded::Service, create("ns-a", service.clone()), "spec.externalIPs");
    assert!(fields(Guarded::Service, &update("ns-a", service.clone(), service)).is_empty());
}

#[test]
fn only_the_controllers_job_gets_its_mark() {
    let (world, mut job) = (World::default(), json!({ "spec": { "template": {} } }));
    let patch = |user, job: &Value| {
        stamp(Guarded::Job, &by(user, create("ns-a", job.clone())), world.context())
    };
    assert!(patch("someone", &job).is_empty());
    assert!(fields(Guarded::Job, &create("ns-a", job.clone())).is_empty());
    let mark = patch(CONTROLLER, &job);
    json_patch::patch(&mut job, &mark).unwrap();
    assert!(fields(Guarded::Job, &by(CONTROLLER, create("ns-a", job.clone()))).is_empty());
    assert_eq!(fields(Guarded::Job, &create("ns-a", job)), ["spec"]);
}
