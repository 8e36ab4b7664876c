//! A client of the API server that gives up connections which have fallen silent.
//!
//! After a failover or a lost NAT entry, every pooled connection is dead and none says so. So once a
//! request has gone unanswered for a moment, later ones start from an empty pool.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use arc_swap::ArcSwap;
use http::{Request, Response};
use kube::{Client, Config, client::Body, config::KubeConfigOptions};
use tokio::time::timeout;
use tower::{BoxError, service_fn};

use crate::config::Cluster;

/// Less than a watch waits before it asks again.
const SUSPECT: Duration = Duration::from_millis(900);

/// A little more than the API server allows itself.
const GIVE_UP: Duration = Duration::from_secs(65);

/// A Lease is of no use later.
const GIVE_UP_ON_LEASE: Duration = Duration::from_secs(4);

/// Reads credentials but does not contact the API server, which may be down.
pub async fn client(cluster: Cluster) -> anyhow::Result<Client> {
    let mut config = match cluster {
        Cluster::ServiceAccount => {
            Config::incluster().context("this is no pod; set `kubeconfig`")?
        }
        Cluster::Kubeconfig(file) => {
            Config::from_custom_kubeconfig(*file, &KubeConfigOptions::default()).await?
        }
    };
    // Every caller has its own way to try again, and a tenant's write must not be repeated.
    config.default_retry = false;
    let namespace = config.default_namespace.clone();
    let pool =
        Arc::new(Pool { current: ArcSwap::from_pointee(config.clone().try_into()?), config });
    Ok(Client::new(service_fn(move |request| pool.clone().send(request)), namespace))
}

struct Pool {
    config: Config,
    current: ArcSwap<Client>,
}

impl Pool {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let is_lease = request.uri().path().contains("/apis/coordination.k8s.io/v1/");
        let used = self.current.load_full();
        let mut response = Box::pin(used.send(request));
        if let Ok(response) = timeout(SUSPECT, &mut response).await {
            return Ok(response?);
        }
        if Arc::ptr_eq(&used, &self.current.load())
            && let Ok(new) = Client::try_from(self.config.clone())
        {
            self.current.store(Arc::new(new));
        }
        Ok(timeout(if is_lease { GIVE_UP_ON_LEASE } else { GIVE_UP }, response).await??)
    }
}
