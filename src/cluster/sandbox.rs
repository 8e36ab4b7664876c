//! What a BatchSandbox's metadata says about reaching it.

use std::net::IpAddr;

use kube::api::ObjectMeta;
use sandgate_tenancy::{KeyDigest, TENANT_LABEL};
use uuid::Uuid;

const ENDPOINTS: &str = "sandbox.opensandbox.io/endpoints";
const TOKEN: &str = "opensandbox.io/secure-access-token";
const COUNTS_ACCESS: [&str; 2] =
    ["opensandbox.io/access-renew-extend-seconds", "sandbox.opensandbox.io/idle-policy"];

pub struct Sandbox {
    pub uid: Uuid,
    pub tenant: Option<Box<str>>,
    pub address: Address,
    pub deleted: bool,
    /// What `OpenSandbox-Secure-Access` must be.
    pub token: Option<KeyDigest>,
    /// Its life depends on the requests that the server sees.
    pub counts_access: bool,
}

#[derive(Clone, Copy)]
pub enum Address {
    /// Starting or paused.
    Pending,
    /// That of its first pod.
    Ip(IpAddr),
    Unreadable,
}

impl Sandbox {
    pub fn of(uid: Uuid, metadata: &ObjectMeta) -> Self {
        let annotation = |key| metadata.annotations.as_ref()?.get(key).filter(|it| !it.is_empty());
        let endpoints = annotation(ENDPOINTS).map(|json| serde_json::from_str::<Vec<String>>(json));
        let address = match endpoints.transpose().map(|all| all?.into_iter().next()) {
            Ok(Some(first)) if !first.is_empty() => match first.parse() {
                Ok(address) => Address::Ip(address),
                Err(_) => Address::Unreadable,
            },
            Ok(_) => Address::Pending,
            Err(_) => Address::Unreadable,
        };
        Self {
            uid,
            tenant: metadata
                .labels
                .as_ref()
                .and_then(|it| Some(it.get(TENANT_LABEL)?.as_str().into())),
            address,
            deleted: metadata.deletion_timestamp.is_some(),
            token: annotation(TOKEN).map(|token| KeyDigest::of(token.as_bytes())),
            counts_access: COUNTS_ACCESS.into_iter().any(|key| annotation(key).is_some()),
        }
    }
}
