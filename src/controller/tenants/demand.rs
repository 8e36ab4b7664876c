//! Tells the leader where a divided quota is wanted.
//!
//! The API server refuses a write over quota without a trace. But it calls a webhook first, on any
//! replica, and that one notes the time on the namespace.

use dashmap::DashMap;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use sandgate_tenancy::Namespace;
use serde_json::{Value, json};
use tracing::warn;

const WANTED_AT: &str = "sandgate.io/quota-wanted-at";
const PAUSE_MILLIS: i64 = 1000;

pub struct Demand {
    namespaces: Api<v1::Namespace>,
    noted: DashMap<Namespace, i64>,
}

impl Demand {
    pub fn new(client: Client) -> Self {
        Self { namespaces: Api::all(client), noted: DashMap::new() }
    }

    pub fn note(&self, namespace: &Namespace) {
        let now = Timestamp::now();
        self.noted.retain(|_, at| now.as_millisecond() - *at < PAUSE_MILLIS);
        if self.noted.contains_key(namespace) {
            return;
        }
        self.noted.insert(namespace.clone(), now.as_millisecond());
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { WANTED_AT: now } } }));
        let (api, name) = (self.namespaces.clone(), namespace.to_string());
        tokio::spawn(async move {
            if let Err(error) = api.patch(&name, &PatchParams::default(), &patch).await {
                warn!(%error, "cannot ask for quota in {name}");
            }
        });
    }
}

/// In milliseconds since 1970.
pub fn wanted_at(namespace: &Value) -> i64 {
    let time = namespace["metadata"]["annotations"][WANTED_AT].as_str();
    time.and_then(|time| time.parse::<Timestamp>().ok()).map_or(0, Timestamp::as_millisecond)
}
