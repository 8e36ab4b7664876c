//! `pod-security`: Kubernetes' Pod Security Standards, and no credentials of the cluster's.

mod annotations;
mod baseline;
mod credentials;
mod frozen;
mod restricted;
#[cfg(test)]
mod tests;
mod volumes;

use sandgate_tenancy::policy::Level;

pub use self::frozen::Frozen;
use crate::{
    Kind, Rule, Violation,
    helper::Helper,
    input::RuleInput,
    pod::{Member, Pod},
};

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let mut found = baseline::of_pod(pod, input.policy);
    if input.policy.pod_security == Level::Restricted {
        found.extend(restricted::of_pod(pod));
    }
    found.extend(credentials::of_pod(pod, input.policy));
    if !found.is_empty() {
        let work = pod.work(|_| true);
        found = found.into_iter().map(|violation| violation.because_of(work)).collect();
    }
    found.extend(credentials::pull_secrets(pod, input));
    found.extend(annotations::check(pod, input));
    found.extend(volumes::check(pod, input));
    for member in pod.members() {
        found.extend(of_container(pod, member, input));
    }
    found
}

fn of_container(pod: &Pod, member: Member, input: &RuleInput) -> Vec<Violation> {
    let helper = input.helper(member);
    let mut found = baseline::of_container(member.container, helper, input.policy);
    // The server's own containers run as root, and an operator cannot change that.
    if input.policy.pod_security == Level::Restricted && helper.is_none() {
        found.extend(restricted::of_container(member.container, pod, input.policy));
    }
    found.extend(credentials::of_container(member.container, input.policy));
    if found.is_empty() {
        return found;
    }
    let work = pod.work(|other| (other.list, other.index) == (member.list, member.index));
    let unvouched = input.object.kind == Kind::BatchSandbox && !input.by_server();
    let hint = match Helper::named_like(member) {
        Some(_) if unvouched => " (only the users in `[webhook] servers` may write this container)",
        _ => "",
    };
    let place = |mut violation: Violation| {
        violation.message.push_str(hint);
        violation.because_of(work).under(&member.field(""))
    };
    found.into_iter().map(place).collect()
}

fn violation(field: impl Into<String>, message: impl Into<String>) -> Violation {
    Violation::new(Rule::PodSecurity, field, message)
}
