//! Fixtures. Tenant `a` owns `ns-a`, tenant `b` owns `ns-b`, and `legacy` is unmanaged.

use std::collections::HashMap;

use sandgate_tenancy::{Directory, Source, TENANT_LABEL, file};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    Context, Decision, GROUP, Operation, Request, SandboxIds, Settings, SnapshotImages, Stage,
    Violation, placement,
};

pub const SERVER: &str = "system:serviceaccount:opensandbox-system:opensandbox-server";
pub const CONTROLLER: &str =
    "system:serviceaccount:opensandbox-system:opensandbox-controller-manager";
pub const ID_IN_NS_B: &str = "48f8f087-5524-4116-acfd-5a97ffed02b4";

/// It is noon on 1 January 2026.
pub struct World {
    pub directory: Directory,
    pub settings: Settings,
    pub listed: bool,
    pub snapshot_keys_in_ns_b: Vec<String>,
    pub namespaces: HashMap<String, Uuid>,
}

impl Default for World {
    fn default() -> Self {
        Self::with("")
    }
}

impl SandboxIds for World {
    fn is_elsewhere(&self, id: Uuid, namespace: &str) -> Option<bool> {
        self.listed.then(|| id.to_string() == ID_IN_NS_B && namespace != "ns-b")
    }
}

impl SnapshotImages for World {
    fn namespaces(&self, key: &str) -> Option<Vec<String>> {
        let found = self.snapshot_keys_in_ns_b.iter().filter(|known| *known == key);
        self.listed.then(|| found.map(|_| "ns-b".to_owned()).collect())
    }
}

impl World {
    /// Tenant `a` has this policy.
    pub fn with(policy: &str) -> Self {
        let entry = |name| {
            format!(
                "[[tenants]]\nname = '{name}'\nnamespace = 'ns-{name}'\napi_keys = ['{name}']\n"
            )
        };
        let text = format!("{}{}[tenants.policy]\n{policy}", entry("b"), entry("a"));
        let parsed = file::parse(&Source::new("tenants.toml", &text), &file::Reserved::default());
        let unmanaged_namespaces = vec!["legacy".parse().unwrap()];
        let settings = Settings { unmanaged_namespaces, ..Settings::default() };
        Self {
            directory: parsed.unwrap().directory,
            settings,
            listed: true,
            snapshot_keys_in_ns_b: Vec::new(),
            namespaces: [("ns-a", 0xa), ("ns-b", 0xb)]
                .map(|(name, uid)| (name.into(), Uuid::from_u128(uid)))
                .into(),
        }
    }

    pub fn context(&self) -> Context<'_> {
        let now = "2026-01-01T12:00:00Z".parse().unwrap();
        Context {
            directory: &self.directory,
            settings: &self.settings,
            ids: Some(self),
            snapshots: Some(self),
            namespaces: Some(&self.namespaces),
            now,
        }
    }

    pub fn decide(&self, stage: Stage, request: &Request) -> Decision {
        crate::decide(stage, request, self.context())
    }

    pub fn dry_run(&self, request: &mut Request) -> Decision {
        crate::dry_run(request, self.context())
    }

    /// Runs both stages. There must be one denial for each of `prefixes`, starting with it.
    #[track_caller]
    pub fn expect(&self, mut request: Request, prefixes: &[&str]) {
        let found = messages(&self.dry_run(&mut request));
        assert_prefixes(&found, prefixes, &request);
    }
}

/// A sandbox as its writer would send it, with these fields in its pod spec.
pub fn pod(mut spec: Value) -> Value {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{ "name": "main", "image": "python" }]);
    }
    json!({ "metadata": {}, "spec": { "template": { "spec": spec } } })
}

pub fn sharded(mut object: Value, patch: Value) -> Value {
    object["spec"]["shardPatches"] = json!([patch]);
    object
}

/// A pod spec with these required node selector terms.
pub fn affinity(terms: Value) -> Value {
    let required = json!({ "nodeSelectorTerms": terms });
    let nodes = json!({ "requiredDuringSchedulingIgnoredDuringExecution": required });
    json!({ "affinity": { "nodeAffinity": nodes } })
}

/// A sandbox with these tenant labels on itself and on its template, and a stamped pod spec.
pub fn sandbox(object: Option<&str>, template: Option<&str>) -> Value {
    let metadata = |label: Option<&str>| match label {
        Some(label) => json!({ "labels": { TENANT_LABEL: label } }),
        None => json!({}),
    };
    let mut spec = affinity(json!([{ "matchExpressions": [placement::requirement(None)] }]));
    spec["automountServiceAccountToken"] = json!(false);
    let mut sandbox = pod(spec);
    sandbox["metadata"] = metadata(object);
    sandbox["spec"]["template"]["metadata"] = metadata(template);
    sandbox
}

pub fn create(namespace: &str, object: Value) -> Request {
    let kind = json!({ "apiVersion": format!("{GROUP}/v1alpha1"), "kind": "BatchSandbox" });
    let request = Request::create(kind, namespace, "someone");
    Request { uid: "u-1".into(), object: Some(object), ..request }
}

pub fn update(namespace: &str, old: Value, new: Value) -> Request {
    Request { operation: Operation::Update, old_object: Some(old), ..create(namespace, new) }
}

pub fn of_kind(kind: &str, mut request: Request) -> Request {
    request.kind.kind = kind.into();
    if kind == "Pod" {
        (request.kind.group, request.kind.version) = (String::new(), "v1".into());
    }
    request
}

pub fn by(user: &str, mut request: Request) -> Request {
    request.user_info.username = user.into();
    request
}

/// The request's object with the mutating stage's patch applied.
pub fn mutated(request: &Request) -> Value {
    let mut object = request.object.clone().unwrap();
    let patch = World::default().decide(Stage::Mutate, request).patch;
    json_patch::patch(&mut object, &patch).unwrap();
    object
}

/// What the validating stage alone says.
pub fn violations(request: &Request) -> Vec<String> {
    messages(&World::default().decide(Stage::Validate, request))
}

#[track_caller]
pub fn assert_violations(request: &Request, prefixes: &[&str]) {
    assert_prefixes(&violations(request), prefixes, request);
}

fn messages(decision: &Decision) -> Vec<String> {
    decision.denials.iter().map(Violation::to_string).collect()
}

#[track_caller]
fn assert_prefixes(found: &[String], prefixes: &[&str], request: &Request) {
    let matches = found.len() == prefixes.len()
        && found.iter().zip(prefixes).all(|(message, prefix)| message.starts_with(prefix));
    assert!(matches, "expected {prefixes:?}, found {found:#?} for {}", json!(request.object));
}
