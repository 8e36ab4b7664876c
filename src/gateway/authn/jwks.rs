//! Issuers' signing keys, fetched when first needed and whenever they may have changed.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwapOption;
use dashmap::DashMap;
use jsonwebtoken::{decode_header, jwk::Jwk};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use crate::{gateway::error::ApiError, net::oidc};

/// However many unknown key ids arrive, an issuer is asked only this often.
const COOL_DOWN: Duration = Duration::from_secs(10);

/// After this, keys are fetched again in the background, so that a withdrawn one stops counting.
const FRESH: Duration = Duration::from_secs(300);

/// After this, they are not used even if the issuer cannot be reached.
const USABLE: Duration = Duration::from_secs(3600);

const MAX_KEYS: usize = 100;

pub struct KeySets {
    client: reqwest::Client,
    by_issuer: DashMap<String, Arc<KeySet>>,
}

#[derive(Default)]
struct KeySet {
    fetched: ArcSwapOption<(Arc<[Jwk]>, Instant)>,
    /// When the last attempt ended. Held during one.
    attempted: Mutex<Option<Instant>>,
}

impl KeySets {
    pub fn new(client: reqwest::Client) -> Self {
        Self { client, by_issuer: DashMap::new() }
    }

    pub async fn for_token(&self, issuer: &str, token: &[u8]) -> Result<Arc<[Jwk]>, ApiError> {
        let set = self.by_issuer.entry(issuer.to_owned()).or_default().clone();
        let id = decode_header(token).ok().and_then(|header| header.kid);
        let known = set
            .younger_than(USABLE)
            .filter(|keys| id.is_none() || keys.iter().any(|key| key.common.key_id == id));
        if known.is_none() || set.younger_than(FRESH).is_none() {
            // On a task of its own, so that a caller who hangs up does not undo the cool-down.
            let refresh = tokio::spawn(set.clone().refresh(self.client.clone(), issuer.to_owned()));
            if known.is_none() {
                let _ = refresh.await;
            }
        }
        set.younger_than(USABLE).ok_or(ApiError::CannotVerify)
    }
}

impl KeySet {
    fn younger_than(&self, age: Duration) -> Option<Arc<[Jwk]>> {
        let fetched = self.fetched.load();
        fetched.as_deref().filter(|(_, at)| at.elapsed() < age).map(|(keys, _)| keys.clone())
    }

    async fn refresh(self: Arc<Self>, client: reqwest::Client, issuer: String) {
        let mut attempted = self.attempted.lock().await;
        if attempted.is_some_and(|at| at.elapsed() < COOL_DOWN) {
            return;
        }
        match fetch(&client, &issuer).await {
            Ok(keys) => self.fetched.store(Some(Arc::new((keys, Instant::now())))),
            Err(error) => warn!(issuer, "cannot fetch the issuer's keys: {error:#}"),
        }
        *attempted = Some(Instant::now());
    }
}

/// A key of a kind that we do not know is skipped, and does not spoil the others.
async fn fetch(client: &reqwest::Client, issuer: &str) -> anyhow::Result<Arc<[Jwk]>> {
    #[derive(Deserialize)]
    struct Document {
        keys: Vec<Value>,
    }
    let Document { keys } =
        oidc::get(client, &oidc::discover(client, issuer).await?.jwks_uri).await?;
    let signing = keys.into_iter().filter(|key| key["use"] != "enc");
    Ok(signing.filter_map(|key| serde_json::from_value(key).ok()).take(MAX_KEYS).collect())
}
