//! Renewal on access. The server does it for the calls that pass its proxy, and direct ones do not.

use std::{sync::Arc, time::Duration};

use dashmap::DashSet;
use http::{HeaderName, Method};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::time::sleep;
use tracing::debug;
use uuid::Uuid;

use crate::{
    gateway::{
        error::ApiError,
        upstream::{Call, delegate::Delegate},
    },
    k8s::Sandbox,
};

const ACCESS_RENEW: HeaderName = HeaderName::from_static("opensandbox-access-renew");

/// The server's own default. It takes no renewal period below five minutes.
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

/// The uids of the sandboxes that this replica is renewing, or has just renewed.
#[derive(Default)]
pub struct Renewals(Arc<DashSet<Uuid>>);

impl Renewals {
    /// Renews in the background, so that the call waits for nothing.
    pub fn note_access(&self, call: &Call, id: &str, sandbox: &Sandbox) {
        let Some(seconds) = sandbox.renew_seconds else { return };
        let is_skipped = call.headers.get(ACCESS_RENEW).is_some_and(|value| value == "skip");
        if is_skipped || !self.0.insert(sandbox.uid) {
            return;
        }
        let (recent, uid) = (self.0.clone(), sandbox.uid);
        let (server, path) = (Delegate::of(call), format!("/v1/sandboxes/{id}"));
        tokio::spawn(async move {
            let renewed = renew(&server, &path, seconds).await;
            let renewed =
                renewed.inspect_err(|error| debug!(path, %error, "cannot renew on access"));
            sleep(if renewed.is_ok() { INTERVAL } else { RETRY }).await;
            recent.remove(&uid);
        });
    }
}

/// Never shortens a sandbox's life, and gives no end to one that has none.
async fn renew(server: &Delegate, path: &str, seconds: u32) -> Result<(), ApiError> {
    let sandbox = server.get(path).await?.unwrap_or_default();
    let end = sandbox["expiresAt"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let wanted = Timestamp::now() + SignedDuration::from_secs(seconds.into());
    if end.is_some_and(|end| end < wanted) {
        let body = json!({ "expiresAt": format!("{wanted:.0}") });
        server.call(Method::POST, &format!("{path}/renew-expiration"), Some(body)).await?;
    }
    Ok(())
}
