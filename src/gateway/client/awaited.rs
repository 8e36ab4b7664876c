//! A request that has no answer yet, and what becomes of it if we stop waiting.
//!
//! A server at work does not notice that we have left, so what it holds stays held.

use std::{future::poll_fn, time::Duration};

use http::Response;
use scopeguard::{ScopeGuard, guard};
use tokio::time::sleep;

use super::link::{Fault, Link};
use crate::gateway::share::Held;

/// A server closes on a cut upload at once, but may wait this long to connect or write to the sandbox.
const SERVERS_PATIENCE: Duration = Duration::from_secs(180);

/// If this is dropped or the upload breaks, `places` stay taken until the server has let go.
pub async fn head(link: Link, places: &[Held]) -> Result<(Response<()>, Link), Fault> {
    let mut link = guard(link, |link| {
        if !places.is_empty() {
            let places = places.to_vec();
            tokio::spawn(async move {
                if link.see_out().await {
                    sleep(SERVERS_PATIENCE).await;
                }
                drop(places);
            });
        }
    });
    match poll_fn(|cx| link.poll_head(cx)).await {
        Err(of_caller @ Fault::Caller(_)) => Err(of_caller),
        outcome => {
            let link = ScopeGuard::into_inner(link);
            Ok((outcome?, link))
        }
    }
}
