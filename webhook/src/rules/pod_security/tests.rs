//! The standards themselves are compared with the API server's, in tests/test_differential.py.

use serde_json::{Value, json};

use crate::testing::*;

fn main_with(fields: Value) -> Value {
    let mut main = json!({ "name": "main", "image": "python" });
    json_patch::merge(&mut main, &fields);
    json!({ "containers": [main] })
}

fn volume(mut source: Value) -> Value {
    source["name"] = json!("v");
    json!({ "volumes": [source] })
}

/// What the server writes for a sandbox with a network policy.
fn with_egress() -> Value {
    let bin = json!({ "name": "bin", "mountPath": "/opt/opensandbox" });
    pod(json!({
        "automountServiceAccountToken": false,
        "initContainers": [{
            "name": "execd-installer",
            "image": "opensandbox/execd",
            "securityContext": { "privileged": true },
            "volumeMounts": [bin],
        }],
        "containers": [
            { "name": "sandbox", "image": "python", "volumeMounts": [bin] },
            {
                "name": "egress",
                "image": "opensandbox/egress",
                "securityContext": { "capabilities": { "add": ["NET_ADMIN"] } },
                "volumeMounts": [{ "name": "key", "mountPath": "/key" }],
            },
        ],
        "volumes": [{ "name": "bin", "emptyDir": {} }, { "name": "key", "secret": { "secretName": "s" } }],
    }))
}

fn edited(pointer: &str, value: Value) -> Value {
    let mut object = with_egress();
    let path = format!("/spec/template/spec{pointer}");
    let op = if value.is_null() { "remove" } else { "add" };
    let patch: json_patch::Patch =
        serde_json::from_value(json!([{ "op": op, "path": path, "value": value }])).unwrap();
    json_patch::patch(&mut object, &patch).unwrap();
    object
}

#[test]
fn each_allowance_opens_its_own_door() {
    let context = |context| main_with(json!({ "securityContext": context }));
    let projected = |source| volume(json!({ "projected": { "sources": [source] } }));
    let named = json!({ "name": "s" });
    let token = "allow_service_account_token = true";
    let secrets = "secrets = ['s']";
    for (policy, spec) in [
        ("allow_privileged = true", context(json!({ "privileged": true }))),
        ("allow_unconfined = true", context(json!({ "seccompProfile": { "type": "Unconfined" } }))),
        ("capabilities = ['BPF']", context(json!({ "capabilities": { "add": ["BPF"] } }))),
        ("host_paths = ['/dev/kvm']", volume(json!({ "hostPath": { "path": "/dev/kvm" } }))),
        ("service_accounts = ['ci']", json!({ "serviceAccountName": "ci" })),
        ("service_accounts = ['ci']", json!({ "serviceAccount": "ci" })),
        (token, json!({ "automountServiceAccountToken": true })),
        (token, projected(json!({ "serviceAccountToken": { "path": "t" } }))),
        (token, projected(json!({ "podCertificate": {} }))),
        (secrets, projected(json!({ "secret": named }))),
        (secrets, volume(json!({ "secret": { "secretName": "s" } }))),
        (secrets, volume(json!({ "rbd": { "secretRef": named } }))),
        (secrets, volume(json!({ "csi": { "driver": "d", "nodePublishSecretRef": named } }))),
        (secrets, json!({ "imagePullSecrets": [named] })),
        (secrets, main_with(json!({ "envFrom": [{ "secretRef": named }] }))),
        (secrets, main_with(json!({ "env": [{ "valueFrom": { "secretKeyRef": named } }] }))),
    ] {
        let storage = "volume_types = ['rbd']\ncsi_drivers = ['d']";
        World::with(storage).expect(create("ns-a", pod(spec.clone())), &["[pod-security]"]);
        World::with(&format!("{storage}\n{policy}")).expect(create("ns-a", pod(spec)), &[]);
    }
}

#[test]
fn a_host_path_cannot_climb_out_of_its_pattern() {
    let spec = volume(json!({ "hostPath": { "path": "/data/../etc" } }));
    World::with("host_paths = ['/data/*']").expect(create("ns-a", pod(spec)), &["[pod-security]"]);
}

#[test]
fn the_exception_goes_with_the_server_and_not_with_the_names() {
    let world = World::with("registries = ['docker.io/library']");
    let request = create("ns-a", with_egress());
    world.expect(by(SERVER, request.clone()), &[]);

    let mut pool = by(SERVER, request.clone());
    pool.kind.kind = "Pool".into();
    let all = ["[pod-security]", "[pod-security]", "[pod-security]", "[images]", "[images]"];
    for request in [pool, by(CONTROLLER, request.clone()), request] {
        world.expect(request, &all);
    }
}

#[test]
fn the_exception_covers_no_more_than_the_server_needs() {
    for (pointer, value) in [
        ("/containers/0/securityContext", json!({ "privileged": true })),
        ("/containers/1/securityContext/privileged", json!(true)),
        ("/containers/1/securityContext/capabilities/add/-", json!("SYS_ADMIN")),
        ("/containers/0/volumeMounts/-", json!({ "name": "key", "mountPath": "/key" })),
        ("/volumes/1/hostPath", json!({ "path": "/" })),
    ] {
        let mut request = by(SERVER, create("ns-a", edited(pointer, value)));
        let denials = World::default().dry_run(&mut request).denials;
        assert!(denials.iter().any(|denial| denial.rule == crate::Rule::PodSecurity), "{pointer}");
    }
}

#[test]
fn nobody_else_alters_the_servers_containers() {
    let denied = |user, new| {
        let mut request = by(user, update("ns-a", with_egress(), new));
        !World::default().dry_run(&mut request).denials.is_empty()
    };
    let container = json!({ "name": "first", "image": "python" });
    for (pointer, value) in [
        ("/initContainers/0/args", json!(["other"])),
        ("/initContainers/0/image", json!("other")),
        ("/initContainers/0", container.clone()),
        ("/containers/1/env", json!([{ "name": "X" }])),
        ("/containers/1", json!(null)),
        ("/containers/0/volumeMounts/-", json!({ "name": "key", "mountPath": "/key" })),
        ("/volumes/0/persistentVolumeClaim", json!({ "claimName": "mine" })),
        ("/volumes/1/secret/secretName", json!("other")),
        ("/shareProcessNamespace", json!(true)),
    ] {
        assert!(denied("someone", edited(pointer, value.clone())), "{pointer}");
        assert!(denied(CONTROLLER, edited(pointer, value)), "{pointer}");
    }
    assert!(denied("someone", edited("/containers/1/image", json!("other"))));
    assert!(!denied(CONTROLLER, edited("/containers/1/image", json!("snapshot"))));
    assert!(!denied(SERVER, edited("/volumes/1/secret/secretName", json!("rotated"))));
    assert!(!denied("someone", edited("/containers/0/image", json!("other"))));

    let shard = |spec| sharded(with_egress(), json!({ "spec": spec }));
    assert!(!denied(
        "someone",
        shard(json!({ "containers": [{ "name": "sandbox", "args": ["1"] }] }))
    ));
    assert!(denied(
        "someone",
        shard(json!({ "containers": [{ "name": "egress", "args": ["1"] }] }))
    ));
    assert!(denied("someone", shard(json!({ "initContainers": [container] }))));
}

#[test]
fn a_container_cannot_inherit_the_sidecars_capability_by_position() {
    let names = ["sandbox", "mine", "egress"].map(|name| json!({ "name": name, "image": "x" }));
    let request =
        create("ns-a", sharded(with_egress(), json!({ "spec": { "containers": names } })));
    let mine = "[pod-security] spec.shardPatches[0].spec.containers[mine].securityContext";
    World::default().expect(by(SERVER, request), &["[pod-security]", mine]);
}

#[test]
fn an_empty_list_does_not_hide_what_a_container_inherits() {
    let context = json!({ "capabilities": { "add": [] } });
    let mine = json!({ "name": "mine", "securityContext": context, "volumeMounts": [] });
    let names = ["sandbox", "mine", "egress"].map(|name| json!({ "name": name }));
    let new = sharded(edited("/containers/-", mine), json!({ "spec": { "containers": names } }));
    let denials = World::default().dry_run(&mut update("ns-a", with_egress(), new)).denials;
    for field in ["containers[mine].securityContext.capabilities.add", "volumes[key].secret"] {
        assert!(denials.iter().any(|denial| denial.field.ends_with(field)), "{field}: {denials:?}");
    }
}

#[test]
fn the_way_go_writes_an_object_back_is_no_change() {
    let resources = |resources| edited("/containers/1/resources", resources);
    let [long, short] = ["1000m", "1"].map(|cpu| resources(json!({ "limits": { "cpu": cpu } })));
    let empty_value = edited("/containers/1/env", json!([{ "name": "X", "value": "" }]));
    let no_value = edited("/containers/1/env", json!([{ "name": "X" }]));
    for (old, new) in
        [(with_egress(), resources(json!({}))), (long, short), (empty_value, no_value)]
    {
        let mut request = by(CONTROLLER, update("ns-a", old, new));
        let decision = World::default().dry_run(&mut request);
        assert_eq!(decision.denials, []);
        assert_eq!(decision.patch.len(), 1, "only the object's own label is stamped");
    }
}

#[test]
fn helpers_stay_the_servers_where_the_policy_would_allow_their_like() {
    let world =
        World::with("allow_privileged = true\ncapabilities = ['NET_ADMIN']\nsecrets = ['s']");
    let (mut old, new) = (with_egress(), edited("/containers/1/image", json!("other")));
    world.expect(update("ns-a", old.clone(), new.clone()), &[]);
    old["metadata"]["labels"] = json!({ crate::ID_LABEL: "an-id" });
    world.expect(
        update("ns-a", old, new),
        &["[pod-security] spec.template.spec.containers[egress]:"],
    );
}
