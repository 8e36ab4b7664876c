//! Finds the live pod of a sandbox, so that no call goes to an address that another pod has taken over.
//!
//! The watches decide when they are current and show such a pod. Anything else is asked of the API
//! server, since a watch may be behind or not cover the sandbox.

use std::sync::Arc;

use kube::Client;
use sandgate_tenancy::TenantNamespace;
use sandgate_webhook::Kind;

use crate::{
    gateway::{error::ApiError, limits::Usage},
    k8s::{self, Address, Collection, Metadata, Pod, Pods, Sandbox, Sandboxes},
    metrics::METRICS,
};

pub const LOOKUP_REASONS: [&str; 3] = ["stale", "unseen", "not_running"];

/// Whether the server keeps the sandbox of this id as a `sandbox.fast.io` object, made from a template.
pub fn is_from_template(id: &str) -> bool {
    id.starts_with("fsb-")
}

/// The server, too, hides a sandbox that an earlier owner of the namespace has left.
pub fn is_left_behind(sandbox: &Sandbox, tenant: &TenantNamespace) -> bool {
    sandbox.tenant.as_deref().is_some_and(|label| label != tenant.name.as_str())
}

#[derive(Clone)]
pub enum Location {
    /// The namespace has no such sandbox.
    Missing,
    /// It is no BatchSandbox, so the server does not find it by a pod's address.
    OtherKind,
    /// With the live pod of its own that holds its address, if there is one.
    Found(Arc<Sandbox>, Option<Arc<Pod>>),
}

/// A sandbox, and the pod that responds at its address.
#[derive(Clone)]
pub struct Running {
    pub sandbox: Arc<Sandbox>,
    pub pod: Arc<Pod>,
}

impl Location {
    pub fn sandbox(&self) -> Option<&Sandbox> {
        match self {
            Self::Found(sandbox, _) => Some(sandbox),
            Self::Missing | Self::OtherKind => None,
        }
    }

    /// `None` for another kind of sandbox. The errors are the ones that the server gives.
    pub fn running(self, id: &str) -> Result<Option<Running>, ApiError> {
        match self {
            Self::Missing => Err(ApiError::NoSuchSandbox(id.into())),
            Self::OtherKind => Ok(None),
            Self::Found(sandbox, _) if sandbox.address == Address::Pending => {
                Err(ApiError::NoAddress)
            }
            Self::Found(sandbox, Some(pod)) if !sandbox.deleted && !pod.deleted => {
                Ok(Some(Running { sandbox, pod }))
            }
            Self::Found(..) => Err(ApiError::NoLivePod),
        }
    }
}

#[derive(Clone)]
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
        tenant: &TenantNamespace,
        id: &str,
        usage: &Usage,
    ) -> Result<Location, ApiError> {
        let found = match self.watched(tenant, id) {
            _ if is_from_template(id) => Location::OtherKind,
            Ok(found) => found,
            Err(_) => usage.look_up(self.look_up_if_needed(tenant, id)).await?,
        };
        Ok(match found {
            Location::Found(sandbox, _) if is_left_behind(&sandbox, tenant) => Location::Missing,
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
    fn watched(&self, tenant: &TenantNamespace, id: &str) -> Result<Location, &'static str> {
        if !self.sandboxes.freshness.is_current() {
            return Err("stale");
        }
        let sandbox = self.sandboxes.find(tenant.namespace.as_str(), id).ok_or("unseen")?;
        let pod = self.watched_pod(tenant, &sandbox)?;
        Ok(Location::Found(sandbox, Some(pod)))
    }

    fn watched_pod(
        &self,
        tenant: &TenantNamespace,
        sandbox: &Sandbox,
    ) -> Result<Arc<Pod>, &'static str> {
        let is_own = |pod: &Pod| *pod.namespace == *tenant.namespace.as_str() && sandbox.has(pod);
        match sandbox.address {
            _ if !self.pods.freshness.is_current() => Err("stale"),
            Address::Ip(address) => self.pods.holder(address, is_own).ok_or("not_running"),
            Address::Pending | Address::Unreadable => Err("not_running"),
        }
    }

    /// The watches may have caught up while this waited for its turn.
    async fn look_up_if_needed(
        &self,
        tenant: &TenantNamespace,
        id: &str,
    ) -> kube::Result<Location> {
        match self.watched(tenant, id) {
            Ok(caught_up) => Ok(caught_up),
            Err(reason) => {
                METRICS.sandbox_lookups.get_or_create(&[("reason", reason)]).inc();
                self.look_up(tenant, id).await
            }
        }
    }

    /// The watch's copy. It has only those that a server made.
    pub fn seen(&self, namespace: &str, id: &str) -> Option<Arc<Sandbox>> {
        self.sandboxes.find(namespace, id)
    }

    pub fn collection(&self, kind: Kind, namespace: &str) -> Collection {
        Collection::new(&self.client, &k8s::resource(kind), Some(namespace))
    }

    /// Asks the API server for the sandbox that a server would find by this id.
    pub async fn named(&self, namespace: &str, id: &str) -> kube::Result<Option<Metadata>> {
        let all = self.collection(Kind::BatchSandbox, namespace);
        match all.clone().named(id).await? {
            // Early servers named a sandbox so, and later ones still look for it.
            None if !id.starts_with("sandbox-") => all.named(&format!("sandbox-{id}")).await,
            found => Ok(found),
        }
    }

    async fn look_up(&self, tenant: &TenantNamespace, id: &str) -> kube::Result<Location> {
        let namespace = tenant.namespace.as_str();
        let found = match self.named(namespace, id).await {
            // This cluster's sandboxes are of some other kind.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(Location::OtherKind),
            found => found?,
        };
        let Some(mut sandbox) = found.as_ref().map(Sandbox::of) else {
            return Ok(Location::Missing);
        };
        let pod = match (self.watched_pod(tenant, &sandbox), sandbox.address) {
            (Ok(pod), _) => Some(pod),
            (_, Address::Ip(address)) => {
                self.pods.look_up(&self.client, namespace, address, |pod| sandbox.has(pod)).await?
            }
            _ => None,
        };
        // Only the watch's copy learns when the sandbox moves on.
        let watched = self.sandboxes.find(namespace, id);
        if let Some(same) =
            watched.filter(|watched| watched.uid == sandbox.uid && watched.is_at_same_pod(&sandbox))
        {
            sandbox.moved = same.moved.clone();
        }
        Ok(Location::Found(Arc::new(sandbox), pod))
    }
}
