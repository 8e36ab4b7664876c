//! Keeps a namespace from the snapshots and templates that an earlier one of its name has left, and a
//! caller of the scope `own` from the snapshots of others.
//!
//! They are rows in the server's own database, keyed by the namespace's name, and nothing deletes them
//! with the namespace. They are hidden here and not deleted, so that a mistake loses nothing.

use std::{collections::HashSet, time::Duration};

use http::{Response, StatusCode};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, api::ApiResource};
use sandgate_tenancy::{is_token, resources::DATA_SINCE_LABEL};
use sandgate_webhook::Kind;
use serde_json::{Value, json};

use super::snapshots;
use crate::{
    gateway::{
        authz::Grant,
        error::ApiError,
        route::{LifecycleOperation, Operation},
        upstream::{Call, delegate::Delegate, response},
    },
    k8s::{self, Collection, Metadata},
    net::body::{self, Body},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Snapshots,
    Templates,
}

impl Table {
    pub fn listed_by(operation: Operation) -> Option<Self> {
        match operation {
            Operation::Lifecycle(LifecycleOperation::ListSnapshots) => Some(Self::Snapshots),
            Operation::Lifecycle(LifecycleOperation::ListTemplates) => Some(Self::Templates),
            _ => None,
        }
    }

    fn path(self) -> &'static str {
        match self {
            Self::Snapshots => "/snapshots",
            Self::Templates => "/templates",
        }
    }

    fn no_such(self, id: &str) -> ApiError {
        let (code, message) = match self {
            Self::Snapshots => ("SNAPSHOT::NOT_FOUND", format!("Snapshot {id} not found")),
            Self::Templates => ("FSB::TEMPLATE_NOT_FOUND", "Template not found.".to_owned()),
        };
        ApiError::Cluster(StatusCode::NOT_FOUND, code, message)
    }
}

/// The rows that one caller may see.
pub struct Catalog {
    server: Delegate,
    since: Timestamp,
    /// With the scope `own`, the names of its SandboxSnapshots.
    own: Option<HashSet<String>>,
}

impl Catalog {
    /// Asks the API server each time: a watch could still show the earlier namespace.
    pub async fn open(
        call: &Call<'_>,
        Grant { tenant, owner, .. }: &Grant,
        cluster: Option<&Client>,
    ) -> Result<Self, ApiError> {
        let (server, own) = (Delegate::of(call), owner.as_ref().map(|_| HashSet::new()));
        let (mut catalog, namespace) =
            (Self { server, since: Timestamp::MIN, own }, tenant.namespace.as_str());
        let Some(client) = cluster else { return Ok(catalog) };
        if let Some(owner) = owner {
            let all =
                Collection::new(client, &k8s::resource(Kind::SandboxSnapshot), Some(namespace));
            catalog.own = Some(call.usage.look_up(snapshots::made_by(owner, all)).await?);
        }
        // A tenant's own server holds nobody else's rows.
        if tenant.own_server.is_none() {
            let namespaces = Collection::new(client, &ApiResource::erase::<Namespace>(&()), None);
            let found = call.usage.look_up(namespaces.named(namespace)).await?;
            catalog.since = data_since(&found.ok_or(ApiError::TenantNotReady)?);
        }
        Ok(catalog)
    }

    fn may_hide(&self) -> bool {
        self.since > Timestamp::UNIX_EPOCH || self.own.is_some()
    }

    fn shows(&self, row: &Value) -> bool {
        let name = || snapshots::object_name(row["id"].as_str().unwrap_or_default());
        is_since(row, self.since) && self.own.as_ref().is_none_or(|own| own.contains(&name()))
    }

    /// Refuses a hidden row, and leaves any other to the server.
    pub async fn require(&self, table: Table, id: &str) -> Result<(), ApiError> {
        if self.may_hide() {
            self.row(table, id).await?;
        }
        Ok(())
    }

    /// A hidden row and one that does not exist get the same error.
    pub async fn row(&self, table: Table, id: &str) -> Result<Value, ApiError> {
        let is_plain = id.len() <= 320 && is_token(id.as_bytes(), b"-_");
        let id = is_plain.then_some(id).ok_or_else(|| table.no_such("of that id"))?;
        let row = self.server.get(&format!("/v1{}/{id}", table.path())).await?;
        row.filter(|row| self.shows(row)).ok_or_else(|| table.no_such(id))
    }

    /// Takes the hidden rows out of a page, and out of its counts.
    pub async fn page(
        &self,
        table: Table,
        query: &str,
        response: Response<Body>,
        time: Duration,
    ) -> Result<Response<Body>, ApiError> {
        if response.status() != StatusCode::OK || !self.may_hide() {
            return Ok(response);
        }
        let mut page = response::read_json(response.into_body(), time).await?;
        let number = |name| page["pagination"][name].as_u64().ok_or(ApiError::ServerFailed);
        let (index, size, total) =
            (number("page")?, number("pageSize")?.max(1), number("totalItems")?);
        let items = page["items"].as_array_mut().ok_or(ApiError::ServerFailed)?;
        let is_whole = items.len() as u64 == total;
        items.retain(|row| self.shows(row));
        let filters = form_urlencoded::parse(query.as_bytes())
            .filter(|(name, _)| name != "page" && name != "pageSize");
        let filters =
            form_urlencoded::Serializer::new(String::new()).extend_pairs(filters).finish();
        let total = match &self.own {
            _ if is_whole => items.len() as u64,
            None => self.count(table, &filters, total).await?,
            Some(own) => {
                let all = self.shown(table, &filters, own.len()).await?;
                let (total, before) = (all.len(), index.saturating_sub(1).saturating_mul(size));
                *items = all.into_iter().skip(before as usize).take(size as usize).collect();
                total as u64
            }
        };
        let pages = total.div_ceil(size);
        let counts =
            json!({ "totalItems": total, "totalPages": pages, "hasNextPage": index < pages });
        json_patch::merge(&mut page["pagination"], &counts);
        Ok(body::json(StatusCode::OK, &page))
    }

    /// The rows that are not hidden, of which there are at `most` so many, from among all the others.
    async fn shown(
        &self,
        table: Table,
        filters: &str,
        most: usize,
    ) -> Result<Vec<Value>, ApiError> {
        let (mut found, mut ids, mut index) = (Vec::new(), HashSet::new(), 0);
        while found.len() < most {
            index += 1;
            let path = format!("/v1{}?pageSize=200&page={index}&{filters}", table.path());
            let page = self.server.get(&path).await?.unwrap_or_default();
            // A new row moves the others on, so one can come twice.
            let rows = page["items"].as_array().into_iter().flatten();
            found.extend(
                rows.filter(|row| self.shows(row) && ids.insert(row["id"].clone())).cloned(),
            );
            if page["pagination"]["hasNextPage"] != true {
                break;
            }
        }
        Ok(found)
    }

    /// How many of `total` rows are not hidden. The server lists the newest first, so this is a
    /// binary search. It starts at the end, where it usually finds that none is.
    async fn count(&self, table: Table, filters: &str, total: u64) -> Result<u64, ApiError> {
        let (mut at_least, mut at_most, mut probe) = (0, total, total);
        while at_least < at_most {
            let path = format!("/v1{}?pageSize=1&page={probe}&{filters}", table.path());
            let page = self.server.get(&path).await?.unwrap_or_default();
            if is_since(&page["items"][0], self.since) {
                at_least = probe;
            } else {
                at_most = probe - 1;
            }
            probe = (at_least + at_most).div_ceil(2);
        }
        Ok(at_least)
    }
}

/// What cannot be read hides everything.
fn data_since(namespace: &Metadata) -> Timestamp {
    let since = match namespace.labels.get(DATA_SINCE_LABEL) {
        Some(seconds) => {
            seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok())
        }
        None => namespace.creation_timestamp.parse().ok(),
    };
    since.unwrap_or(Timestamp::MAX)
}

fn is_since(row: &Value, since: Timestamp) -> bool {
    let created = row["createdAt"].as_str().and_then(|time| time.parse().ok());
    created.unwrap_or(Timestamp::MIN) >= since
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_label_says_where_a_namespaces_data_begins_or_else_its_creation_does() {
        let row = json!({ "createdAt": "2026-01-01T00:00:00.5Z" });
        for (label, created, shown) in [
            (None, "2026-01-01T00:00:00Z", true),
            (None, "2026-01-01T00:00:01Z", false),
            (Some("0"), "2026-02-01T00:00:00Z", true),
            (Some("1767225601"), "2025-01-01T00:00:00Z", false),
            (Some("yesterday"), "2025-01-01T00:00:00Z", false),
        ] {
            let labels = label
                .iter()
                .map(|value| (DATA_SINCE_LABEL.to_owned(), value.to_string()))
                .collect();
            let namespace =
                Metadata { labels, creation_timestamp: created.into(), ..Metadata::default() };
            assert_eq!(is_since(&row, data_since(&namespace)), shown, "{label:?} {created}");
        }
    }
}
