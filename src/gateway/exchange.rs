//! One request and the head of its answer, with whichever replica of a server can take it.

use std::sync::Arc;

use http::Response;

use super::{
    client::Connection,
    forward::Call,
    headers::API_KEY,
    outgoing::Outgoing,
    refusal::Refusal,
    replica::Replica,
    share::{Held, Lane},
};
use crate::net::body::Body;

/// The places must be held for as long as the answer streams.
type Outcome = Result<(Response<Body>, [Held; 2]), Refusal>;

/// Moves on to another replica only while the request has not been sent.
pub async fn with_server(call: &Call<'_>, outgoing: &mut Outgoing) -> Outcome {
    let (server, lane) = (&call.permit.server, Lane::of(call.permit.target.route, call.websocket));
    // However the answer ends, its sandbox can keep the server busy on that connection or make it hang
    // up. The next request there would stall or fail, and the server could go on with it uncounted.
    if lane == Lane::Proxy {
        outgoing.connection = Connection::Fresh;
    }
    let (mut tried, mut resolved) = (Vec::<Arc<Replica>>::new(), false);
    let mut refusal = Refusal::ServerDown;
    loop {
        let Some(replica) = server.choose(lane, &tried) else {
            if std::mem::replace(&mut resolved, true) {
                return Err(refusal);
            }
            Box::pin(server.resolve()).await;
            continue;
        };
        match attempt(call, outgoing, &replica, lane).await {
            Err(unsent) if unsent.is_of_one_replica() => refusal = unsent,
            outcome => return outcome,
        }
        tried.push(replica);
    }
}

async fn attempt(
    call: &Call<'_>,
    outgoing: &mut Outgoing,
    replica: &Arc<Replica>,
    lane: Lane,
) -> Outcome {
    let permit = &call.permit;
    let key = match permit.grant {
        Some(_) => permit.server_key(replica.key_use().await?)?,
        None => None,
    };
    let places = permit.server.place(replica, lane, call.usage)?;
    // The server completes the handshake even for a key that it does not know, and then hangs up.
    if let Some(key) = key.filter(|_| call.websocket)
        && !Box::pin(replica.accepts(key.clone())).await?
    {
        return Err(Refusal::TenantNotReady);
    }
    let uri = permit.target.uri_at_server(call.uri)?;
    let mut head = call.head(&outgoing.method, &uri, &replica.host, &[]);
    if let Some(key) = key {
        head.add(&API_KEY, key);
    }
    // The server stays busy when our caller leaves or our time runs out. Public routes cost it next to
    // nothing, and strangers must not pile up places by hanging up.
    let outlast = if permit.server.shared && permit.grant.is_some() { &places[..] } else { &[] };
    let response = outgoing.send(&replica.client, head, outlast).await;
    Ok((response.map_err(|failure| replica.failed(failure))?, places))
}
