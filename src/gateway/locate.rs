//! Finds the live pod of a sandbox, so that no call goes to an address that another pod has taken over.
//!
//! The watches answer when they are current and show such a pod. Anything else is asked of the API
//! server, since a watch may be behind or not cover the sandbox.

use std::{sync::Arc, time::Duration};

use kube::Client;
use sandgate_tenancy::Tenant;
use sandgate_webhook::Kind;
use tokio::time::timeout;
use tracing::warn;

use super::{refusal::Refusal, share::Usage};
use crate::{
    cluster::{self, Address, Collection, Pod, Pods, Sandbox, Sandboxes},
    metrics::METRICS,
};

pub const LOOKUP_REASONS: [&str; 3] = ["stale", "unseen", "not_running"];

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether the server keeps the sandbox of this id as a `sandbox.fast.io` object, made from a template.
pub fn is_from_template(id: &str) -> bool {
    id.starts_with("fsb-")
}

pub enum Location {
    /// The namespace has no such sandbox.
    Missing,
    /// It is no BatchSandbox, so the server does not find it by a pod's address.
    OtherKind,
    /// With the live pod of its own that holds its address, if there is one.
    Found(Arc<Sandbox>, Option<Arc<Pod>>),
}

/// A sandbox, and the pod that answers at its address.
#[derive(Clone)]
pub struct Running {
    pub sandbox: Arc<Sandbox>,
    pub pod: Arc<Pod>,
}

impl Location {
    /// `None` for another kind of sandbox. The refusals are the ones that the server gives.
    pub fn running(self, id: &str) -> Result<Option<Running>, Refusal> {
        match self {
            Self::Missing => Err(Refusal::NoSuchSandbox(id.into())),
            Self::OtherKind => Ok(None),
            Self::Found(sandbox, _) if sandbox.address == Address::Pending => {
                Err(Refusal::NoAddress)
            }
            Self::Found(sandbox, Some(pod)) if !sandbox.deleted && !pod.deleted => {
                Ok(Some(Running { sandbox, pod }))
            }
            Self::Found(..) => Err(Refusal::NoLivePod),
        }
    }
}

pub struct Locator {
    client: Client,
    sandboxes: Arc<Sandboxes>,
    pods: Arc<Pods>,
}

impl Locator {
    pub fn start(client: Client, sandboxes: Arc<Sandboxes>) -> Self {
        Self { pods: Pods::watch(&client), client, sandboxes }
    }

    pub async fn locate(
        &self,
        tenant: &Tenant,
        id: &str,
        usage: &Usage,
    ) -> Result<Location, Refusal> {
        let found = match self.watched(tenant, id) {
            _ if is_from_template(id) => Location::OtherKind,
            Ok(found) => found,
            Err(_) => Box::pin(self.look_up_in_turn(tenant, id, usage)).await?,
        };
        Ok(match found {
            // The server, too, hides a sandbox that an earlier owner of the namespace has left.
            Location::Found(sandbox, _)
                if sandbox.tenant.as_deref().is_some_and(|it| it != tenant.name.as_str()) =>
            {
                Location::Missing
            }
            // A tenant's own server may run its sandboxes anywhere.
            Location::Missing if tenant.own_server.is_some() => Location::OtherKind,
            found => found,
        })
    }

    /// Completes once the pod has ended, or no longer serves this sandbox.
    pub fn ended(
        &self,
        Running { sandbox, pod }: Running,
    ) -> impl Future<Output = ()> + Send + use<> {
        let pods = self.pods.clone();
        async move {
            sandbox.moved.run_until_cancelled(pods.ended(&pod)).await;
        }
    }

    /// The error is one of [`LOOKUP_REASONS`].
    fn watched(&self, tenant: &Tenant, id: &str) -> Result<Location, &'static str> {
        if !self.sandboxes.freshness.is_current() {
            return Err("stale");
        }
        let sandbox = self.sandboxes.find(tenant.namespace.as_str(), id).ok_or("unseen")?;
        let pod = self.watched_pod(tenant, &sandbox)?;
        Ok(Location::Found(sandbox, Some(pod)))
    }

    fn watched_pod(&self, tenant: &Tenant, sandbox: &Sandbox) -> Result<Arc<Pod>, &'static str> {
        let is_own = |pod: &Pod| *pod.namespace == *tenant.namespace.as_str() && sandbox.has(pod);
        match sandbox.address {
            _ if !self.pods.freshness.is_current() => Err("stale"),
            Address::Ip(address) => self.pods.holder(address, is_own).ok_or("not_running"),
            Address::Pending | Address::Unreadable => Err("not_running"),
        }
    }

    /// A tenant has one look-up under way at a time, so that it cannot crowd out the others'.
    async fn look_up_in_turn(
        &self,
        tenant: &Tenant,
        id: &str,
        usage: &Usage,
    ) -> Result<Location, Refusal> {
        let found = timeout(LOOKUP_TIMEOUT, async {
            let _turn = usage.lookups.lock().await;
            let reason = match self.watched(tenant, id) {
                Ok(caught_up) => return Ok(caught_up),
                Err(reason) => reason,
            };
            METRICS.sandbox_lookups.get_or_create(&[("reason", reason)]).inc();
            self.look_up(tenant, id).await
        });
        let found = found.await.map_err(|_| Refusal::LookupFailed)?;
        found
            .inspect_err(|error| warn!(%error, "cannot look a sandbox up"))
            .map_err(|_| Refusal::LookupFailed)
    }

    async fn look_up(&self, tenant: &Tenant, id: &str) -> kube::Result<Location> {
        let namespace = tenant.namespace.as_str();
        let all =
            Collection::new(&self.client, &cluster::resource(Kind::BatchSandbox), Some(namespace));
        let found = match all.clone().named(id).await {
            // This cluster's sandboxes are of some other kind.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Location::OtherKind),
            // Early servers named a sandbox so, and later ones still look for it.
            Ok(None) if !id.starts_with("sandbox-") => all.named(&format!("sandbox-{id}")).await?,
            found => found?,
        };
        let Some(mut sandbox) = found.as_ref().map(Sandbox::of) else {
            return Ok(Location::Missing);
        };
        let pod = match (self.watched_pod(tenant, &sandbox), sandbox.address) {
            (Ok(pod), _) => Some(pod),
            (_, Address::Ip(address)) => {
                self.pods.look_up(&self.client, namespace, address, |it| sandbox.has(it)).await?
            }
            _ => None,
        };
        // Only the watch's copy learns when the sandbox moves on.
        let watched = self.sandboxes.find(namespace, id);
        if let Some(same) =
            watched.filter(|it| it.uid == sandbox.uid && it.is_at_same_pod(&sandbox))
        {
            sandbox.moved = same.moved.clone();
        }
        Ok(Location::Found(Arc::new(sandbox), pod))
    }
}
