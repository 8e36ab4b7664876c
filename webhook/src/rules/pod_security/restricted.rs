//! What the restricted standard of Kubernetes 1.34 adds to the baseline. Volume types are in
//! [`super::volumes`].

use k8s_openapi::api::core::v1::{Container, PodSecurityContext, SecurityContext};
use sandgate_tenancy::Policy;

use super::{baseline, violation};
use crate::{
    Violation,
    pod::{Pod, items},
    violation::quoted,
};

pub fn of_pod(pod: &Pod) -> Vec<Violation> {
    let Some(context) = &pod.spec.security_context else { return Vec::new() };
    let needs = [
        (context.run_as_non_root != Some(false), "runAsNonRoot", "set it to true"),
        (context.run_as_user != Some(0), "runAsUser", "use a user other than 0"),
    ];
    unmet(needs).map(|violation| violation.under("spec")).collect()
}

pub fn of_container(container: &Container, pod: &Pod, policy: &Policy) -> Vec<Violation> {
    let (no_context, no_pod_context) = (SecurityContext::default(), PodSecurityContext::default());
    let own = container.security_context.as_ref().unwrap_or(&no_context);
    let inherited = pod.spec.security_context.as_ref().unwrap_or(&no_pod_context);
    let non_root = own.run_as_non_root.or(inherited.run_as_non_root) == Some(true);
    let mut found: Vec<_> = unmet([
        (non_root, "runAsNonRoot", "set it to true, here or on the pod"),
        (own.run_as_user != Some(0), "runAsUser", "use a user other than 0"),
    ])
    .collect();
    // The rest are Linux's, and a kubelet on Linux refuses such a pod.
    if pod.spec.os.as_ref().is_some_and(|os| os.name == "windows") {
        return found;
    }

    let seccomp = own.seccomp_profile.is_some() || inherited.seccomp_profile.is_some();
    let mut dropped = own.capabilities.iter().flat_map(|capabilities| items(&capabilities.drop));
    found.extend(unmet([
        (
            own.allow_privilege_escalation == Some(false),
            "allowPrivilegeEscalation",
            "set it to false",
        ),
        (seccomp, "seccompProfile", "set its type to RuntimeDefault, here or on the pod"),
        (dropped.any(|capability| capability == "ALL"), "capabilities.drop", "drop ALL"),
    ]));
    // The baseline has reported any capability that is not on its list.
    for capability in own.capabilities.iter().flat_map(|capabilities| items(&capabilities.add)) {
        let allowed = capability == "NET_BIND_SERVICE" || policy.capabilities.contains(capability);
        if !allowed && baseline::CAPABILITIES.contains(&&**capability) {
            found.extend(unmet([(
                false,
                "capabilities.add",
                &*format!("remove {}", quoted(capability)),
            )]));
        }
    }
    found
}

fn unmet<const N: usize>(needs: [(bool, &str, &str); N]) -> impl Iterator<Item = Violation> {
    needs.into_iter().filter(|(met, ..)| !met).map(|(_, field, fix)| {
        violation(format!("securityContext.{field}"), format!("breaks the restricted level; {fix}"))
    })
}
