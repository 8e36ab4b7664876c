use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::json;

use super::*;
use crate::{KeyDigest, Source, file};

/// Its uid is its name, and older ones come first in the alphabet.
fn object<Spec: DeserializeOwned>(name: &str, spec: Value, status: Value) -> Arc<Object<Spec>> {
    let metadata = json!({ "name": name, "uid": name });
    Arc::new(
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap(),
    )
}

fn resolved(file: &str, objects: &Objects) -> Resolved {
    let file = file::parse(&Source::new("", file), &Default::default()).unwrap().directory;
    resolve(&file, objects, &Default::default(), &HashMap::new())
}

#[test]
fn a_key_or_a_namespace_stays_with_its_present_owner() {
    let digest = KeyDigest::of(b"k");
    let spec = json!({ "keys": [{ "name": "k", "role": "edit", "sha256": digest.to_hex() }] });
    let file = "tenants = [{ name = 'file', namespace = 'ns-file', api_keys = ['k'] }]";
    for (file, b_holds, expected) in
        [("", false, "a"), ("", true, "b"), (file, false, "file"), (file, true, "b")]
    {
        let held = Vec::from_iter(b_holds.then(|| digest.to_hex()));
        let tenants = vec![
            object("a", spec.clone(), json!({ "namespace": "a" })),
            object("b", spec.clone(), json!({ "namespace": "b", "keys": held })),
        ];
        let found = resolved(file, &Objects { tenants, ..Objects::default() });
        assert_eq!(found.directory.credential(&digest).unwrap().tenant.name.as_str(), expected);
        for name in ["a", "b"] {
            assert_eq!(
                found.not_ready.get(name).map(|not_ready| not_ready.reason),
                (name != expected).then_some("KeyTaken")
            );
        }
    }
    let tenants = vec![object("a", json!({}), json!({ "namespace": "ns-file" }))];
    let found = resolved(file, &Objects { tenants, ..Objects::default() });
    assert_eq!(found.directory.owner("ns-file").unwrap().name.as_str(), "a");
    assert!(found.directory.credential(&digest).is_none() && found.refused_of_file.len() == 1);
}

#[test]
fn a_project_can_only_tighten() {
    let own = json!({ "secrets": ["app-*"], "max_cpu": 2, "registries": ["ghcr.io/acme"], "runtime_class": "kata" });
    let tenants = vec![object("a", json!({ "policy": own }), json!({ "namespace": "a" }))];
    let policy_with = |asked: Value| {
        let spec = json!({ "tenant": "a", "name": "p", "policy": asked });
        let projects = vec![object("a.p", spec, json!({ "namespace": "a-p" }))];
        let found =
            resolved("", &Objects { tenants: tenants.clone(), projects, ..Objects::default() });
        (found.directory.owner("a-p").unwrap().policy.clone(), found.not_ready.contains_key("a.p"))
    };
    let (inherited, _) = policy_with(json!({}));
    for looser in [
        json!({ "secrets": ["*"] }),
        json!({ "max_cpu": "unlimited" }),
        json!({ "registries": ["ghcr.io"] }),
        json!({ "runtime_class": "runc" }),
        json!({ "allow_privileged": true, "capabilities": ["BPF"], "host_paths": ["/"] }),
        json!({ "warn": ["*"] }),
        json!({ "dedicated_nodes": true }),
    ] {
        assert_eq!(policy_with(looser.clone()), (inherited.clone(), true), "{looser}");
    }
    let (tighter, troubled) =
        policy_with(json!({ "secrets": ["app-1"], "max_cpu": 1, "pod_security": "restricted" }));
    assert!(!troubled && tighter.secrets.contains("app-1") && !tighter.secrets.contains("app-2"));
}

#[test]
fn a_name_a_server_and_an_issuer_stay_with_their_present_owner() {
    let issuer = json!({ "name": "id", "url": "https://id.example", "audience": "x" });
    let (server, issuers) =
        (json!({ "upstream": { "url": "http://own" } }), json!({ "issuers": [issuer] }));
    let keys = HashMap::from(["a", "b"].map(|name| (name.to_owned(), "key".into())));
    for (spec, held) in [(server, "server http://own"), (issuers, "issuer https://id.example x")] {
        let tenants = vec![
            object("a", spec.clone(), json!({ "namespace": "a" })),
            object("b", spec, json!({ "namespace": "b", "holds": [held] })),
        ];
        let objects = Objects { tenants, ..Objects::default() };
        let found = resolve(&Default::default(), &objects, &Default::default(), &keys);
        assert_eq!(
            (Vec::from_iter(found.not_ready.keys()), &found.holds["b"][0]),
            (vec![&"a".into()], &held.into())
        );
    }
    let tenants = vec![object("a", json!({}), json!({ "namespace": "a" }))];
    let file = "tenants = [{ name = 'a', namespace = 'ns-file', api_keys = ['k'] }]";
    let found = resolved(file, &Objects { tenants, ..Objects::default() });
    assert!(found.directory.owner("ns-file").is_none() && found.refused_of_file.len() == 1);
}
