//! The server's installer and sidecar hold more than the policy grants, so nobody else may change
//! them, remove them, or change what they work with.

use std::collections::HashSet;

use serde_json::Value;

use super::{of_container, violation};
use crate::{
    ID_LABEL, Kind, Violation,
    fingerprint::Fingerprint,
    helper::Helper,
    input::RuleInput,
    pod::{self, List, Member, Pod, items},
};

/// The stored template's helpers, in a sandbox that has a server's id or where this writer could not
/// have written them.
#[derive(Default)]
pub struct Frozen(Vec<(String, Fingerprint)>);

impl Frozen {
    pub fn of(input: &RuleInput) -> Self {
        let old = input.old.filter(|old| old.kind == Kind::BatchSandbox && !input.by_server());
        let Some(Ok(old)) = old.and_then(pod::template) else { return Self::default() };
        let has_id =
            input.old.is_some_and(|old| old.json["metadata"]["labels"][ID_LABEL].is_string());
        let servers =
            helpers(&old).filter(|member| has_id || !of_container(&old, *member, input).is_empty());
        Self(servers.map(|member| (member.field(""), footprint(&old, member))).collect())
    }

    /// A snapshot takes a pool's pod for the sandbox's own, and resuming would give the sidecar that
    /// pod's image.
    pub fn check_pool(input: &RuleInput) -> Vec<Violation> {
        let pool = |json: &Value| json["spec"]["poolRef"].as_str().unwrap_or_default().to_owned();
        let joins = input.old.is_some_and(|old| pool(old.json) != pool(input.object.json));
        let message = "would let a pool's pod stand in for the server's containers; leave it out";
        let is_refused = joins && !input.by_controller() && !Self::of(input).0.is_empty();
        Vec::from_iter(is_refused.then(|| violation("spec.poolRef", message)))
    }

    pub fn check(&self, pod: &Pod) -> Vec<Violation> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let now: Vec<_> =
            helpers(pod).map(|member| (member.field(""), footprint(pod, member))).collect();
        let message = "is the server's, and only a server may change it, its volumes, what runs \
                       before it or what it shares; leave those as they are";
        let changed = self.0.iter().filter(|before| !now.contains(before));
        changed.map(|(field, _)| violation(field, message)).collect()
    }
}

/// A pod cannot have two containers of one name, so only the first of each matters.
fn helpers(pod: &Pod) -> impl Iterator<Item = Member<'_>> {
    let mut seen = HashSet::new();
    pod.members().filter(move |member| {
        Helper::named_like(*member).is_some() && seen.insert(&member.container.name)
    })
}

/// An earlier init container, or another volume, could leave a link for the privileged installer
/// to write through. A shared process namespace would open the sidecar's files.
fn footprint(pod: &Pod, member: Member) -> Fingerprint {
    let names: HashSet<_> = member.volume_names().collect();
    let volumes: Vec<_> =
        items(&pod.spec.volumes).iter().filter(|volume| names.contains(&*volume.name)).collect();
    let before = if member.list == List::Init { member.index } else { 0 };
    let earlier = &items(&pod.spec.init_containers)[..before];
    let shared = pod.spec.share_process_namespace == Some(true);
    Fingerprint::of((member.container, volumes, earlier, shared))
}
