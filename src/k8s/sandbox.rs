//! What a BatchSandbox's metadata says about reaching it.

use std::net::IpAddr;

use sandgate_tenancy::{KeyDigest, MAKER_LABEL, REVOCATIONS_ANNOTATION, TENANT_LABEL};
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{Metadata, Pod};

const ENDPOINTS: &str = "sandbox.opensandbox.io/endpoints";
const TOKEN: &str = "opensandbox.io/secure-access-token";
const RENEW_SECONDS: &str = "opensandbox.io/access-renew-extend-seconds";
const ALLOCATED: &str = "sandbox.opensandbox.io/alloc-status";
const RELEASED: [&str; 2] =
    ["sandbox.opensandbox.io/alloc-release", "sandbox.opensandbox.io/alloc-released"];

pub struct Sandbox {
    pub uid: Uuid,
    pub tenant: Option<Box<str>>,
    pub maker: Option<Box<str>>,
    /// How often its tokens have been revoked.
    pub revocations: u64,
    /// Cancelled once the watch shows it gone, or with another number of revocations.
    pub revoked: CancellationToken,
    /// Only a claim: the controller leaves a finished pod's address there. See [`Self::has`].
    pub address: Address,
    pub deleted: bool,
    /// What `OpenSandbox-Secure-Access` must be.
    pub token: Option<KeyDigest>,
    /// How long after each access it is to live.
    pub renew_seconds: Option<u32>,
    /// The pod that a pool has lent it first, unless it has given that back.
    pooled_pod: Option<Box<str>>,
    /// Cancelled once the watch shows it gone, or done with this address. A pool's pod lives on.
    pub moved: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Address {
    /// Starting or paused.
    Pending,
    /// That of its first pod.
    Ip(IpAddr),
    Unreadable,
}

#[derive(Default, Deserialize)]
struct Allocation {
    pods: Vec<Box<str>>,
}

impl Sandbox {
    pub fn of(metadata: &Metadata) -> Self {
        let annotation = |key| metadata.annotations.get(key).filter(|value| !value.is_empty());
        let endpoints = annotation(ENDPOINTS).map(|json| serde_json::from_str::<Vec<String>>(json));
        let address = match endpoints.transpose().map(|all| all?.into_iter().next()) {
            Ok(Some(first)) if !first.is_empty() => first
                .parse()
                .map_or(Address::Unreadable, |address: IpAddr| Address::Ip(address.to_canonical())),
            Ok(_) => Address::Pending,
            Err(_) => Address::Unreadable,
        };
        let pods = |key| {
            let allocation = annotation(key).and_then(|json| serde_json::from_str(json).ok());
            allocation.unwrap_or_else(Allocation::default).pods
        };
        let released: std::collections::HashSet<_> = RELEASED.into_iter().flat_map(pods).collect();
        Self {
            uid: metadata.uid,
            tenant: metadata.labels.get(TENANT_LABEL).map(|label| label.as_str().into()),
            maker: metadata.labels.get(MAKER_LABEL).map(|label| label.as_str().into()),
            revocations: annotation(REVOCATIONS_ANNOTATION)
                .and_then(|count| count.parse().ok())
                .unwrap_or(0),
            revoked: CancellationToken::new(),
            address,
            deleted: metadata.deletion_timestamp.is_some(),
            token: annotation(TOKEN).map(|token| KeyDigest::of(token.as_bytes())),
            renew_seconds: annotation(RENEW_SECONDS)
                .and_then(|seconds| seconds.trim().parse().ok()),
            pooled_pod: pods(ALLOCATED).into_iter().find(|name| !released.contains(name)),
            moved: CancellationToken::new(),
        }
    }

    /// Whether `pod`, which is in this sandbox's namespace, is one of its own.
    pub fn has(&self, pod: &Pod) -> bool {
        pod.sandbox == Some(self.uid)
            || (self.pooled_pod.is_some() && self.pooled_pod == pod.name_in_pool)
    }

    /// Keeps the signals of the watch's `earlier` copy that still hold, and cancels the others.
    pub fn succeed(&mut self, earlier: &Self) {
        match self.is_at_same_pod(earlier) {
            true => self.moved = earlier.moved.clone(),
            false => earlier.moved.cancel(),
        }
        match self.revocations == earlier.revocations {
            true => self.revoked = earlier.revoked.clone(),
            false => earlier.revoked.cancel(),
        }
    }

    pub fn note_gone(&self) {
        self.moved.cancel();
        self.revoked.cancel();
    }

    pub fn is_at_same_pod(&self, earlier: &Self) -> bool {
        (self.address, self.deleted, &self.pooled_pod)
            == (earlier.address, earlier.deleted, &earlier.pooled_pod)
    }
}
