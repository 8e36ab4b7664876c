//! What a replica has from the cluster before it serves.

use std::sync::Arc;

use anyhow::Context;
use kube::{Api, Client};
use secrecy::ExposeSecret;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    audit::chain::Key,
    config::{Config, Publish, PublishTarget},
    controller::{
        leader::Leader,
        publish::Target,
        state_secret::{SecretReconciler, State},
    },
    directory::UpstreamSecret,
    k8s,
    util::watched::Watched,
};

pub struct Shared {
    pub client: Option<Client>,
    pub leader: Leader,
    /// Ends once the lease is handed back.
    pub election: Option<JoinHandle<()>>,
    pub state: Option<Arc<Watched<State>>>,
    /// Where replicas keep Leases, if they do.
    pub lease_namespace: Option<String>,
}

impl Shared {
    /// Waits for the API server only if there is a state Secret.
    pub async fn join(config: &mut Config, stopping: &CancellationToken) -> anyhow::Result<Self> {
        let Some(cluster) = config.cluster.take() else {
            return Ok(Self {
                client: None,
                leader: Leader::alone(),
                election: None,
                state: None,
                lease_namespace: None,
            });
        };
        let client = k8s::client(cluster).await.context("cannot use `[kubernetes]`")?;
        let sharing = std::mem::take(&mut config.sharing);
        let namespace = sharing.namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        let elect =
            |lease| Leader::elect(client.clone(), namespace.clone(), lease, stopping.clone());
        let (leader, election) = sharing.lease.map(elect).unzip();
        let leader = leader.unwrap_or_else(Leader::alone);
        let reconciler = sharing.state_secret.map(|name| SecretReconciler {
            client: client.clone(),
            secrets: Api::namespaced(client.clone(), &namespace),
            name,
            plan: sharing.certificates,
            keeps_bundle: config
                .webhook
                .as_ref()
                .is_some_and(|webhook| webhook.tls.files.is_none()),
            keeps_path: config.webhook.as_ref().is_some_and(|webhook| webhook.secret_path),
            leader: leader.clone(),
        });
        let mut state = None;
        if let Some(reconciler) = reconciler {
            let watched = state.insert(reconciler.start().await);
            let key = watched.get().audit_key.clone();
            let checked = key.expose_secret().parse::<Key>().map_err(anyhow::Error::msg);
            checked.context("the state Secret's `audit.key`")?;
            config.audit.key.get_or_insert(key);
        }
        let lease_namespace = election.as_ref().map(|_| namespace);
        Ok(Self { client: Some(client), leader, election, state, lease_namespace })
    }

    pub fn publication(&self, publish: Publish) -> anyhow::Result<(Target, UpstreamSecret)> {
        let secret = match (publish.secret, &self.state) {
            (Some(secret), _) => UpstreamSecret::new(secret.expose_secret())?,
            (None, state) => {
                let state = state.as_ref().context("there is no state Secret")?.get();
                let secret = UpstreamSecret::new(state.upstream_secret.expose_secret());
                secret.context("the state Secret's `upstream.secret`")?
            }
        };
        let target = match publish.target {
            PublishTarget::File(path) => Target::File(path),
            PublishTarget::Secret { namespace, name } => {
                let client = self.client.clone().context("there is no cluster")?;
                Target::Secret {
                    api: Box::new(Api::namespaced(client, &namespace)),
                    name,
                    leader: self.leader.clone(),
                }
            }
        };
        Ok((target, secret))
    }
}
