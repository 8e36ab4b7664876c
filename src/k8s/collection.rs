//! Lists, watches and patches that read only the fields that their user asks for.
//!
//! Tenants write these objects, and one that could not be read would fail a list for everyone. The
//! usual types cannot read all that Kubernetes stores, such as a time on the last day of the year 9999.

use std::{collections::BTreeMap, time::Duration};

use futures_util::Stream;
use kube::{
    Client,
    api::{
        ApiResource, DynamicObject, ListParams, ObjectList, Patch, PatchParams, WatchEvent,
        WatchParams,
    },
    core::{Request, Resource},
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use super::PAGE;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub uid: Uuid,
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
    pub creation_timestamp: String,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct OwnerReference {
    pub kind: String,
    pub uid: String,
    pub controller: bool,
}

/// An object's metadata, and what the two types take of the rest.
#[derive(Clone, Deserialize)]
pub struct Object<Spec = IgnoredAny, Status = IgnoredAny> {
    pub metadata: Metadata,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
}

/// The objects of one kind, in one namespace or in all.
#[derive(Clone)]
pub struct Collection {
    client: Client,
    request: Request,
    params: ListParams,
    metadata_only: bool,
    page_timeout: Duration,
}

impl Collection {
    pub fn new(client: &Client, resource: &ApiResource, namespace: Option<&str>) -> Self {
        let request = Request::new(DynamicObject::url_path(resource, namespace));
        Self {
            client: client.clone(),
            request,
            params: ListParams::default(),
            metadata_only: false,
            page_timeout: Duration::from_secs(300),
        }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub fn page_timeout(self, page_timeout: Duration) -> Self {
        Self { page_timeout, ..self }
    }

    pub fn labels(self, selector: &str) -> Self {
        Self { params: self.params.labels(selector), ..self }
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { params: self.params.fields(selector), ..self }
    }

    /// Visits every object, holding one page of them at a time. Returns the version to watch from.
    pub async fn each<T: Clone + DeserializeOwned>(
        &self,
        mut visit: impl FnMut(T),
    ) -> kube::Result<String> {
        let mut params = self.params.clone().limit(PAGE);
        loop {
            let list = if self.metadata_only { Request::list_metadata } else { Request::list };
            let request = list(&self.request, &params).map_err(kube::Error::BuildRequest)?;
            let page = timeout(self.page_timeout, self.client.request(request)).await;
            let page: ObjectList<T> = page.map_err(|late| kube::Error::Service(late.into()))??;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// As a list, so that it needs no further right. `name` has no `,`, `=` or `\`.
    pub async fn named(self, name: &str) -> kube::Result<Option<Metadata>> {
        let (one, mut found) =
            (self.metadata_only().fields(&format!("metadata.name={name}")), None);
        one.each(|object: Object| found = Some(object.metadata)).await?;
        Ok(found)
    }

    /// Merges `metadata` into that of the object of this name.
    pub async fn patch_metadata(&self, name: &str, metadata: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        let request = self.request.patch_metadata(name, &PatchParams::default(), &patch);
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.client.request::<IgnoredAny>(request).await.map(drop)
    }

    pub async fn watch<T: Clone + DeserializeOwned>(
        &self,
        version: &str,
        seconds: u32,
    ) -> kube::Result<impl Stream<Item = kube::Result<WatchEvent<T>>> + use<T>> {
        let params = WatchParams {
            label_selector: self.params.label_selector.clone(),
            field_selector: self.params.field_selector.clone(),
            ..WatchParams::default().timeout(seconds)
        };
        let watch = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        let request = watch(&self.request, &params, version).map_err(kube::Error::BuildRequest)?;
        self.client.request_events(request).await
    }
}
