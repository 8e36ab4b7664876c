//! What a caller of the scope `own` sees under `/k8s`.
//!
//! Sandboxes, snapshots and pods carry their maker's label, so the API server filters them. Events
//! carry none, and are filtered here.

use std::sync::Arc;

use http::StatusCode;
use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
};
use sandgate_tenancy::{MAKER_LABEL, Maker};
use serde_json::Value;
use uuid::fmt::Hyphenated;

use super::path::{Endpoint, with_selector};
use crate::{
    gateway::{error::ApiError, limits::Usage},
    k8s::{Collection, Sandboxes},
};

#[derive(Clone)]
pub struct Own {
    pub maker: Maker,
    pub namespace: String,
    pub sandboxes: Arc<Sandboxes>,
}

impl Own {
    /// Refuses another's object as one that does not exist, and returns the query to send.
    pub async fn confine(
        &self,
        endpoint: &Endpoint<'_>,
        query: Option<&str>,
        client: &Client,
        usage: &Usage,
    ) -> Result<Option<String>, ApiError> {
        let &Endpoint::Objects { group, version, resource, name, .. } = endpoint else {
            return Ok(query.map(Into::into));
        };
        let Some(name) = name else {
            let selector = match resource {
                "events" => format!("!{MAKER_LABEL}"),
                _ => format!("{MAKER_LABEL}={}", self.maker.as_str()),
            };
            return Ok(Some(with_selector(query, selector)));
        };
        let is_own = match resource {
            "events" => self.has_event(name).then_some(true),
            _ => {
                let kind = GroupVersionKind::gvk(group, version, "");
                let resource = ApiResource::from_gvk_with_plural(&kind, resource);
                let all = Collection::new(client, &resource, Some(&self.namespace));
                let found = usage.look_up(all.named(name)).await?;
                found.map(|found| {
                    found.labels.get(MAKER_LABEL).is_some_and(|maker| maker == self.maker.as_str())
                })
            }
        };
        let dot = if group.is_empty() { "" } else { "." };
        let message = format!("{resource}{dot}{group} \"{name}\" not found");
        match is_own {
            Some(true) => Ok(query.map(Into::into)),
            Some(false) => Err(ApiError::NotOwn("NOT_FOUND", message)),
            None => Err(ApiError::Cluster(StatusCode::NOT_FOUND, "NOT_FOUND", message)),
        }
    }

    /// An event's name starts with that of its object, and a sandbox's or a pod's has the id in it.
    pub fn has_event(&self, name: &str) -> bool {
        let ids = (0..name.len()).filter_map(|start| name.get(start..start + Hyphenated::LENGTH));
        let mut sandboxes = ids.filter_map(|id| self.sandboxes.find(&self.namespace, id));
        sandboxes.any(|sandbox| sandbox.maker.as_deref() == Some(self.maker.as_str()))
    }
}

/// Whether to pass on an event, a table's row, or a watch's message with either.
pub fn keep_events(json: &mut Value, is_own: &impl Fn(&str) -> bool) -> bool {
    if json["kind"] == "Status" || json["type"] == "BOOKMARK" {
        return true;
    }
    // Only a watch's first table has them.
    let has_columns = json["columnDefinitions"].get(0).is_some();
    if let Some(Value::Array(rows)) = json.get_mut("rows") {
        rows.retain_mut(|row| keep_events(row, is_own));
        return has_columns || !rows.is_empty();
    }
    match json.get_mut("object") {
        Some(object) => keep_events(object, is_own),
        None => json["metadata"]["name"].as_str().is_some_and(is_own),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn anothers_event_goes_in_every_shape() {
        let kept = |mut json: Value| keep_events(&mut json, &|name| name == "own").then_some(json);
        let event = |name| json!({ "type": "Normal", "metadata": { "name": name } });
        let row = |name| json!({ "cells": [name], "object": event(name) });
        let added = |object| json!({ "type": "ADDED", "object": object });
        let shapes = |name| {
            [event(name), row(name), added(event(name)), added(json!({ "rows": [row(name)] }))]
        };
        assert_eq!(shapes("own").map(kept), shapes("own").map(Some));
        assert_eq!(shapes("other").map(kept), [const { None }; 4]);
        assert_eq!(kept(json!({ "cells": ["other"], "object": null })), None);

        let first = |rows| added(json!({ "columnDefinitions": [{}], "rows": rows }));
        assert_eq!(kept(first(json!([row("other")]))), Some(first(json!([]))));
        assert!(kept(json!({ "type": "ERROR", "object": { "kind": "Status" } })).is_some());
    }
}
