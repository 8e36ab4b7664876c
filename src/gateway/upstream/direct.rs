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

use self::renew::Renewals;
use super::{
    Call,
    client::{Client, Destination, Pool},
    locate::{Location, Running},
    outgoing::Outgoing,
    response,
};
use crate::{
    gateway::{
        error::{ApiError, Limit},
        limits::fair_share,
    },
    net::body::Body,
    util::counter::{Counter, Permit},
};

const SECURE_ACCESS: HeaderName = HeaderName::from_static("opensandbox-secure-access");

/// These are meant for a proxy. The server's keeps them from the sandbox too.
const FOR_THE_PROXY: [&str; 3] =
    ["opensandbox-secure-access", "opensandbox-access-renew", "opensandbox-skip-activity"];

pub struct Direct {
    ranges: Vec<IpNet>,
    renewals: Renewals,
    pool: Arc<Pool>,
    /// One HTTP/2 connection can ask for many to pods, so those are rationed by themselves.
    in_use: Counter,
    capacity: u32,
}

impl Direct {
    pub fn new(ranges: Vec<IpNet>, capacity: u32) -> Self {
        let (pool, renewals) = (Pool::new(capacity / 8), Renewals::default());
        Self { ranges, renewals, pool, in_use: Counter::default(), capacity }
    }

    pub fn check_range(&self, location: &Location) -> Result<(), ApiError> {
        match location {
            Location::Found(sandbox, _) if range::is_outside(sandbox.address, &self.ranges) => {
                Err(ApiError::NotAPod)
            }
            _ => Ok(()),
        }
    }

    /// The slots must be held for as long as the response streams.
    pub async fn exchange(
        &self,
        call: &Call<'_>,
        outgoing: &mut Outgoing,
        Running { sandbox, pod }: &Running,
    ) -> Result<(Response<Body>, [Permit; 2]), ApiError> {
        let (id, port) = call.permit.target.sandbox_and_port().ok_or(ApiError::UnknownRoute)?;
        let token = || Some(KeyDigest::of(call.headers.get(SECURE_ACCESS)?.as_bytes()));
        // A minted token stands in for it, as the ingress's signed routes do.
        let minted = call.permit.grant.as_ref().and_then(|grant| grant.token.as_ref());
        let needed = sandbox.token.filter(|_| !minted.is_some_and(|token| token.is_minted()));
        if needed.is_some_and(|needed| token() != Some(needed)) {
            return Err(ApiError::SecureAccess);
        }
        self.renewals.note_access(call, id, sandbox);
        // A sandbox gets a new pod when it resumes, and a pool's pod serves one sandbox after another.
        let owner = Uuid::from_u128(sandbox.uid.as_u128() ^ pod.uid.as_u128());
        let destination = Destination { address: SocketAddr::new(pod.address, port), owner };
        let slots = fair_share::acquire(&call.usage.pod_connections, &self.in_use, self.capacity);
        let slots = slots.ok_or(ApiError::Limited(Limit::PodShare))?;
        let host = HeaderValue::try_from(destination.address.to_string());
        let host = host.map_err(|_| ApiError::SandboxDown)?;
        let target = &call.permit.target;
        let mut head =
            call.head(&outgoing.method, target.uri_at_pod(call.uri)?, host, &FOR_THE_PROXY);
        if let Some(preview) = call.preview {
            preview.adapt_request(&call.headers, head.headers_mut(), call.websocket);
        }
        let client = Client { pool: self.pool.clone(), destination, tls: None, resets: false };
        let response = outgoing.send(&client, &head, &[]).await;
        let mut response = response.map_err(|failure| match failure.error {
            ApiError::ServerDown => ApiError::SandboxDown,
            ApiError::ServerFailed => ApiError::SandboxFailed,
            ApiError::ServerTooSlow => ApiError::SandboxTooSlow,
            other => other,
        })?;
        match (call.websocket, response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            (true, false) => return Err(ApiError::NoWebSocket),
            (false, true) => return Err(ApiError::SandboxFailed),
            _ => {}
        }
        let headers = response.headers_mut();
        headers.remove(SERVER);
        let location = headers.get(LOCATION).filter(|_| call.preview.is_none());
        if let Some(location) = location.and_then(|to| response::prefixed(to, target)) {
            headers.insert(LOCATION, location);
        }
        Ok((response, slots))
    }
}
