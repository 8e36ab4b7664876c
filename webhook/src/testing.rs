//! Fixtures. Tenant `a` owns `ns-a`, tenant `b` owns `ns-b`, and `legacy` is unmanaged.

use sandgate_tenancy::{Directory, Source, TENANT_LABEL, file};
use serde_json::{Value, json};

use crate::{Operation, Request, Settings, Stage, Violation, decide, object::GROUP};

pub fn directory() -> Directory {
    let text = "tenants = [
        { name = 'a', namespace = 'ns-a', api_keys = ['key-a'] },
        { name = 'b', namespace = 'ns-b', api_keys = ['key-b'] },
    ]";
    file::parse(&Source::new("tenants.toml", text), &file::Reserved::default()).unwrap().directory
}

pub fn settings() -> Settings {
    Settings { unmanaged_namespaces: vec!["legacy".parse().unwrap()], ..Settings::default() }
}

/// A sandbox with these tenant labels on itself and on its template.
pub fn sandbox(object: Option<&str>, template: Option<&str>) -> Value {
    let metadata = |label: Option<&str>| match label {
        Some(label) => json!({ "labels": { TENANT_LABEL: label } }),
        None => json!({}),
    };
    let pod = json!({ "containers": [{ "name": "main", "image": "python" }] });
    json!({
        "metadata": metadata(object),
        "spec": { "template": { "metadata": metadata(template), "spec": pod } },
    })
}

pub fn create(namespace: &str, object: Value) -> Request {
    serde_json::from_value(json!({
        "uid": "u-1",
        "kind": { "group": GROUP, "version": "v1alpha1", "kind": "BatchSandbox" },
        "operation": "CREATE",
        "userInfo": { "username": "someone" },
        "namespace": namespace,
        "object": object,
    }))
    .unwrap()
}

pub fn update(namespace: &str, old: Value, new: Value) -> Request {
    Request { operation: Operation::Update, old_object: Some(old), ..create(namespace, new) }
}

/// The request's object with the mutating stage's patch applied.
pub fn mutated(request: &Request) -> Value {
    let mut object = request.object.clone().unwrap();
    let patch = decide(Stage::Mutate, request, &directory(), &settings()).patch;
    json_patch::patch(&mut object, &patch).unwrap();
    object
}

pub fn violations(request: &Request) -> Vec<String> {
    let decision = decide(Stage::Validate, request, &directory(), &settings());
    decision.violations.iter().map(Violation::to_string).collect()
}

/// Asserts that there is one violation for each of `prefixes`, starting with it.
#[track_caller]
pub fn assert_violations(request: &Request, prefixes: &[&str]) {
    let found = violations(request);
    let matches = found.len() == prefixes.len()
        && found.iter().zip(prefixes).all(|(message, prefix)| message.starts_with(prefix));
    assert!(matches, "expected {prefixes:?}, found {found:#?} for {:?}", request.object);
}
