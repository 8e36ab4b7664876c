//! What sandgate watches in the cluster. While the API server is away, the last known state stands.

mod client;
mod collection;
mod index;
mod namespaces;
mod pods;
mod sandbox;
mod sandboxes;
mod snapshots;
mod store;
mod watch;

use kube::api::{ApiResource, GroupVersionKind};
use sandgate_tenancy::resources;
use sandgate_webhook::{GROUP, Kind, VERSION};

pub use self::{
    client::client,
    collection::{Collection, Metadata, Object},
    namespaces::{Namespaces, list_namespaces, watch_namespaces},
    pods::{Pod, Pods},
    sandbox::{Address, Sandbox},
    sandboxes::Sandboxes,
    snapshots::Snapshots,
    store::{Items, Packed, Store},
};

const PAGE: u32 = 100;

pub fn resource(kind: Kind) -> ApiResource {
    let gvk = GroupVersionKind::gvk(GROUP, VERSION, kind.name());
    ApiResource::from_gvk_with_plural(&gvk, kind.plural())
}

/// `kind` is Tenant, Project or Membership.
pub fn own_resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(resources::GROUP, resources::VERSION, kind))
}

/// The same as `{:#}`, but for the API server's refusal, which kube would print as a whole object.
pub fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => {
                return [&parts[..], std::slice::from_ref(&status.message)].concat().join(": ");
            }
            _ => parts.push(cause.to_string()),
        }
    }
    parts.join(": ")
}
