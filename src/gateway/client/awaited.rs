//! A request that has no answer yet, and what becomes of it if we stop waiting.
//!
//! A server that waits for a sandbox does not notice that we have left, so what it holds stays held.

use std::future::poll_fn;

use http::Response;
use scopeguard::{ScopeGuard, guard};

use super::link::{Fault, Link};
use crate::gateway::share::Held;

/// If this is dropped or the upload breaks, `places` stay taken until the other end answers or closes.
pub async fn head(link: Link, places: &[Held]) -> Result<(Response<()>, Link), Fault> {
    let mut link = guard(link, |link| {
        if !places.is_empty() {
            let places = places.to_vec();
            tokio::spawn(async move {
                link.see_out().await;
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
