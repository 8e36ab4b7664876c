//! Which live pod holds which address.
//!
//! A pod is live while one of its containers runs. Its status keeps the address after that, when the
//! network plugin has long given it to another.

use std::{net::IpAddr, sync::Arc, time::Duration};

use dashmap::DashMap;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{Client, api::ApiResource};
use serde::Deserialize;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    Collection,
    collection::Object,
    index::{Freshness, Index, Writer},
};

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// A pod that was looked up has ended if a current watch does not show it for this many seconds.
const UNSEEN_SECONDS: u32 = 3;

pub struct Pod {
    pub uid: Uuid,
    pub namespace: Box<str>,
    pub address: IpAddr,
    /// The uid of the BatchSandbox that made it.
    pub sandbox: Option<Uuid>,
    /// Its name, if a Pool made it.
    pub name_in_pool: Option<Box<str>>,
    pub deleted: bool,
    /// When its last container started, and so when it is last known to have had the address. Absent
    /// for a pod in the node's network, which shares the node's address.
    claimed_at: Option<Timestamp>,
    ended: CancellationToken,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    host_network: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    #[serde(rename = "podIP")]
    pod_ip: String,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
struct ContainerState {
    running: Option<Running>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<String>,
}

impl Pod {
    /// `None` unless it is live.
    pub fn of(Object { metadata, spec, status }: Object<PodSpec, PodStatus>) -> Option<Self> {
        let status = status?;
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let running = containers.filter_map(|container| container.state.running.as_ref());
        let started =
            running.map(|running| running.started_at.as_ref().and_then(|time| time.parse().ok()));
        let started: Timestamp = started.max()?.unwrap_or_default();
        let owner = metadata.owner_references.iter().find(|owner| owner.controller);
        let of_kind = |kind| owner.filter(|owner| owner.kind == kind);
        Some(Self {
            uid: metadata.uid,
            address: status.pod_ip.parse::<IpAddr>().ok()?.to_canonical(),
            sandbox: of_kind("BatchSandbox").and_then(|owner| owner.uid.parse().ok()),
            name_in_pool: of_kind("Pool").map(|_| metadata.name.as_str().into()),
            namespace: metadata.namespace.into(),
            deleted: metadata.deletion_timestamp.is_some(),
            claimed_at: spec.is_none_or(|spec| !spec.host_network).then_some(started),
            ended: CancellationToken::new(),
        })
    }

    /// The status of a pod whose node is lost or slow goes on claiming its address. The later claim
    /// counts, and of two in one second neither.
    fn yields_to(&self, other: &Self) -> bool {
        let is_later = |(own, others): (Timestamp, Timestamp)| others >= own;
        self.uid != other.uid && self.claimed_at.zip(other.claimed_at).is_some_and(is_later)
    }
}

#[derive(Default)]
pub struct Pods {
    by_address: DashMap<IpAddr, Vec<Arc<Pod>>>,
    pub freshness: Freshness,
}

impl Pods {
    pub fn watch(client: &Client) -> Arc<Self> {
        Writer::follow(collection(client, None).fields(UNFINISHED))
    }

    /// The `wanted` pod that holds this address, as the watch shows it.
    pub fn holder(&self, address: IpAddr, wanted: impl Fn(&Pod) -> bool) -> Option<Arc<Pod>> {
        let claims = self.by_address.get(&address)?;
        claims
            .iter()
            .find(|pod| wanted(pod) && !claims.iter().any(|claim| pod.yields_to(claim)))
            .cloned()
    }

    /// The same, as the API server shows it now.
    pub async fn look_up(
        &self,
        client: &Client,
        namespace: &str,
        address: IpAddr,
        wanted: impl Fn(&Pod) -> bool,
    ) -> kube::Result<Option<Arc<Pod>>> {
        let mut claims = Vec::new();
        let at_address = collection(client, Some(namespace))
            .fields(&format!("{UNFINISHED},status.podIP={address}"));
        at_address.each(|object| claims.extend(Pod::of(object).map(Arc::new))).await?;
        let found = claims.iter().find(|pod| wanted(pod)).cloned();
        claims.extend(
            self.by_address.get(&address).iter().flat_map(|watched| watched.iter().cloned()),
        );
        Ok(found.filter(|pod| !claims.iter().any(|claim| pod.yields_to(claim))))
    }

    /// Completes once the pod is no longer live at that address.
    pub async fn ended(&self, pod: &Pod) {
        let mut unseen = 0;
        while unseen <= UNSEEN_SECONDS && !pod.ended.is_cancelled() {
            let claims = self.by_address.get(&pod.address);
            let watched =
                claims.and_then(|all| all.iter().find(|claim| claim.uid == pod.uid).cloned());
            if let Some(watched) = watched {
                return watched.ended.cancelled().await;
            }
            // The watch has yet to bring it, or has missed its short life.
            Box::pin(sleep(Duration::from_secs(1))).await;
            unseen += u32::from(self.freshness.is_current());
        }
    }
}

fn collection(client: &Client, namespace: Option<&str>) -> Collection {
    Collection::new(client, &ApiResource::erase::<v1::Pod>(&()), namespace)
}

impl Index for Pods {
    const KIND: &str = "pods";
    type Spec = PodSpec;
    type Status = PodStatus;
    type Key = IpAddr;

    fn insert(&self, object: Object<PodSpec, PodStatus>) -> Option<Vec<IpAddr>> {
        let mut pod = Pod::of(object)?;
        let address = pod.address;
        let mut claims = self.by_address.entry(address).or_insert_with(|| Vec::with_capacity(1));
        if let Some(at) = claims.iter().position(|claim| claim.uid == pod.uid) {
            pod.ended = claims.swap_remove(at).ended.clone();
        }
        claims.push(Arc::new(pod));
        Some(vec![address])
    }

    fn remove(&self, uid: Uuid, address: &IpAddr) {
        self.by_address.remove_if_mut(address, |_, claims| {
            claims.extract_if(.., |pod| pod.uid == uid).for_each(|pod| pod.ended.cancel());
            claims.is_empty()
        });
    }

    fn freshness(&self) -> &Freshness {
        &self.freshness
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::{Value, json};

    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 1));

    fn running_since(second: u8) -> Value {
        json!({ "running": { "startedAt": format!("2026-01-01T00:00:{second:02}Z") } })
    }

    fn pod(uid: u128, state: Value, host_network: bool) -> Object<PodSpec, PodStatus> {
        let status = json!({ "podIP": ADDRESS, "containerStatuses": [{ "state": state }] });
        let (metadata, spec) =
            (json!({ "uid": Uuid::from_u128(uid) }), json!({ "hostNetwork": host_network }));
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status }))
            .unwrap()
    }

    fn holder(pods: &Pods, uid: u128) -> Option<Arc<Pod>> {
        pods.holder(ADDRESS, |pod| pod.uid.as_u128() == uid)
    }

    #[test]
    fn a_pod_holds_its_address_until_its_last_container_ends() {
        let mut writer = Writer::<Pods>::new();
        let pods = writer.index.clone();
        writer.apply(pod(1, running_since(1), false));
        let first = holder(&pods, 1).unwrap();
        writer.apply(pod(1, running_since(2), false));
        assert!(pods.ended(&first).now_or_never().is_none());
        writer.apply(pod(1, json!({ "terminated": {} }), false));
        assert!(pods.ended(&first).now_or_never().is_some() && pods.by_address.is_empty());
    }

    #[test]
    fn of_two_claims_the_later_counts() {
        for (second, host_network, expected) in [
            (9, false, [false, true]),
            (5, false, [false, false]),
            (1, false, [true, false]),
            (9, true, [true, true]),
        ] {
            let mut writer = Writer::<Pods>::new();
            writer.apply(pod(1, running_since(5), host_network));
            writer.apply(pod(2, running_since(second), host_network));
            assert_eq!([1, 2].map(|uid| holder(&writer.index, uid).is_some()), expected);
        }
    }
}
