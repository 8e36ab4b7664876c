//! Volumes that reach the host, a token or a Secret.

use sandgate_tenancy::{Policy, policy::Level};

use super::{credentials::secret, violation};
use crate::{
    Violation,
    input::RuleInput,
    pod::{Pod, Volume, items, volume_field},
    rules::storage::LOCAL_TYPES,
    violation::quoted,
};

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let mut found = Vec::new();
    for volume in pod.volumes() {
        let mut own = reach(volume, input.policy);
        let secrets = secrets(volume, input.policy);
        if !secrets.is_empty() && !is_for_helpers(volume, pod, input) {
            own.extend(secrets);
        }
        if !own.is_empty() {
            let fingerprint = pod.use_of(volume);
            found.extend(own.into_iter().map(|violation| violation.because_of(fingerprint)));
        }
    }
    found
}

/// The egress sidecar's signing key and CA, which the caller's container cannot read.
fn is_for_helpers(volume: Volume, pod: &Pod, input: &RuleInput) -> bool {
    let mut users = pod.members().filter(|member| member.uses(volume)).peekable();
    volume.types().eq(["secret"])
        && users.peek().is_some()
        && users.all(|member| input.helper(member).is_some())
}

fn reach(volume: Volume, policy: &Policy) -> Vec<Violation> {
    let mut found = Vec::new();
    if let Some(path) = volume.host_path.as_ref().map(|host| &host.path)
        && (!policy.host_paths.contains(path) || path.split('/').any(|part| part == ".."))
    {
        let message = format!("{} is not among `host_paths`; use a claim", quoted(path));
        found.push(violation(volume_field(volume, "hostPath"), message));
    }
    let mut sources = volume.projected.iter().flat_map(|projected| items(&projected.sources));
    if !policy.allow_service_account_token
        && sources.any(|source| {
            source.service_account_token.is_some() || source.pod_certificate.is_some()
        })
    {
        let message = "mounts the pod's identity without `allow_service_account_token`; remove it";
        found.push(violation(volume_field(volume, "projected"), message));
    }
    if policy.pod_security == Level::Restricted {
        for name in volume.types() {
            if !matches!(name, "csi" | "hostPath") && !LOCAL_TYPES.contains(&name) {
                let message = "breaks the restricted level; use a claim";
                found.push(violation(volume_field(volume, name), message));
            }
        }
    }
    found
}

/// Every type of volume names its Secret in one of the same few fields.
fn secrets(volume: Volume, policy: &Policy) -> Vec<Violation> {
    let mut found = Vec::new();
    for (kind, source) in volume.json.as_object().into_iter().flatten() {
        let projected = source["sources"].as_array().into_iter().flatten();
        let direct = [&source["secretRef"]["name"], &source["nodePublishSecretRef"]["name"]];
        let names = projected.map(|source| &source["secret"]["name"]).chain(direct);
        for name in names.chain([&source["secretName"]]).filter_map(|name| name.as_str()) {
            found.extend(secret(&volume_field(volume, kind), name, policy));
        }
    }
    found
}
