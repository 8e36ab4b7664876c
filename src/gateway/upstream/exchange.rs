//! One request and the head of its response, with whichever replica of a server can take it.

use std::sync::Arc;

use http::Response;

use super::{Call, client::ConnectionUse, outgoing::Outgoing, replica::Replica};
use crate::{
    gateway::{error::ApiError, headers::API_KEY, limits::TrafficClass},
    net::body::Body,
    util::counter::Permit,
};

/// The slots must be held for as long as the response streams.
type Outcome = Result<(Response<Body>, [Permit; 2]), ApiError>;

/// Moves on to another replica only while the request has not been sent.
pub async fn with_server(call: &Call<'_>, outgoing: &mut Outgoing) -> Outcome {
    let (server, class) =
        (&call.permit.server, TrafficClass::of(call.permit.operation(), call.websocket));
    // However the response ends, its sandbox can keep the server busy on that connection or make it hang
    // up. The next request there would stall or fail, and the server could go on with it uncounted.
    if class == TrafficClass::Proxy {
        outgoing.connection = ConnectionUse::Fresh;
    }
    let (mut tried, mut resolved) = (Vec::<Arc<Replica>>::new(), false);
    let mut error = ApiError::ServerDown;
    loop {
        let Some(replica) = server.choose(class, &tried) else {
            if std::mem::replace(&mut resolved, true) {
                return Err(error);
            }
            server.resolve().await;
            continue;
        };
        match attempt(call, outgoing, &replica, class).await {
            Err(unsent) if unsent.is_of_one_replica() => error = unsent,
            outcome => return outcome,
        }
        tried.push(replica);
    }
}

async fn attempt(
    call: &Call<'_>,
    outgoing: &mut Outgoing,
    replica: &Arc<Replica>,
    class: TrafficClass,
) -> Outcome {
    let permit = &call.permit;
    let key = match permit.grant {
        Some(_) => permit.server_key(replica.key_use().await?)?,
        None => None,
    };
    let slots = permit.server.acquire_slot(replica, class, call.usage)?;
    // The server completes the handshake even for a key that it does not know, and then hangs up.
    if let Some(key) = key.filter(|_| call.websocket)
        && !replica.accepts(key.clone()).await?
    {
        return Err(ApiError::TenantNotReady);
    }
    let uri = permit.target.uri_at_server(call.uri)?;
    let mut head = call.head(&outgoing.method, uri, replica.host.clone(), &[]);
    if let Some(key) = key {
        head.headers_mut().insert(API_KEY, key.clone());
    }
    // The server stays busy when our caller leaves or our time runs out. Public routes cost it next to
    // nothing, and unauthenticated clients must not pile up slots by hanging up.
    let outlast = if permit.server.shared && permit.grant.is_some() { &slots[..] } else { &[] };
    let response = outgoing.send(&replica.client, &head, outlast).await;
    Ok((response.map_err(|failure| replica.failed(failure))?, slots))
}
