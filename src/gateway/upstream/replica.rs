//! One process of an OpenSandbox server, and whether it really requires a key.
//!
//! A server with no key configured takes any, and puts everyone in one namespace.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, Uri, header::HOST, uri::Scheme};
use sandgate_tenancy::Origin;
use tokio::{sync::Mutex, time::timeout};
use tracing::{error, info, warn};
use uuid::Uuid;

use super::{
    client::{Client, ConnectionUse, Destination, Failure, Payload},
    server::Settings,
};
use crate::gateway::{
    error::ApiError,
    headers::{self, API_KEY},
    limits::ServerSlots,
};

const API_PROBE: &str = "/v1/sandboxes";
const PROXY_PROBE: &str = "/v1/sandboxes/sandgate-key-check/proxy/1";

/// Where a server turned a made-up key away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyUse {
    Everywhere,
    /// A single-tenant server: its proxy routes are open.
    ApiOnly,
    Nowhere,
}

impl KeyUse {
    pub fn is_enough(self, shared: bool) -> bool {
        self == Self::Everywhere || (self == Self::ApiOnly && !shared)
    }
}

pub struct Replica {
    origin: Origin,
    pub address: SocketAddr,
    shared: bool,
    pub host: HeaderValue,
    pub client: Client,
    pub in_use: ServerSlots,
    timeout: Duration,
    /// The last finding, unless the server has failed since. No request is sent without one.
    trusted: ArcSwapOption<KeyUse>,
    usable: AtomicBool,
    /// Held during a check, so that waiting requests share its result.
    last_check: Mutex<Option<Check>>,
}

struct Check {
    ended: Instant,
    outcome: Result<KeyUse, ApiError>,
}

impl Replica {
    pub fn new(origin: Origin, address: SocketAddr, shared: bool, settings: &Settings) -> Self {
        let secure = *origin.scheme() == Scheme::HTTPS;
        Self {
            host: origin.authority().as_str().parse().unwrap_or(HeaderValue::from_static("")),
            client: Client {
                pool: settings.pool.clone(),
                destination: Destination { address, owner: Uuid::new_v4() },
                tls: secure.then(|| (settings.tls.clone(), origin.host_and_port().0.into())),
                resets: true,
            },
            origin,
            address,
            shared,
            in_use: ServerSlots::default(),
            timeout: settings.timeout,
            trusted: ArcSwapOption::empty(),
            usable: AtomicBool::new(false),
            last_check: Mutex::new(None),
        }
    }

    /// Whether it passed its last check, and has not been out of reach since. This sizes the shares, so
    /// a failed response, which a tenant can bring about, does not count.
    pub fn is_usable(&self) -> bool {
        self.usable.load(Relaxed)
    }

    /// Whether a request would have to wait for a check.
    pub fn is_in_doubt(&self) -> bool {
        self.trusted.load().is_none()
    }

    pub async fn check_again(&self) {
        if let Ok(mut last) = self.last_check.try_lock() {
            let _ = self.check(&mut last).await;
        }
    }

    pub async fn key_use(&self) -> Result<KeyUse, ApiError> {
        if let Some(found) = self.trusted.load().as_deref() {
            return Ok(*found);
        }
        self.check_once().await
    }

    async fn check_once(&self) -> Result<KeyUse, ApiError> {
        let asked = Instant::now();
        let mut last = self.last_check.lock().await;
        match &*last {
            Some(check) if check.ended > asked => check.outcome.clone(),
            _ => self.check(&mut last).await,
        }
    }

    /// A server that went away may come back configured differently. It is checked at once, so that
    /// one which is well misses few turns.
    pub fn failed(self: &Arc<Self>, failure: Failure) -> ApiError {
        let out_of_reach = matches!(failure.error, ApiError::ServerDown | ApiError::ServerSilent);
        self.usable.fetch_and(!out_of_reach, Relaxed);
        let went_away = out_of_reach || failure.error == ApiError::ServerFailed;
        if went_away && self.trusted.swap(None).is_some() {
            warn!(server = %self.origin, replica = %self.address, cause = failure.cause, "a request to the server failed");
            let replica = self.clone();
            tokio::spawn(async move { replica.check_once().await });
        }
        failure.error
    }

    /// Whether the server knows `key`, for requests whose own response would not tell.
    pub async fn accepts(self: &Arc<Self>, key: HeaderValue) -> Result<bool, ApiError> {
        let status = self.probe(PROXY_PROBE, key).await.map_err(|failure| self.failed(failure))?;
        Ok(status != StatusCode::UNAUTHORIZED)
    }

    async fn check(&self, last: &mut Option<Check>) -> Result<KeyUse, ApiError> {
        let found = self.try_made_up_key().await;
        let outcome = found.as_ref().copied().map_err(|failure| failure.error.clone());
        self.trusted.store(outcome.clone().ok().map(Arc::new));
        self.usable
            .store(outcome.as_ref().is_ok_and(|key_use| key_use.is_enough(self.shared)), Relaxed);
        if last.as_ref().is_none_or(|check| check.outcome != outcome) {
            self.report(found);
        }
        *last = Some(Check { ended: Instant::now(), outcome: outcome.clone() });
        outcome
    }

    async fn try_made_up_key(&self) -> Result<KeyUse, Failure> {
        let key = headers::random_id();
        let unclear = |path, status: StatusCode| {
            let error = if status.is_server_error() {
                ApiError::ServerDown
            } else {
                ApiError::UnsafeServer
            };
            Failure::new(error, format!("GET {path} with a made-up key gave {status}, not 401"))
        };
        match self.probe(API_PROBE, key.clone()).await? {
            StatusCode::UNAUTHORIZED => {}
            status if status.is_success() => return Ok(KeyUse::Nowhere),
            status => return Err(unclear(API_PROBE, status)),
        }
        match self.probe(PROXY_PROBE, key).await? {
            StatusCode::UNAUTHORIZED => Ok(KeyUse::Everywhere),
            status if status.is_server_error() => Err(unclear(PROXY_PROBE, status)),
            _ => Ok(KeyUse::ApiOnly),
        }
    }

    async fn probe(&self, path: &'static str, key: HeaderValue) -> Result<StatusCode, Failure> {
        let (mut head, mut payload) = (Request::new(()), Payload::Whole(Bytes::new()));
        *head.uri_mut() = Uri::from_static(path);
        head.headers_mut().extend([(HOST, self.host.clone()), (API_KEY, key)]);
        match timeout(
            self.timeout,
            self.client.send(&head, &mut payload, ConnectionUse::Fresh, &[]),
        )
        .await
        {
            Ok(Ok(response)) => Ok(response.status()),
            // The caller's own request has not been sent.
            Ok(Err(failure)) => Err(Failure { error: ApiError::ServerDown, ..failure }),
            Err(_) => Err(Failure::new(ApiError::ServerSilent, "no answer in time".into())),
        }
    }

    fn report(&self, found: Result<KeyUse, Failure>) {
        let server = format!("{} at {}", self.origin, self.address);
        match found {
            Ok(found) if found.is_enough(self.shared) => {
                info!(%server, "the server requires a key")
            }
            Ok(KeyUse::Nowhere) => error!(
                %server,
                "the server accepts a made-up key, so it gets no tenant traffic; add `[tenants]` \
                 to its configuration, or `server.api_key` if it serves one tenant",
            ),
            Ok(_) => error!(
                %server,
                "the shared server is single-tenant, so it gets no tenant traffic; run version \
                 0.2.3 or later with `[tenants]` in its configuration",
            ),
            Err(Failure { cause, .. }) => warn!(%server, cause, "cannot check the server"),
        }
    }
}
