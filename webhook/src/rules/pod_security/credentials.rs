//! Service accounts, their tokens, and Secrets. Those that come as volumes are in
//! [`super::volumes`].

use k8s_openapi::api::core::v1::Container;
use sandgate_tenancy::Policy;

use super::violation;
use crate::{
    Violation,
    input::RuleInput,
    pod::{Pod, items, text},
    violation::{quoted, step},
};

pub fn of_pod(Pod { spec, .. }: &Pod, policy: &Policy) -> Vec<Violation> {
    let mut found = Vec::new();
    if spec.automount_service_account_token != Some(false) && !policy.allow_service_account_token {
        let message = "mounts a token without `allow_service_account_token`; set it to false";
        found.push(violation("spec.automountServiceAccountToken", message));
    }
    for (field, account) in [
        ("spec.serviceAccountName", &spec.service_account_name),
        ("spec.serviceAccount", &spec.service_account),
    ] {
        let unlisted = |name: &&str| *name != "default" && !policy.service_accounts.contains(name);
        if let Some(name) = text(account).filter(unlisted) {
            let message = format!("{} is not among `service_accounts`; remove it", quoted(name));
            found.push(violation(field, message).because_of(name));
        }
    }
    found
}

/// A server names only its operator's pull secrets and the one that it makes for this sandbox.
pub fn pull_secrets(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let references = items(&pod.spec.image_pull_secrets).iter().filter(|_| !input.server_vouches());
    references
        .filter_map(|reference| secret("spec.imagePullSecrets", &reference.name, input.policy))
        .collect()
}

pub fn of_container(container: &Container, policy: &Policy) -> Vec<Violation> {
    let single = items(&container.env).iter().filter_map(|variable| {
        let reference = variable.value_from.as_ref()?.secret_key_ref.as_ref()?;
        secret(&format!("env[{}]", step(&variable.name)), &reference.name, policy)
    });
    let whole = items(&container.env_from)
        .iter()
        .filter_map(|source| secret("envFrom", &source.secret_ref.as_ref()?.name, policy));
    single.chain(whole).collect()
}

pub fn secret(field: &str, name: &str, policy: &Policy) -> Option<Violation> {
    (!policy.secrets.contains(name)).then(|| {
        let message = format!("the Secret {} is not among `secrets`; remove it", quoted(name));
        violation(field, message).because_of(name)
    })
}
