//! Which images are snapshots, and whose.
//!
//! A snapshot image is known by the form of its name, so it stays closed after its SandboxSnapshot has
//! gone. The registry's host plays no part, since a registry can have many.

use super::{PREFIX_DIGITS, violation};
use crate::{
    Context, Violation, input::RuleInput, pod::Pod, rules::duplicate_id::id_in_name,
    violation::quoted,
};

/// The last step of an image's name, its tag and its digest.
struct Reference<'a> {
    repository: &'a str,
    tag: &'a str,
    digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    fn of(image: &'a str) -> Self {
        let (name, digest) =
            image.split_once('@').map_or((image, None), |parts| (parts.0, Some(parts.1)));
        let last = name.rsplit('/').next().unwrap_or_default();
        let (repository, tag) = last.split_once(':').unwrap_or((last, "latest"));
        Self { repository, tag, digest }
    }

    /// A runtime goes by the digest, if there is one.
    fn key(&self) -> String {
        match self.digest {
            Some(digest) => format!("{}@{digest}", self.repository),
            None => format!("{}:{}", self.repository, self.tag),
        }
    }

    fn has_snapshot_tag(&self) -> bool {
        let Some(rest) = self.tag.strip_prefix("snap-") else { return false };
        let is_generation = |number: &str| number.parse::<u64>().is_ok();
        rest.strip_prefix("gen").is_some_and(is_generation) || (rest.len() == 32 && is_hex(rest))
    }

    /// Whether it is named after a sandbox that may be committed.
    fn has_snapshot_repository(&self) -> bool {
        let mut sandboxes =
            self.repository.match_indices('-').map(|(at, _)| &self.repository[..at]);
        let is_prefix = |start: &str| start.len() == PREFIX_DIGITS && is_hex(start);
        self.repository.split_once('.').is_some_and(|(start, _)| is_prefix(start))
            || sandboxes.any(|name| id_in_name(name).is_some())
    }
}

/// The keys under which [`crate::SnapshotImages`] finds one container of a finished snapshot.
pub fn snapshot_keys(image_uri: &str, digest: Option<&str>) -> Vec<String> {
    let reference = Reference::of(image_uri);
    let pinned = digest.map(|_| Reference { digest, ..reference }.key());
    [reference.repository.to_owned(), reference.key()].into_iter().chain(pinned).collect()
}

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let foreign = pod.images().filter_map(|image| {
        ownership(image.field, image.reference, input.namespace, input.context)
    });
    foreign.collect()
}

pub fn may_be_snapshot(image: &str, context: Context) -> bool {
    let reference = Reference::of(image);
    let namespaces = |key: &str| context.snapshots?.namespaces(key);
    let is_known = |key: &str| namespaces(key).is_some_and(|all| !all.is_empty());
    is_image_id(image)
        || reference.has_snapshot_tag()
        || match reference.digest {
            Some(_) => reference.has_snapshot_repository() || is_known(reference.repository),
            None => is_known(&reference.key()),
        }
}

/// Another namespace's snapshot and one that does not exist get the same response.
pub fn ownership(
    field: String,
    image: &str,
    namespace: &str,
    context: Context,
) -> Option<Violation> {
    let reference = Reference::of(image);
    let namespaces = |key: &str| context.snapshots?.namespaces(key);
    let what = match may_be_snapshot(image, context).then(|| namespaces(&reference.key())) {
        _ if is_image_id(image) => {
            "is an image id, which finds any image on the node; use its name"
        }
        None => return None,
        Some(Some(all)) if all == [namespace] => return None,
        Some(Some(_)) => {
            "is not the image of a finished snapshot in this namespace; use one that is"
        }
        Some(None) => {
            "is a snapshot, which needs `[kubernetes]` and a list of the cluster's snapshots \
                       to be checked; try again shortly, or ask the operator"
        }
    };
    Some(violation(field, format!("{} {what}", quoted(image))).because_of(image))
}

/// containerd takes the first few digits of an id for the whole, so ids can be guessed.
fn is_image_id(image: &str) -> bool {
    image.starts_with("sha256:") || (image.len() == 64 && is_hex(image))
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    const TAG: &str = "snap-00112233445566778899aabbccddeeff";

    fn running(image: &str) -> serde_json::Value {
        pod(json!({ "containers": [{ "name": "main", "image": image }] }))
    }

    fn with_snapshot(image: &str) -> World {
        let keys = snapshot_keys(image, Some("sha256:0a"));
        World { snapshot_keys_in_ns_b: keys, ..World::default() }
    }

    #[test]
    fn a_snapshot_runs_only_in_its_namespace_and_only_while_it_exists() {
        let repository = format!("{ID_IN_NS_B}-sandbox");
        let world = with_snapshot(&format!("registry.example/snapshots/{repository}:{TAG}"));
        for image in [
            format!("registry.example/snapshots/{repository}:{TAG}"),
            format!("mirror.example:443/{repository}:{TAG}"),
            format!("registry.example/snapshots/{repository}@sha256:0a"),
            format!("registry.example/snapshots/{repository}:other@sha256:0a"),
        ] {
            let denied = ["[snapshots] spec.template.spec."];
            world.expect(create("ns-b", running(&image)), &[]);
            world.expect(by(SERVER, create("ns-a", running(&image))), &denied);
            let volume = json!({ "volumes": [{ "name": "v", "image": { "reference": image } }] });
            world.expect(create("ns-a", pod(volume)), &denied);
            for gone in [World::default(), World { listed: false, ..World::default() }] {
                gone.expect(create("ns-a", running(&image)), &denied);
                gone.expect(update("ns-b", running(&image), running(&image)), &[]);
            }
        }
    }

    #[test]
    fn snapshots_are_told_from_other_images() {
        let world = with_snapshot("registry.example/custom:form");
        for (image, allowed) in [
            ("python:3.11", true),
            ("registry.example/app:snap-2027", true),
            ("registry.example/python3.11-slim@sha256:0a", true),
            ("registry.example/custom:other", true),
            ("registry.example/custom:form", false),
            ("registry.example/custom@sha256:0b", false),
            ("registry.example/dev-main:snap-gen2", false),
            ("registry.example/00000000000b.dev-main@sha256:0a", false),
            ("sha256:0a", false),
            (&"0a".repeat(32), false),
        ] {
            world.expect(
                create("ns-a", running(image)),
                if allowed { &[] } else { &["[snapshots]"] },
            );
        }
    }
}
