//! Sandbox traffic that goes straight to the pod, and not through the server's proxy.

mod way;

use std::{net::SocketAddr, sync::Arc};

use http::{
    HeaderName, HeaderValue, Response, StatusCode,
    header::{LOCATION, SERVER},
};
use ipnet::IpNet;

pub use self::way::{HANDOVERS, private_ranges};
use self::way::{Sight, Way, way};
use super::{
    answer,
    authorize::Grant,
    client::{Client, Destination, Pool},
    forward::Call,
    outgoing::Outgoing,
    refusal::{Limit, Refusal},
    share::{Held, Thing, Usage},
};
use crate::{cluster::Sandboxes, metrics::METRICS, net::body::Body};

const SECURE_ACCESS: HeaderName = HeaderName::from_static("opensandbox-secure-access");

/// These are meant for a proxy. The server's keeps them from the sandbox too.
const FOR_THE_PROXY: [&str; 3] =
    ["opensandbox-secure-access", "opensandbox-access-renew", "opensandbox-skip-activity"];

pub struct Direct {
    sandboxes: Arc<Sandboxes>,
    ranges: Vec<IpNet>,
    pool: Arc<Pool>,
    /// One HTTP/2 connection can ask for many to pods, so those are rationed by themselves.
    in_use: Arc<Usage>,
    capacity: u32,
}

impl Direct {
    pub fn new(sandboxes: Arc<Sandboxes>, ranges: Vec<IpNet>, capacity: u32) -> Self {
        Self { sandboxes, ranges, pool: Pool::new(capacity / 8), in_use: Arc::default(), capacity }
    }

    /// The pod to call, or `None` if the request is for the server.
    pub fn find(&self, call: &Call, grant: &Grant) -> Result<Option<Destination>, Refusal> {
        let (id, port) = call.permit.target.sandbox_and_port().ok_or(Refusal::UnknownRoute)?;
        let sight = match self.sandboxes.is_current() {
            true => self.sandboxes.find(grant.tenant.namespace.as_str(), id).into(),
            false => Sight::Stale,
        };
        let token = call.headers.get(SECURE_ACCESS).map(HeaderValue::as_bytes);
        Ok(match way(&sight, grant.tenant.name.as_str(), token, &self.ranges)? {
            Way::Pod(owner, ip) => Some(Destination { address: SocketAddr::new(ip, port), owner }),
            Way::Server(reason) => {
                METRICS.handed_over.get_or_create(&[("reason", reason)]).inc();
                None
            }
        })
    }

    /// The places must be held for as long as the answer streams.
    pub async fn exchange(
        &self,
        call: &Call<'_>,
        outgoing: &mut Outgoing,
        destination: Destination,
    ) -> Result<(Response<Body>, [Held; 2]), Refusal> {
        let places = call.usage.share_of(&self.in_use, Thing::Connection, self.capacity);
        let places = places.ok_or(Refusal::Limited(Limit::PodShare))?;
        let host = HeaderValue::try_from(destination.address.to_string());
        let host = host.map_err(|_| Refusal::SandboxDown)?;
        let target = &call.permit.target;
        let head =
            call.head(&outgoing.method, &target.uri_at_pod(call.uri)?, &host, &FOR_THE_PROXY);
        let client = Client { pool: self.pool.clone(), destination, tls: None, resets: false };
        let response = outgoing.send(&client, head, &[]).await;
        let mut response = response.map_err(|failure| match failure.refusal {
            Refusal::ServerDown => Refusal::SandboxDown,
            Refusal::ServerFailed => Refusal::SandboxFailed,
            Refusal::ServerTooSlow => Refusal::SandboxTooSlow,
            other => other,
        })?;
        match (call.websocket, response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            (true, false) => return Err(Refusal::NoWebSocket),
            (false, true) => return Err(Refusal::SandboxFailed),
            _ => {}
        }
        let headers = response.headers_mut();
        headers.remove(SERVER);
        if let Some(location) = headers.get(LOCATION).and_then(|to| answer::prefixed(to, target)) {
            headers.insert(LOCATION, location);
        }
        Ok((response, places))
    }
}
