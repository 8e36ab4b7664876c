//! `snapshots`: no tenant runs, overwrites or shares another's snapshot image.
//!
//! The controller pushes all snapshots to one registry, as `<sandbox>-<container>:snap-…`, and the name
//! says nothing of the namespace. So only a sandbox whose name no other namespace can have or has had
//! may be paused or snapshotted, and [`images`] lets a pod run only its own namespace's snapshots.
//!
//! Restricts a sandbox's `metadata.name` and `spec.pause`, a snapshot's `metadata.name` and
//! `spec.sandboxName`, containers' names, and the pod label by which the controller finds what to commit.

pub mod images;

use uuid::Uuid;

use super::duplicate_id::id_in_name;
use crate::{
    Kind, Rule, Violation,
    input::RuleInput,
    pod::{self, OVERRIDES_FIELD, Pod},
    violation::quoted,
};

const SANDBOX_LABEL: &str = "batch-sandbox.sandbox.opensandbox.io/name";

const PREFIX_DIGITS: usize = 12;

/// The controller names a Job `<sandbox>-pause-unpause`, and retries for ever if that is over 63.
const MAX_NAME_BYTES: usize = 49;

/// Who may give a name. These are about the writer, and a stored object does not break them.
pub fn check_write(input: &RuleInput) -> Vec<Violation> {
    let name = input.object.json["metadata"]["name"].as_str().unwrap_or_default();
    let source = &input.object.json["spec"]["sandboxName"];
    let found = match (input.object.kind, input.old) {
        _ if input.is_unmanaged() || input.by_controller() => None,
        // Or a deleted sandbox's id could be taken, and with it the names of its images. An
        // administrator restores backups.
        (Kind::BatchSandbox, None) => {
            let is_taken =
                id_in_name(name).is_some() && !input.by_server() && !input.by_administrator();
            let message = "has the form of a server's id, which only the users in `[webhook] \
                           servers` may give; choose another";
            is_taken.then(|| violation("metadata.name", message))
        }
        // Resuming takes every container's image from the snapshot of that name, a sidecar's too.
        (Kind::SandboxSnapshot, None) => name.ends_with("-pause").then(|| {
            let message = "ends in `-pause`, which is for the controller's own; choose another";
            violation("metadata.name", message)
        }),
        (Kind::SandboxSnapshot, Some(old)) => (old.json["spec"]["sandboxName"] != *source)
            .then(|| violation("spec.sandboxName", "cannot change; make a new snapshot")),
        _ => None,
    };
    Vec::from_iter(found)
}

pub fn check(input: &RuleInput) -> Vec<Violation> {
    if input.is_unmanaged() {
        return Vec::new();
    }
    let (spec, name) = (&input.object.json["spec"], &input.object.json["metadata"]["name"]);
    let committed = match input.object.kind {
        Kind::BatchSandbox if spec["pause"] == true => source("spec.pause", name.as_str(), input),
        Kind::SandboxSnapshot => source("spec.sandboxName", spec["sandboxName"].as_str(), input),
        _ => None,
    };
    let overrides = pod::label_overrides(input.object).unwrap_or_default();
    let relabelled = overrides.get(SANDBOX_LABEL).map(|to| impostor(OVERRIDES_FIELD.into(), to));
    committed.into_iter().chain(relabelled).collect()
}

/// The controller overwrites the label on a BatchSandbox's own pods.
pub fn check_pod(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let label = pod.label(SANDBOX_LABEL).filter(|_| input.object.kind != Kind::BatchSandbox);
    let labelled = label.map(|name| impostor(format!("metadata.labels[{SANDBOX_LABEL}]"), name));
    // The controller takes the names from the template, which no API server has validated.
    let odd = pod.members().filter(|member| !member.container.name.bytes().all(is_in_dns_label));
    let message = "would be part of a snapshot's image name; use only a-z, 0-9 and `-`";
    let odd = odd.map(|member| violation(member.field("name"), message));
    labelled.into_iter().chain(odd).chain(images::check(pod, input)).collect()
}

fn is_in_dns_label(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')
}

/// What a tenant starts a sandbox's name with, before a dot, if it is to be committed: the last group of
/// the namespace's uid.
///
/// The namespace's name would not do, since a later tenant can get it. Nodes and the registry keep the
/// earlier images, and the controller calls a snapshot finished if it finds a leftover Job of its name.
fn prefix(namespace: Uuid) -> String {
    let digits = namespace.simple().to_string();
    digits[digits.len() - PREFIX_DIGITS..].to_owned()
}

/// Neither a prefix, an id nor a container's name has a dot, so these names cannot meet.
fn source(field: &str, sandbox: Option<&str>, input: &RuleInput) -> Option<Violation> {
    let sandbox = sandbox.unwrap_or_default();
    let own =
        input.context.namespaces.and_then(|all| all.get(input.namespace)).copied().map(prefix);
    let is_own = sandbox.split_once('.').is_some_and(|(start, _)| own.as_deref() == Some(start));
    if is_own && sandbox.len() > MAX_NAME_BYTES {
        let message = format!("needs a sandbox whose name has at most {MAX_NAME_BYTES} characters");
        return Some(violation(field, message));
    }
    (!is_own && id_in_name(sandbox).is_none()).then(|| {
        let or_named = own.map(|own| format!(", or create one with a name such as \"{own}.dev\""));
        let message = format!(
            "would push an image named after the sandbox {}, a name that other tenants can have \
             too; use a sandbox that a server made{}",
            quoted(sandbox),
            or_named.unwrap_or_default()
        );
        violation(field, message).because_of(sandbox)
    })
}

fn impostor(field: String, name: impl serde::Serialize) -> Violation {
    let message = "would let this pod stand in for a sandbox's own in a snapshot; leave the label \
                   batch-sandbox.sandbox.opensandbox.io/name to the controller";
    violation(field, message).because_of(name)
}

fn violation(field: impl Into<String>, message: impl Into<String>) -> Violation {
    Violation::new(Rule::Snapshots, field, message)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Request, testing::*};

    const ID: &str = "0d1f3b5e-7a19-4c2b-8e4d-6f8091a2b3c4";

    fn snapshot(name: &str, sandbox: &str) -> Request {
        let object = json!({ "metadata": { "name": name }, "spec": { "sandboxName": sandbox } });
        of_kind("SandboxSnapshot", create("ns-a", object))
    }

    #[test]
    fn only_a_name_that_no_other_namespace_can_have_is_committed() {
        let world = World::default();
        for (name, allowed) in [
            (ID, true),
            ("00000000000a.dev", true),
            (&format!("00000000000a.{}", "x".repeat(37)), false),
            ("dev", false),
            ("ns-a.dev", false),
            ("00000000000b.dev", false),
            ("00000000000a-dev", false),
            // With the container `7a19-…-sandbox`, this has the image name of the sandbox `ID`.
            ("0d1f3b5e", false),
        ] {
            let expected: &[_] = if allowed { &[] } else { &["[snapshots] spec."] };
            let sandbox =
                |pause| json!({ "metadata": { "name": name }, "spec": { "pause": pause } });
            world.expect(by(SERVER, update("ns-a", sandbox(false), sandbox(true))), expected);
            world.expect(snapshot("s", name), expected);
            world.expect(by(CONTROLLER, snapshot("s-pause", name)), expected);
            // One that was paused before the rule can be resumed.
            world.expect(update("ns-a", sandbox(true), sandbox(false)), &[]);
        }
    }

    #[test]
    fn a_later_namespace_of_the_same_name_has_other_names() {
        let mut world = World::default();
        world.namespaces.insert("ns-a".into(), Uuid::from_u128(0xc));
        world.expect(snapshot("s", "00000000000a.dev"), &["[snapshots] spec.sandboxName"]);
        world.expect(snapshot("s", "00000000000c.dev"), &[]);
        world.namespaces.clear();
        world.expect(snapshot("s", "00000000000c.dev"), &["[snapshots] spec.sandboxName"]);
        world.expect(snapshot("s", ID), &[]);
    }

    #[test]
    fn ids_are_the_servers_to_give_and_pause_snapshots_the_controllers() {
        let world = World::default();
        for name in [ID.to_owned(), format!("sandbox-{ID}")] {
            let mut named = create("ns-a", json!({ "metadata": { "name": name } }));
            world.expect(named.clone(), &["[snapshots] metadata.name"]);
            world.expect(by(SERVER, named.clone()), &[]);
            named.user_info.groups.push("system:masters".into());
            world.expect(named, &[]);
        }
        let pause = snapshot(&format!("{ID}-pause"), ID);
        world.expect(by(CONTROLLER, pause.clone()), &[]);
        world.expect(by(SERVER, pause.clone()), &["[snapshots] metadata.name"]);
        world.expect(pause, &["[snapshots] metadata.name"]);

        let of = |sandbox| json!({ "spec": { "sandboxName": sandbox } });
        let retarget = of_kind("SandboxSnapshot", update("ns-a", of(ID), of("00000000000a.mine")));
        world.expect(retarget, &["[snapshots] spec.sandboxName: cannot change"]);
    }

    #[test]
    fn a_containers_name_cannot_spell_another_sandboxs_image() {
        for (name, expected) in [("main-2", &[][..]), ("x/ns-b.dev-main", &["[snapshots] "])] {
            let containers = json!({ "containers": [{ "name": name, "image": "python" }] });
            World::default().expect(create("ns-a", pod(containers)), expected);
        }
    }

    #[test]
    fn no_other_pod_passes_for_a_sandboxs_own() {
        let world = World::default();
        let mut labelled = pod(json!({}));
        labelled["spec"]["template"]["metadata"] = json!({ "labels": { SANDBOX_LABEL: ID } });
        world.expect(create("ns-a", labelled.clone()), &[]);
        world.expect(of_kind("Pool", create("ns-a", labelled)), &["[snapshots] spec.template"]);
        let overrides = json!({ SANDBOX_LABEL: ID }).to_string();
        let annotations = json!({ "sandbox.opensandbox.io/pod-label-overrides": overrides });
        let overridden = json!({ "metadata": { "annotations": annotations } });
        world.expect(by(SERVER, create("ns-a", overridden)), &["[snapshots] metadata.annotations"]);
    }
}
