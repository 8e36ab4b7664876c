//! What sandgate watches in the cluster. While the API server is away, the last known state stands.

mod collection;
mod follow;
mod mirror;
mod namespaces;
mod pods;
mod sandbox;
mod sandboxes;
mod snapshots;

use std::{fmt::Debug, pin::pin};

use anyhow::Context;
use futures_util::StreamExt;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, GroupVersionKind},
    config::KubeConfigOptions,
    runtime::{WatchStreamExt, watcher},
};
use sandgate_tenancy::resources;
use sandgate_webhook::{GROUP, Kind, VERSION};
use serde::de::DeserializeOwned;
use tracing::warn;

pub use self::{
    collection::{Collection, Metadata},
    mirror::{Items, Mirror, Packed},
    namespaces::{Namespaces, watch_namespaces},
    pods::{Pod, Pods},
    sandbox::{Address, Sandbox},
    sandboxes::Sandboxes,
    snapshots::Snapshots,
};
use crate::config::Cluster;

const PAGE: u32 = 100;

/// Reads credentials but does not contact the API server, which may be down.
pub async fn client(cluster: Cluster) -> anyhow::Result<Client> {
    let mut config = match cluster {
        Cluster::ServiceAccount => {
            kube::Config::incluster().context("this is no pod; set `kubeconfig`")?
        }
        Cluster::Kubeconfig(file) => {
            kube::Config::from_custom_kubeconfig(*file, &KubeConfigOptions::default()).await?
        }
    };
    // Every caller has its own way to try again, and a tenant's write must not be repeated.
    config.default_retry = false;
    Ok(config.try_into()?)
}

pub fn resource(kind: Kind) -> ApiResource {
    let gvk = GroupVersionKind::gvk(GROUP, VERSION, kind.name());
    ApiResource::from_gvk_with_plural(&gvk, kind.plural())
}

/// `kind` is Tenant, Project or Membership.
pub fn own_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(resources::GROUP, resources::VERSION, kind))
}

/// Feeds `apply` for as long as the process runs.
fn watch<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    what: &'static str,
    api: Api<K>,
    config: watcher::Config,
    mut apply: impl FnMut(watcher::Event<K>) + Send + 'static,
) {
    tokio::spawn(async move {
        let mut events = pin!(watcher(api, config).default_backoff());
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => apply(event),
                Err(error) => warn!(%error, "cannot watch {what}; trying again"),
            }
        }
    });
}

/// The same as `{:#}`, but for the API server's refusal, which kube would print as a whole object.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                return [&parts[..], std::slice::from_ref(&status.message)].concat().join(": ");
            }
            _ => parts.push(cause.to_string()),
        }
    }
    parts.join(": ")
}
