//! `fence`: what was provisioned for a tenant stays as it is.
//!
//! Restricts a namespace's tenant labels, the objects named `sandgate` in it, further
//! NetworkPolicies, a Service's `externalIPs`, a claim's choice of volume, and the mark of the
//! OpenSandbox controller's Jobs. Claims get the rule `storage`.

#[cfg(test)]
mod tests;

use json_patch::Patch;
use sandgate_tenancy::{
    Policy, TENANT_LABEL,
    resources::{
        DATA_SINCE_LABEL, GROUP, NotReady, OWNER_LABEL, PEERS_POLICY, PROVISIONED, TENANT_ID_LABEL,
        check_validity,
    },
};
use serde_json::{Value, json};

use super::storage::{CLASS_ANNOTATION, chosen_volumes, claim_class};
use crate::{Context, Request, Rule, Violation, review::GroupVersionKind, stamp::add};

pub const NAMESPACE_LABELS: [&str; 4] =
    [TENANT_LABEL, TENANT_ID_LABEL, OWNER_LABEL, DATA_SINCE_LABEL];

/// On the pod template of a Job that the OpenSandbox controller made. Kubernetes makes the pod, so
/// nothing else tells a snapshot's pod, which mounts the node's runtime, from a tenant's.
const CONTROLLERS_MARK: &str = "sandgate.io/made-by-controller";
const MARK_PATH: [&str; 5] = ["spec", "template", "metadata", "annotations", CONTROLLERS_MARK];

const JOB_CONTROLLERS: [&str; 2] =
    ["system:serviceaccount:kube-system:job-controller", "system:kube-controller-manager"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guarded {
    Namespace,
    NetworkPolicy,
    /// A ResourceQuota, a LimitRange or a RoleBinding.
    Provisioned,
    Job,
    Claim,
    Service,
    /// A Tenant or a Project.
    Owner,
}

impl Guarded {
    pub fn of(kind: &GroupVersionKind) -> Option<Self> {
        if kind.group == GROUP && matches!(&*kind.kind, "Tenant" | "Project") {
            return Some(Self::Owner);
        }
        let kinds = [
            ("", "Service", Self::Service),
            ("", "Namespace", Self::Namespace),
            ("networking.k8s.io", "NetworkPolicy", Self::NetworkPolicy),
            ("", "ResourceQuota", Self::Provisioned),
            ("", "LimitRange", Self::Provisioned),
            ("rbac.authorization.k8s.io", "RoleBinding", Self::Provisioned),
            ("batch", "Job", Self::Job),
            ("", "PersistentVolumeClaim", Self::Claim),
        ];
        kinds.into_iter().find(|(group, name, _)| kind.is(group, name)).map(|(.., guarded)| guarded)
    }
}

fn by_controller(request: &Request, context: Context) -> bool {
    context.settings.controllers.contains(&request.user_info.username)
}

/// Its template was judged already, as part of a BatchSandbox or a Pool, or is a snapshot's.
pub fn is_controllers_pod(request: &Request, context: Context) -> bool {
    let metadata = request.object.as_ref().map_or(&Value::Null, |pod| &pod["metadata"]);
    let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
    let of_marked_job = JOB_CONTROLLERS.contains(&&*request.user_info.username)
        && metadata["annotations"][CONTROLLERS_MARK].is_string()
        && owners.any(|owner| owner["kind"] == "Job" && owner["controller"] == true);
    request.kind.is("", "Pod") && (by_controller(request, context) || of_marked_job)
}

pub fn stamp(guarded: Guarded, request: &Request, context: Context) -> Patch {
    let made =
        guarded == Guarded::Job && request.old_object.is_none() && by_controller(request, context);
    let Some(job) = request.object.as_ref().filter(|_| made) else { return Patch::default() };
    let depth =
        (1..MARK_PATH.len()).take_while(|steps| at(job, &MARK_PATH[..*steps]).is_object()).count();
    Patch(vec![add(&MARK_PATH, depth, json!("true"))])
}

fn at<'a>(json: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(json, |json, step| &json[step])
}

pub fn check(
    guarded: Guarded,
    request: &Request,
    policy: &Policy,
    context: Context,
) -> Vec<Violation> {
    let [old, new] = [&request.old_object, &request.object]
        .map(|object| object.as_ref().unwrap_or(&Value::Null));
    let trusted = context.settings.is_administrator(&request.user_info);
    let violation = |field: &str, what: &str| {
        Violation::new(Rule::Fence, field, format!("{what}; ask one of `[webhook] administrators`"))
    };
    let is_ours = |object: &Value| {
        object["metadata"]["name"]
            .as_str()
            .is_some_and(|name| [PROVISIONED, PEERS_POLICY, "sandgate-inherit"].contains(&name))
    };
    match guarded {
        Guarded::Claim => {
            let [before, class] = [old, new].map(|claim| {
                claim["metadata"]["annotations"][CLASS_ANNOTATION]
                    .as_str()
                    .or(claim["spec"]["storageClassName"].as_str())
            });
            let is_new = old.is_null() || (before.is_some() && before != class);
            let class =
                claim_class("spec.storageClassName".into(), class, policy).filter(|_| is_new);
            // Only Kubernetes can change these later, by filling in the volume.
            let chosen = chosen_volumes(new).filter(|_| old.is_null() && !trusted);
            let chosen = chosen.map(|field| violation(field, "could name another tenant's volume"));
            class.into_iter().chain(chosen).collect()
        }
        // An invalid one grants nothing. One that is so already can be repaired in steps.
        Guarded::Owner if !new.is_null() => {
            let [before, now] =
                [old, new].map(|object| check_validity(object, context.directory).err());
            let message = |not_ready: NotReady| {
                format!("would take it out of service: {}", not_ready.message)
            };
            let not_ready = now.filter(|_| before.is_none()).map(message);
            Vec::from_iter(not_ready.map(|message| Violation::new(Rule::Fence, "spec", message)))
        }
        Guarded::Owner => {
            let policies = ["spec", "status"].map(|part| old[part]["deletionPolicy"].as_str());
            let message =
                "is Retain, but the namespace would still be deleted; wait until this is ready";
            let loses_data = policies == [Some("Retain"), Some("Delete")];
            Vec::from_iter(
                loses_data.then(|| Violation::new(Rule::Fence, "spec.deletionPolicy", message)),
            )
        }
        Guarded::Job => {
            let marked = [old, new].iter().any(|job| !at(job, &MARK_PATH).is_null());
            let forged = marked && !by_controller(request, context) && old["spec"] != new["spec"];
            let message =
                "is marked as the OpenSandbox controller's, and only it may write such a Job";
            Vec::from_iter(forged.then(|| Violation::new(Rule::Fence, "spec", message)))
        }
        _ if trusted => Vec::new(),
        Guarded::Namespace => {
            let changed =
                |key: &&str| old["metadata"]["labels"][key] != new["metadata"]["labels"][key];
            let labels = NAMESPACE_LABELS.into_iter().filter(changed);
            labels
                .map(|key| {
                    violation(&format!("metadata.labels[{key}]"), "says whose namespace this is")
                })
                .collect()
        }
        Guarded::Service => {
            let [before, now] = [old, new].map(|service| &service["spec"]["externalIPs"]);
            let captures = !now.is_null() && now != before;
            Vec::from_iter(
                captures
                    .then(|| violation("spec.externalIPs", "could capture other tenants' traffic")),
            )
        }
        _ if is_ours(old) || is_ours(new) => {
            vec![violation("metadata.name", "is that of an object which sandgate provisions")]
        }
        Guarded::NetworkPolicy if old["spec"] != new["spec"] => {
            let what = "reaches beyond this namespace";
            openings(new).map(|rules| violation(&format!("spec.{rules}"), what)).collect()
        }
        _ => Vec::new(),
    }
}

/// The directions in which a NetworkPolicy names anything but pods of its own namespace. Policies
/// only ever add to each other, and a namespace that is named may later be another tenant's.
pub fn openings(policy: &Value) -> impl Iterator<Item = &'static str> {
    let is_inside = |peer: &Value| peer["ipBlock"].is_null() && peer["namespaceSelector"].is_null();
    let opens = move |(rules, peers): &(&str, &str)| {
        policy["spec"][rules].as_array().into_iter().flatten().any(|rule| {
            rule[peers]
                .as_array()
                .is_none_or(|peers| peers.is_empty() || !peers.iter().all(is_inside))
        })
    };
    [("ingress", "from"), ("egress", "to")].into_iter().filter(opens).map(|(rules, _)| rules)
}
