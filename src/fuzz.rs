//! What must hold for any input to the parsers that we wrote. Each function panics if it does not.
//!
//! `hack/fuzz` searches for such an input. The tests run those in `fuzz/seeds`, where a finding is kept.

use std::sync::LazyLock;

use http::{Method, Uri};
use jiff::Timestamp;
use sandgate_tenancy::{Directory, Source, TENANT_LABEL, file};
use sandgate_webhook::{Context, Operation, Request, Settings, Stage, decide, dry_run};
use serde_json::{Value, json};

use crate::{
    audit::{
        self, Record,
        chain::{Head, Key, is_sealed},
        read::Line,
    },
    gateway,
};

type Target = fn(&[u8]);

pub const TARGETS: [(&str, Target); 6] = [
    ("routes", routes),
    ("reviews", reviews),
    ("shards", shards),
    ("audit", audit_records),
    ("tokens", tokens),
    ("previews", gateway::fuzz::preview),
];

const TENANTS: &str = "tenants = [{ name = 'a', namespace = 'ns-a', api_keys = ['a'] }]";

static WORLD: LazyLock<(Directory, Settings)> = LazyLock::new(|| {
    let Ok(parsed) = file::parse(&Source::new("", TENANTS), &Default::default()) else { panic!() };
    (parsed.directory, Settings::default())
});

fn context() -> Context<'static> {
    Context {
        directory: &WORLD.0,
        settings: &WORLD.1,
        ids: None,
        snapshots: None,
        namespaces: None,
        now: Timestamp::UNIX_EPOCH,
    }
}

/// A method, a space and a URI.
fn routes(data: &[u8]) {
    let mut words = data.trim_ascii().splitn(2, |byte| *byte == b' ');
    if let (Some(Ok(method)), Some(Ok(uri))) =
        (words.next().map(Method::from_bytes), words.next().map(Uri::try_from))
    {
        gateway::fuzz::request_line(&method, &uri, &WORLD.0);
    }
}

fn tokens(data: &[u8]) {
    gateway::fuzz::token(data, &WORLD.0)
}

/// Stamps apply, and once is enough. A sandbox that is admitted is labelled and stays off the host.
fn reviews(data: &[u8]) {
    let Ok(mut request) = Request::parse(data) else { return };
    let patch = decide(Stage::Mutate, &request, context()).patch;
    if let Some(object) = &mut request.object {
        assert!(json_patch::patch(object, &patch).is_ok());
    }
    assert!(decide(Stage::Mutate, &request, context()).patch.is_empty());
    let decision = decide(Stage::Validate, &request, context());
    assert_eq!(json!(request.response(&decision))["response"]["uid"], request.uid);
    let _ = (request.is_clean_up(), request.has_shards_to_judge());
    let is_new = request.operation == Operation::Create && request.kind.kind == "BatchSandbox";
    if let Some(object) = request.object.filter(|_| is_new && decision.denials.is_empty()) {
        assert_eq!(request.namespace.as_deref(), Some("ns-a"));
        assert_eq!(object["metadata"]["labels"][TENANT_LABEL], "a");
        assert!(!reaches_host(&object["spec"]["template"], |name, wanted| name == wanted));
    }
}

/// The controller reads a patched pod without regard to letter case.
fn shards(data: &[u8]) {
    let Ok(patch) = serde_json::from_slice::<Value>(data) else { return };
    let main = json!({ "name": "main", "image": "python", "env": [{ "name": "A", "value": "1" }] });
    let pod = json!({ "containers": [main], "volumes": [{ "name": "v", "emptyDir": {} }] });
    let sandbox = json!({
        "apiVersion": "sandbox.opensandbox.io/v1alpha1",
        "kind": "BatchSandbox",
        "spec": { "template": { "spec": pod }, "shardPatches": [patch] },
    });
    if dry_run(&mut Request::create(sandbox, "ns-a", "someone"), context()).denials.is_empty() {
        assert!(!reaches_host(&patch, |name, wanted| name.to_lowercase() == wanted.to_lowercase()));
        let label = patch["metadata"]["labels"].get(TENANT_LABEL);
        assert!(label.is_none_or(|label| label == "a"));
    }
}

/// Reads the pod by itself, with none of the rules' code.
fn reaches_host(pod: &Value, is: fn(&str, &str) -> bool) -> bool {
    fn any(json: &Value, path: &[&str], is: fn(&str, &str) -> bool) -> bool {
        match (json, path) {
            (_, []) => *json == true || json.as_str().is_some_and(|text| text.starts_with('/')),
            (Value::Array(items), ["*", rest @ ..]) => items.iter().any(|item| any(item, rest, is)),
            (Value::Object(fields), [step, rest @ ..]) => {
                fields.iter().any(|(name, value)| is(name, step) && any(value, rest, is))
            }
            _ => false,
        }
    }
    let ways: [&[&str]; 5] = [
        &["spec", "hostPID"],
        &["spec", "hostNetwork"],
        &["spec", "automountServiceAccountToken"],
        &["spec", "containers", "*", "securityContext", "privileged"],
        &["spec", "volumes", "*", "hostPath", "path"],
    ];
    ways.iter().any(|path| any(pod, path, is))
}

/// As a line, the input passes for no keyed record. As a subject, it comes back from one ASCII line,
/// which no longer verifies once a byte has changed.
fn audit_records(data: &[u8]) {
    let Ok(key) = "k".repeat(32).parse::<Key>() else { panic!() };
    let verifies = |line: &[u8]| matches!(Line::parse(line), Line::Record(record) if is_sealed(record.json, &record.hash, Some(&key)));
    assert!(!verifies(data));
    let _ = String::from_utf8_lossy(data).parse::<Head>();

    let mut record = Record::new(audit::Source::Gateway, [127, 0, 0, 1].into());
    record.subject = Some((*String::from_utf8_lossy(data)).into());
    let mut line = Vec::new();
    Head::default().seal(&record, Some(&key), &mut line);
    assert!(verifies(&line) && line.iter().all(|byte| matches!(byte, b' '..=b'~')));
    let Line::Record(read) = Line::parse(&line) else { panic!() };
    assert_eq!(Some(&*read.subject), record.subject.as_deref());
    let at = data.iter().map(|byte| usize::from(*byte)).sum::<usize>() % line.len();
    line[at] ^= data.first().map_or(1, |byte| *byte.max(&1));
    assert!(!verifies(&line));
}

#[test]
fn every_seed_and_finding_passes() {
    for (name, target) in TARGETS {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR")));
        let seeds: Vec<_> = seeds.unwrap().map(|entry| entry.unwrap().path()).collect();
        assert!(!seeds.is_empty());
        for seed in seeds {
            println!("{}", seed.display());
            target(&std::fs::read(seed).unwrap());
        }
    }
}
