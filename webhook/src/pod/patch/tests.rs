//! Compares the merge with that of the real kubectl, which `hack/test` puts on the PATH.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, subsequence},
    strategy::ValueTree,
    test_runner::TestRunner,
};
use serde_json::{Value, json};

use super::merge;

type Json = BoxedStrategy<Value>;

fn any_of(values: Value) -> Json {
    select(values.as_array().unwrap().clone()).boxed()
}

/// Has some of these fields. In a patch, a field may be null or joined by a directive.
fn object(patch: bool, fields: Vec<(&'static str, Json)>) -> Json {
    let field = |(name, value): (&'static str, Json)| {
        let rare = move |value: Value| Just(Some(value).filter(|_| patch));
        let value = prop_oneof![
            30 => Just(None),
            40 => value.prop_map(Some),
            1 => rare(Value::Null),
        ];
        value.prop_map(move |value| value.map(|value| (name.to_owned(), value)))
    };
    let fields: Vec<_> = fields.into_iter().map(field).collect();
    let directive = prop::bool::weighted(if patch { 0.002 } else { 0.0 });
    (fields, directive)
        .prop_map(|(fields, directive)| {
            let directive = directive.then(|| ("$patch".to_owned(), json!("replace")));
            Value::Object(fields.into_iter().flatten().chain(directive).collect())
        })
        .boxed()
}

/// A list of items with different values of `key`, in any order.
fn list(key: &'static str, item: Json) -> Json {
    let keys = subsequence(vec![1, 2, 3, 4, 5], 0..4).prop_shuffle();
    let keyed = move |(number, mut item): (u8, Value)| {
        item[key] =
            if key == "containerPort" { json!(number) } else { json!(format!("k{number}")) };
        item
    };
    (keys, vec(item, 3))
        .prop_map(move |(keys, items)| keys.into_iter().zip(items).map(keyed).collect())
        .boxed()
}

fn pod(patch: bool) -> Json {
    let object = |fields| object(patch, fields);
    let (text, flag) = (|| any_of(json!(["x", "y"])), || any_of(json!([true, false])));
    let texts = || vec(text(), 0..3).prop_map(Value::Array).boxed();
    let map = || object(vec![("one", text()), ("two", text())]);
    let items = |key, field| list(key, object(vec![(field, text())]));
    let capabilities = object(vec![("add", texts()), ("drop", texts())]);
    let container = object(vec![
        ("args", texts()),
        ("env", items("name", "value")),
        ("envFrom", items("prefix", "other")),
        ("ports", items("containerPort", "name")),
        ("volumeMounts", items("mountPath", "name")),
        ("volumeDevices", items("devicePath", "name")),
        ("resizePolicy", items("resourceName", "restartPolicy")),
        ("resources", object(vec![("limits", map()), ("claims", items("name", "request"))])),
        ("securityContext", object(vec![("privileged", flag()), ("capabilities", capabilities)])),
    ]);
    let host = object(vec![("path", text())]);
    let volume = object(vec![("hostPath", host), ("emptyDir", object(vec![("medium", text())]))]);
    let spec = object(vec![
        ("containers", list("name", container.clone())),
        ("initContainers", list("name", container)),
        ("ephemeralContainers", items("name", "image")),
        ("volumes", list("name", volume)),
        ("hostPID", flag()),
        ("nodeSelector", map()),
        ("tolerations", items("key", "value")),
        ("hostAliases", list("ip", object(vec![("hostnames", texts())]))),
        ("imagePullSecrets", list("name", object(vec![]))),
        ("schedulingGates", list("name", object(vec![]))),
        ("readinessGates", list("conditionType", object(vec![]))),
        ("resourceClaims", items("name", "resourceClaimName")),
        ("topologySpreadConstraints", items("topologyKey", "whenUnsatisfiable")),
        ("securityContext", object(vec![("sysctls", items("name", "value"))])),
    ]);
    (spec, map())
        .prop_map(|(spec, labels)| json!({ "metadata": { "labels": labels }, "spec": spec }))
        .boxed()
}

fn kubectl_patch(pods: &[Value], patch: &Value) -> Vec<Value> {
    let mut kubectl = Command::new("kubectl")
        .args(["patch", "--local", "--type=strategic", "--filename=-", "--output=json", "--patch"])
        .arg(patch.to_string())
        .env("KUBECONFIG", "/dev/null")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("kubectl is not on the PATH; run hack/test");
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": pods });
    kubectl.stdin.take().unwrap().write_all(list.to_string().as_bytes()).unwrap();
    let output = kubectl.wait_with_output().unwrap();
    assert!(output.status.success(), "kubectl refuses {patch}");
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn the_result_is_kubectls_or_a_denial() {
    let mut runner = TestRunner::deterministic();
    let (pods, patches) = (pod(false), pod(true));
    let mut draw = |strategy: &Json| strategy.new_tree(&mut runner).unwrap().current();
    let (mut compared, mut denied) = (0, 0);
    for _ in 0..80 {
        let patch = draw(&patches);
        let (mut before, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..15 {
            let mut pod = draw(&pods);
            json_patch::merge(&mut pod, &json!({ "apiVersion": "v1", "kind": "Pod" }));
            let mut merged = pod.clone();
            match merge(&mut merged, &patch) {
                Ok(()) => {
                    before.push(pod);
                    ours.push(merged);
                }
                Err(_) => denied += 1,
            }
        }
        let theirs = if before.is_empty() { Vec::new() } else { kubectl_patch(&before, &patch) };
        assert_eq!(theirs.len(), ours.len());
        for ((pod, ours), theirs) in before.iter().zip(ours).zip(theirs) {
            assert!(ours == theirs, "{pod}\nwith {patch}\nours {ours}\ntheirs {theirs}");
            compared += 1;
        }
    }
    println!("{compared} compared, {denied} denied");
    assert!(compared >= 500 && denied >= 50);
}
