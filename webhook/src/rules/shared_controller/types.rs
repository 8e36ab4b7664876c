//! The Go types of OpenSandbox's three kinds, as in `apis/sandbox/v1alpha1` of its controller.
//! Every field is optional to Go, and one that it does not know is ignored.
#![expect(dead_code, reason = "the fields are decoded, and never read")]

use k8s_openapi::{
    api::core::v1::{EnvVar, PodTemplateSpec},
    apimachinery::pkg::{apis::meta::v1::Time, util::intstr::IntOrString},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use crate::go::{self, Undecodable};

#[derive(Clone, Copy)]
pub struct Decodes {
    pub check: fn(&Value) -> Result<(), Undecodable>,
    /// Whether its list items take memory once decoded.
    pub allocates: bool,
}

const fn typed<T: DeserializeOwned>() -> Decodes {
    Decodes { check: |json| go::decode::<T>(json).map(drop), allocates: true }
}

/// Go keeps each item as text.
const RAW_LIST: Decodes = Decodes { allocates: false, ..typed::<Vec<IgnoredAny>>() };

const SPEC: (&str, Decodes) = ("/spec", Decodes { allocates: false, ..typed::<AnyStruct>() });

pub const BATCH_SANDBOX: [(&str, Decodes); 11] = [
    SPEC,
    ("/spec/replicas", typed::<i32>()),
    ("/spec/poolRef", typed::<String>()),
    ("/spec/template", typed::<Box<PodTemplateSpec>>()),
    ("/spec/shardPatches", RAW_LIST),
    ("/spec/expireTime", typed::<Time>()),
    ("/spec/taskTemplate", typed::<TaskTemplateSpec>()),
    ("/spec/shardTaskPatches", RAW_LIST),
    ("/spec/taskResourcePolicyWhenCompleted", typed::<String>()),
    ("/spec/pause", typed::<bool>()),
    ("/status", typed::<BatchSandboxStatus>()),
];

pub const POOL: [(&str, Decodes); 7] = [
    SPEC,
    ("/spec/template", typed::<Box<PodTemplateSpec>>()),
    ("/spec/capacitySpec", typed::<CapacitySpec>()),
    ("/spec/scaleStrategy", typed::<RollingStrategy>()),
    ("/spec/updateStrategy", typed::<RollingStrategy>()),
    ("/spec/recycleStrategy", typed::<RecycleStrategy>()),
    ("/status", typed::<PoolStatus>()),
];

pub const SANDBOX_SNAPSHOT: [(&str, Decodes); 3] =
    [SPEC, ("/spec/sandboxName", typed::<String>()), ("/status", typed::<SandboxSnapshotStatus>())];

/// An annotation is read by `encoding/json`, which ignores letter case and decodes each of a repeated
/// field. So `pods` must be there in one spelling at most.
pub fn pods_in(text: &str) -> Option<usize> {
    #[derive(Deserialize)]
    struct Allocation {
        pods: Option<Vec<String>>,
        #[serde(flatten)]
        others: std::collections::BTreeMap<String, IgnoredAny>,
    }
    let Allocation { pods, others } = serde_json::from_str(text).ok()?;
    others
        .keys()
        .all(|name| name.to_uppercase() != "PODS")
        .then(|| pods.map_or(0, |pods| pods.len()))
}

#[derive(Deserialize)]
struct AnyStruct {}

#[derive(Deserialize)]
struct TaskTemplateSpec {
    spec: Option<TaskSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskSpec {
    process: Option<ProcessTask>,
    timeout_seconds: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ProcessTask {
    command: Option<Vec<String>>,
    args: Option<Vec<String>>,
    env: Option<Vec<EnvVar>>,
    working_dir: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BatchSandboxStatus {
    observed_generation: Option<i64>,
    replicas: Option<i32>,
    allocated: Option<i32>,
    ready: Option<i32>,
    task_running: Option<i32>,
    task_succeed: Option<i32>,
    task_failed: Option<i32>,
    task_pending: Option<i32>,
    task_unknown: Option<i32>,
    phase: Option<String>,
    pause_observed_generation: Option<i64>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: Option<String>,
    status: Option<String>,
    reason: Option<String>,
    message: Option<String>,
    last_transition_time: Option<Time>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CapacitySpec {
    buffer_max: Option<i32>,
    buffer_min: Option<i32>,
    pool_max: Option<i32>,
    pool_min: Option<i32>,
}

/// `ScaleStrategy` and `UpdateStrategy`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingStrategy {
    max_unavailable: Option<IntOrString>,
}

#[derive(Deserialize)]
struct RecycleStrategy {
    r#type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PoolStatus {
    observed_generation: Option<i64>,
    revision: Option<String>,
    total: Option<i32>,
    allocated: Option<i32>,
    available: Option<i32>,
    updated: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SandboxSnapshotStatus {
    phase: Option<String>,
    containers: Option<Vec<ContainerSnapshot>>,
    conditions: Option<Vec<Condition>>,
    source_pod_name: Option<String>,
    source_node_name: Option<String>,
    observed_generation: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerSnapshot {
    container_name: Option<String>,
    image_uri: Option<String>,
    image_digest: Option<String>,
}
