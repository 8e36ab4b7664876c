//! Which replica does the cluster writes. All of them serve.
//!
//! Every such write is idempotent, so two leaders for a moment do no harm.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kube::Client;
use kube_lease_manager::LeaseManagerBuilder;
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{metrics::METRICS, util::supervisor};

/// A dead leader is replaced after this long. A live one renews this long before the end.
const LEASE_SECONDS: u64 = 15;
const RENEW_SECONDS: u64 = 10;

#[derive(Clone)]
pub struct Leader(Arc<AtomicBool>);

impl Leader {
    /// With no lease, a replica takes itself for the only one.
    pub fn alone() -> Self {
        METRICS.leader.set(1);
        Self(Arc::new(AtomicBool::new(true)))
    }

    /// The task ends once `stopping` has made it hand the lease back.
    pub fn elect(
        client: Client,
        namespace: String,
        lease: String,
        stopping: CancellationToken,
    ) -> (Self, JoinHandle<()>) {
        let leader = Self(Arc::default());
        let ours = leader.clone();
        let identity = format!("{}-{}", gethostname::gethostname().display(), uuid::Uuid::new_v4());
        let task = tokio::spawn(async move {
            let guard = supervisor::guard("electing a leader");
            let manager = loop {
                let builder = LeaseManagerBuilder::new(client.clone(), &lease)
                    .with_namespace(&namespace)
                    .with_identity(&identity)
                    .with_duration(LEASE_SECONDS)
                    .with_grace(RENEW_SECONDS);
                match builder.build().await {
                    Ok(manager) => break manager,
                    Err(error) => warn!(%error, "cannot read the lease; trying again"),
                }
                sleep(Duration::from_secs(2)).await;
            };
            let (mut changes, renewing) = manager.watch().await;
            while let Some(Ok(())) = stopping.run_until_cancelled(changes.changed()).await {
                ours.set(*changes.borrow_and_update());
            }
            if stopping.is_cancelled() {
                supervisor::dismiss(guard);
            }
            ours.set(false);
            drop(changes);
            let _ = renewing.await;
        });
        (leader, task)
    }

    pub fn is_leader(&self) -> bool {
        self.0.load(Relaxed)
    }

    fn set(&self, leads: bool) {
        METRICS.leader.set(leads.into());
        if self.0.swap(leads, Relaxed) != leads {
            info!("this replica is {} the leader", if leads { "now" } else { "no longer" });
        }
    }
}
