//! Which changes to Tenants, Projects and Memberships each replica has in force.
//!
//! A replica says so in a Lease of its own. One that is cut off from the API server goes on accepting
//! a deleted key and cannot renew that Lease, so the command that deleted the key can tell.

use std::{collections::BTreeMap, env, time::Duration};

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{registry::short_hash, resources::Views};
use crate::{
    k8s::{Collection, Metadata},
    util::supervisor,
};

const LABEL: &str = "sandgate.io/replica";

const RENEW: Duration = Duration::from_secs(10);
const GATHER: Duration = Duration::from_millis(200);
const LOOKUP: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

/// A replica that has not reported for so long is cut off, or gone.
const SILENT: SignedDuration = SignedDuration::from_secs(30);

pub struct Report {
    leases: Api<Lease>,
    name: String,
    withdrawn: CancellationToken,
}

impl Report {
    pub fn start(client: Client, namespace: &str, views: Views) -> Self {
        let host = gethostname::gethostname().display().to_string();
        // The same after a restart, so that a crash leaves no Lease behind.
        let process = format!("{host} {:?} {:?}", env::current_dir().ok(), env::args_os());
        let name = format!("sandgate-replica-{}", short_hash(&process, 12));
        let pods = Collection::new(&client, &ApiResource::erase::<Pod>(&()), Some(namespace));
        let (leases, withdrawn) = (Api::namespaced(client, namespace), CancellationToken::new());
        let ours =
            Self { leases: leases.clone(), name: name.clone(), withdrawn: withdrawn.clone() };
        supervisor::spawn("reporting what is in force", async move {
            let reporting = ours.keep_reporting(&host, pods, &views);
            ours.withdrawn.run_until_cancelled(reporting).await;
            std::future::pending().await
        });
        Self { leases, name, withdrawn }
    }

    pub async fn withdraw(self) {
        self.withdrawn.cancel();
        let _ = self.leases.delete(&self.name, &DeleteParams::default()).await;
    }

    async fn keep_reporting(&self, host: &str, pods: Collection, views: &Views) {
        let (mut changes, mut failing, mut owners) = (views.subscribe(), false, None);
        loop {
            if owners.is_none() {
                owners =
                    timeout(LOOKUP, own_pod(pods.clone(), host)).await.ok().and_then(Result::ok);
            }
            if let Some(versions) = Option::as_ref(&views.get()).map(|view| view.versions.clone()) {
                let versions = versions.map(|(kind, version)| (annotation(kind), version));
                let outcome = self.write(host, &owners, versions.into()).await;
                if let (Err(error), false) = (&outcome, failing) {
                    warn!(%error, "cannot write this replica's Lease, so commands cannot confirm a change");
                }
                failing = outcome.is_err();
            }
            let _ = timeout(if failing { GATHER * 5 } else { RENEW }, changes.changed()).await;
            sleep(GATHER).await;
        }
    }

    async fn write(
        &self,
        host: &str,
        owners: &Option<Value>,
        versions: BTreeMap<String, String>,
    ) -> kube::Result<Lease> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": { "name": self.name, "labels": { LABEL: "true" }, "annotations": versions, "ownerReferences": owners },
            "spec": { "holderIdentity": host, "renewTime": format!("{:.6}", Timestamp::now()) },
        });
        let params = PatchParams::apply("sandgate").force();
        self.leases.patch(&self.name, &params, &Patch::Apply(lease)).await
    }
}

/// The Lease's `ownerReferences`. Silence does not show that a replica is gone, but the deletion of its
/// pod does, and Kubernetes then deletes the Lease too.
async fn own_pod(pods: Collection, host: &str) -> kube::Result<Value> {
    let reference =
        |pod: Metadata| json!({ "apiVersion": "v1", "kind": "Pod", "name": host, "uid": pod.uid });
    Ok(pods.named(host).await?.into_iter().map(reference).collect())
}

/// Waits for all replicas to have `kind` up to this resource version. With none, there was nothing to
/// change, and it is enough that all are reporting.
pub async fn confirm(client: &Client, kind: &str, version: Option<u64>) -> anyhow::Result<()> {
    let (leases, deadline) = (Api::<Lease>::all(client.clone()), Instant::now() + TIMEOUT);
    loop {
        let all = leases.list(&ListParams::default().labels(LABEL)).await;
        let (all, now) = (all.context("cannot list their Leases")?.items, Timestamp::now());
        ensure!(!all.is_empty(), "none reports in a Lease, which needs `[kubernetes] lease`");
        let behind = Vec::from_iter(all.iter().filter(|lease| !has(lease, kind, version, now)));
        if Instant::now() < deadline && behind.iter().any(|lease| silence(lease, now) <= SILENT) {
            sleep(GATHER / 2).await;
            continue;
        }
        let describe = |lease: &&Lease| {
            let host = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
            let (host, ago) = (host.unwrap_or_default(), silence(lease, now).as_secs());
            let (namespace, name) = (lease.namespace().unwrap_or_default(), lease.name_any());
            format!(
                "\n  {host:?} last reported {ago} s ago. If it still runs, it may still grant the \
                 access. If it is gone: kubectl -n {namespace} delete lease {name}"
            )
        };
        ensure!(behind.is_empty(), String::from_iter(behind.iter().map(describe)));
        return Ok(());
    }
}

fn has(lease: &Lease, kind: &str, version: Option<u64>, now: Timestamp) -> bool {
    let in_force =
        lease.annotations().get(&annotation(kind)).and_then(|version| version.parse().ok());
    if version.is_some() { in_force >= version } else { silence(lease, now) <= SILENT }
}

fn silence(lease: &Lease, now: Timestamp) -> SignedDuration {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.map_or(SignedDuration::MAX, |time| now.duration_since(time.0))
}

fn annotation(kind: &str) -> String {
    format!("sandgate.io/{}-version", kind.to_lowercase())
}
