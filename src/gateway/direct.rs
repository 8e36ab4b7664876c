//! Sandbox traffic that goes straight to the pod, and not through the server's proxy.

mod range;
mod renew;

use std::{net::SocketAddr, sync::Arc};

use http::{
    HeaderName, HeaderValue, Response, StatusCode,
    header::{LOCATION, SERVER},
};
use ipnet::IpNet;
use sandgate_tenancy::KeyDigest;
use uuid::Uuid;

pub use self::range::private_ranges;
use self::renew::Renewals;
use super::{
    answer,
    client::{Client, Destination, Pool},
    forward::Call,
    locate::{Location, Running},
    outgoing::Outgoing,
    refusal::{Limit, Refusal},
    share::{Held, Thing, Usage},
};
use crate::net::body::Body;

const SECURE_ACCESS: HeaderName = HeaderName::from_static("opensandbox-secure-access");

/// These are meant for a proxy. The server's keeps them from the sandbox too.
const FOR_THE_PROXY: [&str; 3] =
    ["opensandbox-secure-access", "opensandbox-access-renew", "opensandbox-skip-activity"];

pub struct Direct {
    ranges: Vec<IpNet>,
    renewals: Renewals,
    pool: Arc<Pool>,
    /// One HTTP/2 connection can ask for many to pods, so those are rationed by themselves.
    in_use: Arc<Usage>,
    capacity: u32,
}

impl Direct {
    pub fn new(ranges: Vec<IpNet>, capacity: u32) -> Self {
        let (pool, renewals) = (Pool::new(capacity / 8), Renewals::default());
        Self { ranges, renewals, pool, in_use: Arc::default(), capacity }
    }

    pub fn check_range(&self, location: &Location) -> Result<(), Refusal> {
        match location {
            Location::Found(sandbox, _) if range::is_outside(sandbox.address, &self.ranges) => {
                Err(Refusal::NotAPod)
            }
            _ => Ok(()),
        }
    }

    /// The places must be held for as long as the answer streams.
    pub async fn exchange(
        &self,
        call: &Call<'_>,
        outgoing: &mut Outgoing,
        Running { sandbox, pod }: &Running,
    ) -> Result<(Response<Body>, [Held; 2]), Refusal> {
        let (id, port) = call.permit.target.sandbox_and_port().ok_or(Refusal::UnknownRoute)?;
        let token = || Some(KeyDigest::of(call.headers.get(SECURE_ACCESS)?.as_bytes()));
        if sandbox.token.is_some_and(|needed| token() != Some(needed)) {
            return Err(Refusal::SecureAccess);
        }
        self.renewals.note_access(call, id, sandbox);
        // A sandbox gets a new pod when it resumes, and a pool's pod serves one sandbox after another.
        let owner = Uuid::from_u128(sandbox.uid.as_u128() ^ pod.uid.as_u128());
        let destination = Destination { address: SocketAddr::new(pod.address, port), owner };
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
