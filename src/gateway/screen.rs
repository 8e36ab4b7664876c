//! What is checked before a request of the lifecycle API goes to the server, because neither the
//! server nor the webhook would check it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sandgate_tenancy::Tenant;
use sandgate_webhook::{Violation, templates};
use serde_json::{Value, value::RawValue};

use super::{
    admit,
    catalog::{Catalog, Table},
    delegate::Delegate,
    forward::{Call, Forwarder},
    locate::is_from_template,
    refusal::Refusal,
    route::Class,
};

/// The fields of a create that are judged here, in each spelling that the server takes.
const TEMPLATE_ID: [&str; 2] = ["templateId", "template_id"];
const SNAPSHOT_ID: [&str; 2] = ["snapshotId", "snapshot_id"];
const OTHER_FIELDS: [&str; 4] = ["volumes", "timeout", "resourceLimits", "resource_limits"];

impl Forwarder {
    /// Returns the violations of rules that are in warn mode.
    pub async fn screen(
        &self,
        call: &Call<'_>,
        tenant: &Tenant,
        body: &[u8],
    ) -> Result<Vec<Violation>, Refusal> {
        let (route, id) = (call.permit.target.route, call.permit.target.name);
        let found = match (id, Table::of(route)) {
            (None, _) if route.creates_sandbox() => {
                return self.screen_create(call, tenant, body).await;
            }
            (None, _) if route.builds_template() => {
                let body = admit::parse(body)?;
                self.rulebook.now(|context| templates::build(&body, tenant, context))
            }
            (Some(id), Some(table)) => {
                let catalog = self.catalog(call, tenant).await?;
                if catalog.may_hide() {
                    catalog.row(table, id).await?;
                }
                Vec::new()
            }
            (Some(id), _) if route.renews_sandbox() && is_from_template(id) => {
                renewal(call, tenant, id, body).await?
            }
            (Some(id), _) if route.calls_sidecar() || route.class == Class::Endpoint => {
                self.screen_address(call, tenant, id).await?;
                Vec::new()
            }
            _ => Vec::new(),
        };
        admit::enforce(found, tenant, &self.rulebook)
    }

    pub async fn catalog(&self, call: &Call<'_>, tenant: &Tenant) -> Result<Catalog, Refusal> {
        Catalog::open(call, tenant, self.cluster.as_ref()).await
    }

    async fn screen_create(
        &self,
        call: &Call<'_>,
        tenant: &Tenant,
        body: &[u8],
    ) -> Result<Vec<Violation>, Refusal> {
        let create = judged_fields(body)?;
        let from_template =
            |field| templates::create(field, &create, &tenant.policy, Timestamp::now());
        let enforce = |found| admit::enforce(found, tenant, &self.rulebook);
        let mut warnings = enforce(admit::claims(&create, &tenant.policy))?;
        for id in ids(&create, TEMPLATE_ID) {
            warnings.extend(enforce(from_template("templateId"))?);
            self.catalog(call, tenant).await?.row(Table::Templates, id).await?;
        }
        for id in ids(&create, SNAPSHOT_ID) {
            let snapshot = self.catalog(call, tenant).await?.row(Table::Snapshots, id).await?;
            // The server restores it as the kind of sandbox that it was.
            if snapshot["sandboxId"].as_str().is_some_and(is_from_template) {
                warnings.extend(enforce(from_template("snapshotId"))?);
            }
        }
        Ok(warnings)
    }

    /// The server dials the sandbox's address for these routes, or tells it to the caller.
    async fn screen_address(
        &self,
        call: &Call<'_>,
        tenant: &Tenant,
        id: &str,
    ) -> Result<(), Refusal> {
        let Some(locator) = &self.locator else { return Ok(()) };
        match locator.locate(tenant, id, call.usage).await?.running(id) {
            // An ingress has an address for a sandbox that has none of its own yet.
            Err(Refusal::NoAddress) if call.permit.target.route.class == Class::Endpoint => Ok(()),
            running => running.map(drop),
        }
    }
}

async fn renewal(
    call: &Call<'_>,
    tenant: &Tenant,
    id: &str,
    body: &[u8],
) -> Result<Vec<Violation>, Refusal> {
    if tenant.policy.max_lifetime_seconds.0.is_none() {
        return Ok(Vec::new());
    }
    let sandbox = Delegate::of(call).get(&format!("/v1/sandboxes/{id}")).await?;
    let sandbox = sandbox.ok_or_else(|| Refusal::NoSuchSandbox(id.into()))?;
    let created = sandbox["createdAt"].as_str().and_then(|time| time.parse().ok());
    Ok(templates::renewal(
        &admit::parse(body)?,
        created.ok_or(Refusal::ServerFailed)?,
        &tenant.policy,
    ))
}

/// The others stay unread, as they may hold what only the server's parser takes. Of a repeated field,
/// the server takes the last too.
fn judged_fields(create: &[u8]) -> Result<Value, Refusal> {
    let all: BTreeMap<String, &RawValue> = admit::parse(create)?;
    let names = TEMPLATE_ID.into_iter().chain(SNAPSHOT_ID).chain(OTHER_FIELDS);
    let fields = names.filter_map(|name| Some((name, all.get(name)?.get())));
    fields.map(|(name, text)| Ok((name, admit::parse::<Value>(text.as_bytes())?))).collect()
}

/// The server refuses an id that is no string, and takes a blank one for none.
fn ids<'a>(create: &'a Value, spellings: [&'a str; 2]) -> impl Iterator<Item = &'a str> {
    spellings
        .into_iter()
        .filter_map(|name| Some(create[name].as_str()?.trim()).filter(|id| !id.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_id_is_found_however_the_server_would_find_it() {
        for (body, expected) in [
            (r#"{"image": {"uri": "x"}, "env": {"A": "\ud800"}, "templateId": null}"#, &[][..]),
            (r#"{"templateId": " "}"#, &[]),
            ("\u{feff}{\"template_id\": \" t \"}", &["t"]),
            (r#"{"templateId": "", "templ\u0061teId": "t"}"#, &["t"]),
        ] {
            let create = judged_fields(body.as_bytes()).unwrap();
            assert_eq!(Vec::from_iter(ids(&create, TEMPLATE_ID)), expected, "{body}");
        }
        let huge = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(admit::MAX_NODES));
        for unread in ["", "[]", "{", "{\0}\0", r#"{"templateId": "\ud800"}"#, &huge] {
            assert!(
                matches!(judged_fields(unread.as_bytes()), Err(Refusal::Malformed(_))),
                "{unread}"
            );
        }
    }
}
