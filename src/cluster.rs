//! What sandgate watches in the cluster.

use std::{collections::HashSet, pin::pin, sync::Arc};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, ResourceExt,
    config::KubeConfigOptions,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use tracing::warn;

use crate::{config::Cluster, live::Live};

/// The names of all namespaces; `None` until the first full list has arrived.
pub type Namespaces = Option<HashSet<String>>;

/// Reads credentials but does not contact the API server, which may be down.
pub async fn client(cluster: Cluster) -> anyhow::Result<Client> {
    let config = match cluster {
        Cluster::ServiceAccount => kube::Config::incluster()?,
        Cluster::Kubeconfig(file) => {
            kube::Config::from_custom_kubeconfig(*file, &KubeConfigOptions::default()).await?
        }
    };
    Ok(config.try_into()?)
}

/// While the API server is away, the last known state stands.
pub fn watch_namespaces(client: Client) -> Arc<Live<Namespaces>> {
    let namespaces = Live::new(None);
    let live = namespaces.clone();
    tokio::spawn(async move {
        let api = Api::<PartialObjectMeta<Namespace>>::all(client);
        let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
        let mut names = HashSet::new();
        while let Some(event) = events.next().await {
            let changed = match event {
                Ok(watcher::Event::Init) => {
                    names.clear();
                    false
                }
                Ok(watcher::Event::InitApply(namespace)) => {
                    names.insert(namespace.name_any());
                    false
                }
                Ok(watcher::Event::InitDone) => true,
                Ok(watcher::Event::Apply(namespace)) => names.insert(namespace.name_any()),
                Ok(watcher::Event::Delete(namespace)) => names.remove(&namespace.name_any()),
                Err(error) => {
                    warn!(%error, "cannot watch namespaces; trying again");
                    false
                }
            };
            if changed {
                live.set(Some(names.clone()));
            }
        }
    });
    namespaces
}
