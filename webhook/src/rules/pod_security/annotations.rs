//! A pod's annotations. Network plugins, container runtimes, cloud agents and the OpenSandbox
//! controller all take orders from them: another network, a chosen address, a device, a cloud role,
//! `hostPID` for a snapshot. No list of those could be complete, so the harmless ones are listed.

use super::violation;
use crate::{Kind, Violation, input::RuleInput, pod::Pod, violation::step};

/// The starts of keys that give a pod nothing.
const HARMLESS: [&str; 19] = [
    // The baseline judges these.
    "container.apparmor.security.beta.kubernetes.io/",
    // Written by OpenSandbox's server, by tools, and by the cluster's own admission.
    "opensandbox.io/",
    "app.kubernetes.io/",
    "argocd.argoproj.io/tracking-id",
    "batch.kubernetes.io/",
    "checksum/",
    "helm.sh/",
    "meta.helm.sh/",
    "kubectl.kubernetes.io/",
    "kubernetes.io/change-cause",
    "kubernetes.io/description",
    "kubernetes.io/limit-ranger",
    "openshift.io/scc",
    "seccomp.security.alpha.kubernetes.io/pod",
    "security.openshift.io/validated-scc-subject-type",
    // These ask to be left alone.
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "karpenter.sh/do-not-disrupt",
    "fluentbit.io/exclude",
    // Where on the pod itself to scrape.
    "prometheus.io/",
];

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    // A caller cannot get an annotation past a server, so those are from the operator's template.
    if input.server_vouches() || is_noted_by_the_cluster(input) {
        return Vec::new();
    }
    let is_allowed = |key: &str| {
        // Kubernetes keeps keys with no prefix for users. Runtimes use dotted ones all the same.
        !key.contains(['/', '.'])
            || HARMLESS.iter().any(|start| key.starts_with(start))
            || input.policy.pod_annotations.contains(key)
    };
    let unlisted = pod.metadata.annotations.iter().flatten().filter(|(key, _)| !is_allowed(key));
    let message = "is not among `pod_annotations`, and an annotation can give a pod another network, \
                   address or privilege; remove it, or ask the operator";
    let found = unlisted.map(|(key, value)| {
        violation(format!("metadata.annotations[{}]", step(key)), message).because_of(value)
    });
    found.collect()
}

/// Network plugins write on a running pod what they have given it.
fn is_noted_by_the_cluster(input: &RuleInput) -> bool {
    let is_platform = match input.user.account_namespace() {
        Some(namespace) => input.context.directory.owner(namespace).is_none(),
        None => input.user.username.starts_with("system:"),
    };
    input.object.kind == Kind::Pod && input.old.is_some() && is_platform
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::testing::*;

    fn annotated(key: &str) -> Value {
        let mut sandbox = pod(json!({}));
        sandbox["spec"]["template"]["metadata"] = json!({ "annotations": { key: "x" } });
        sandbox
    }

    #[test]
    fn an_annotation_that_may_give_orders_must_be_listed() {
        let denied = ["[pod-security] spec.template.metadata.annotations["];
        for key in [
            "k8s.v1.cni.cncf.io/networks",
            "v1.multus-cni.io/default-network",
            "cni.projectcalico.org/ipAddrs",
            "ovn.kubernetes.io/ip_address",
            "io.katacontainers.config.hypervisor.path",
            "sandbox.opensandbox.io/checkpoint-provider",
        ] {
            let world = World::with(&format!("pod_annotations = ['{key}']"));
            world.expect(create("ns-a", annotated(key)), &[]);
            world.expect(create("ns-b", annotated(key)), &denied);
            world.expect(by(SERVER, create("ns-b", annotated(key))), &[]);
            world.expect(by(SERVER, of_kind("Pool", create("ns-b", annotated(key)))), &denied);
            let patch = json!({ "metadata": { "annotations": { key: "x" } } });
            world.expect(create("ns-b", sharded(pod(json!({})), patch)), &["[pod-security]"]);
        }
        for key in
            ["note", "opensandbox.io/extensions.x", "kubectl.kubernetes.io/default-container"]
        {
            World::default().expect(create("ns-a", annotated(key)), &[]);
        }
    }

    #[test]
    fn a_network_plugin_may_annotate_a_running_pod_and_a_tenant_may_not() {
        let [old, new] = ["note", "k8s.ovn.org/pod-networks"]
            .map(|key| annotated(key)["spec"]["template"].take());
        for (user, expected) in [
            ("system:serviceaccount:kube-system:cni", &[][..]),
            ("system:node:n1", &[]),
            ("system:serviceaccount:ns-a:ci", &["[pod-security]"]),
            ("someone", &["[pod-security]"]),
        ] {
            let write = of_kind("Pod", update("ns-a", old.clone(), new.clone()));
            World::default().expect(by(user, write), expected);
        }
    }
}
