//! What replicas share through one Secret: random keys, and the managed certificates.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt, api::PostParams};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{authority::Certificates, leader::Leader, registration};
use crate::{
    config::CertificatePlan,
    directory::UpstreamSecret,
    util::{text::random_hex, watched::Watched},
};

const POLL: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A new value here asks for a new CA.
const ROTATE: &str = "sandgate.io/rotate";

/// What the name of each key of sandbox tokens starts with.
const TOKEN_KEY: &str = "token-key.";

#[derive(Clone)]
pub struct State {
    pub upstream_secret: SecretString,
    pub audit_key: SecretString,
    /// In the order of their names.
    pub token_keys: Vec<SecretString>,
    pub certificates: Option<Certificates>,
}

pub struct SecretReconciler {
    pub client: Client,
    pub secrets: Api<Secret>,
    pub name: String,
    /// Absent when no listener uses the managed certificate.
    pub plan: Option<CertificatePlan>,
    /// Whether the webhook does, so that the API server must trust it.
    pub keeps_bundle: bool,
    /// Whether the webhook wants a token in its path.
    pub keeps_path: bool,
    pub leader: Leader,
}

impl SecretReconciler {
    /// Waits for the state, making it if need be, and then keeps it current.
    pub async fn start(self) -> Arc<Watched<State>> {
        let watched = loop {
            match self.round(None, None).await {
                Ok(state) => break Watched::new(state),
                Err(error) => warn!("cannot use the Secret {}: {error:#}; trying again", self.name),
            }
            sleep(POLL).await;
        };
        crate::util::supervisor::spawn("keeping the shared state", self.keep(watched.clone()));
        watched
    }

    async fn keep(self, watched: Arc<Watched<State>>) {
        // The bundle that the API server was last found to have, and since when.
        let mut trusted: Option<(String, Instant)> = None;
        loop {
            let known = watched.get();
            let bundle = known.certificates.as_ref().map(Certificates::bundle);
            let is_registered =
                self.leader.is_leader() && self.register(bundle.as_deref(), &known).await;
            trusted = match bundle {
                Some(bundle) if is_registered => trusted
                    .filter(|(before, _)| *before == bundle)
                    .or(Some((bundle, Instant::now()))),
                _ => None,
            };
            match self.round(Some(&known), trusted.as_ref()).await {
                Ok(state) => {
                    let keys = |state: &State| {
                        [&state.upstream_secret, &state.audit_key]
                            .map(|key| key.expose_secret().to_owned())
                    };
                    if keys(&state) != keys(&known) {
                        warn!(
                            "a key in the Secret {} has changed; restart all replicas to use it",
                            self.name
                        );
                    }
                    watched.set(state);
                }
                Err(error) => warn!("cannot use the Secret {}: {error:#}", self.name),
            }
            sleep(POLL).await;
        }
    }

    /// Returns whether the API server had the bundle already, if it needs one.
    async fn register(&self, bundle: Option<&str>, state: &State) -> bool {
        let bundle = bundle.filter(|_| self.keeps_bundle);
        let key = self.keeps_path.then_some(&state.upstream_secret);
        if bundle.is_none() && key.is_none() {
            return true;
        }
        let written =
            async { timeout(TIMEOUT, registration::ensure(&self.client, bundle, key)).await? };
        let complain = |error: &anyhow::Error| warn!("cannot set caBundle or the path: {error:#}");
        written.await.inspect_err(complain).unwrap_or(false)
    }

    /// Any replica fills in what is missing, from memory if it can: the Secret may have been
    /// emptied. The first write wins. Only the leader changes what is there.
    async fn round(
        &self,
        known: Option<&State>,
        trusted: Option<&(String, Instant)>,
    ) -> anyhow::Result<State> {
        let stored = timeout(TIMEOUT, self.secrets.get_opt(&self.name)).await??;
        let mut secret = stored.clone().unwrap_or_default();
        secret.metadata.name = Some(self.name.clone());
        let request = secret.annotations().get(ROTATE).cloned().unwrap_or_default();
        let data = secret.data.get_or_insert_default();
        let token_keys = token_keys(data, known)?;
        let mut key = |name: &str, known: Option<&SecretString>| -> anyhow::Result<SecretString> {
            let value =
                known.map_or_else(random_hex, |known| Ok(known.expose_secret().to_owned()))?;
            let value = &data.entry(name.into()).or_insert(ByteString(value.into())).0;
            Ok(str::from_utf8(value).ok().with_context(|| format!("`{name}` is not text"))?.into())
        };
        let mut state = State {
            upstream_secret: key("upstream.secret", known.map(|state| &state.upstream_secret))?,
            audit_key: key("audit.key", known.map(|state| &state.audit_key))?,
            token_keys,
            certificates: None,
        };
        if let Some(plan) = &self.plan {
            let now = Timestamp::now();
            let found = match data.get("certificates.json") {
                // The parser's message could quote a private key.
                Some(json) => Some(
                    serde_json::from_slice(&json.0)
                        .ok()
                        .context("`certificates.json` is damaged; remove it")?,
                ),
                None => known.and_then(|known| known.certificates.clone()),
            };
            let mut certificates =
                found.map_or_else(|| Certificates::new(plan, &request, now), Ok)?;
            if self.leader.is_leader() {
                let trusted = trusted.filter(|(bundle, _)| *bundle == certificates.bundle());
                certificates.advance(
                    plan,
                    &request,
                    trusted.map(|(_, since)| since.elapsed()),
                    now,
                )?;
            }
            data.insert("certificates.json".into(), ByteString(serde_json::to_vec(&certificates)?));
            data.insert("ca.crt".into(), ByteString(certificates.bundle().into()));
            state.certificates = Some(certificates);
        }
        let params = PostParams::default();
        match stored {
            Some(stored) if stored.data == secret.data => return Ok(state),
            Some(_) => {
                timeout(TIMEOUT, self.secrets.replace(&self.name, &params, &secret)).await??
            }
            None => timeout(TIMEOUT, self.secrets.create(&params, &secret)).await??,
        };
        info!(secret = self.name, "wrote the shared state");
        Ok(state)
    }
}

/// Whoever removes only these wants a new one. If the whole Secret was emptied, they come back.
fn token_keys(
    data: &mut BTreeMap<String, ByteString>,
    known: Option<&State>,
) -> anyhow::Result<Vec<SecretString>> {
    let stored = |data: &BTreeMap<String, ByteString>| -> Vec<SecretString> {
        let entries = data.iter().filter(|(name, _)| name.starts_with(TOKEN_KEY));
        entries.map(|(_, key)| str::from_utf8(&key.0).unwrap_or_default().into()).collect()
    };
    if stored(data).iter().all(|key| UpstreamSecret::new(key.expose_secret()).is_err()) {
        let keys = match known.filter(|_| data.is_empty()) {
            Some(known) => known.token_keys.clone(),
            None => vec![random_hex()?.into()],
        };
        for (index, key) in keys.iter().enumerate() {
            data.insert(format!("{TOKEN_KEY}{index}"), ByteString(key.expose_secret().into()));
        }
    }
    Ok(stored(data))
}
