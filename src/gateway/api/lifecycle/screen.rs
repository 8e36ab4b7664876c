//! What is checked before a request of the lifecycle API goes to the server, because neither the
//! server nor the webhook would check it.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use sandgate_tenancy::{Maker, TenantNamespace};
use sandgate_webhook::{Violation, may_be_snapshot, templates};
use serde_json::{Value, value::RawValue};

use super::{
    Lifecycle,
    catalog::{Catalog, Table},
    maker::{self, SandboxKind},
    own_create,
};
use crate::gateway::{
    api::{policy, reach},
    authz::Grant,
    error::ApiError,
    route::{LifecycleOperation::*, Operation},
    upstream::{Call, delegate::Delegate, locate::is_from_template},
};

/// The fields of a create that are judged here, in each spelling that the server takes.
const TEMPLATE_ID: [&str; 2] = ["templateId", "template_id"];
const SNAPSHOT_ID: [&str; 2] = ["snapshotId", "snapshot_id"];
const OTHER_FIELDS: [&str; 4] = ["volumes", "timeout", "resourceLimits", "resource_limits"];

impl Lifecycle {
    /// Returns the violations of rules that are in warn mode. A create's body gets its maker.
    pub async fn screen(
        &self,
        call: &Call<'_>,
        grant: &Grant,
        body: &mut Bytes,
    ) -> Result<Vec<Violation>, ApiError> {
        let Operation::Lifecycle(operation) = call.permit.operation() else {
            return Ok(Vec::new());
        };
        let (tenant, id) = (&*grant.tenant, call.permit.target.name.unwrap_or_default());
        let locate = || reach::locate(call, grant, id, self.locator.as_ref());
        match operation {
            // The server dials the sandbox's address for these routes.
            CallSidecar => drop(locate().await?.running(id)?),
            // `gateway_endpoint` has located it.
            GetEndpoint => {}
            _ if grant.owner.is_some() && call.permit.target.sandbox().is_some() => {
                drop(locate().await?)
            }
            _ => {}
        }
        let found = match operation {
            CreateSandbox => return self.screen_create(call, grant, body).await,
            PatchMetadata => {
                maker::check_metadata(body, grant.owner.is_some()).map(|_| Vec::new())?
            }
            CreateSnapshot if grant.owner.is_some() && self.cluster.is_none() => {
                return Err(ApiError::NotConfigured(
                    "Snapshots of the scope `own` need `[kubernetes]`.",
                ));
            }
            CreateTemplate => {
                let body = policy::parse(body)?;
                self.admission.now(|context| templates::build(&body, tenant, context))
            }
            GetSnapshot | DeleteSnapshot => {
                self.catalog(call, grant).await?.require(Table::Snapshots, id).await?;
                Vec::new()
            }
            GetTemplate | DeleteTemplate => {
                self.catalog(call, grant).await?.require(Table::Templates, id).await?;
                Vec::new()
            }
            Renew if is_from_template(id) => renewal(call, tenant, id, body).await?,
            _ => Vec::new(),
        };
        policy::enforce(found, tenant, &self.admission)
    }

    pub async fn catalog(&self, call: &Call<'_>, grant: &Grant) -> Result<Catalog, ApiError> {
        Catalog::open(call, grant, self.cluster.as_ref()).await
    }

    async fn screen_create(
        &self,
        call: &Call<'_>,
        grant: &Grant,
        body: &mut Bytes,
    ) -> Result<Vec<Violation>, ApiError> {
        let mut kind = SandboxKind::Shared;
        if let Some(owner) = &grant.owner {
            let mut create: Value = policy::parse(body)?;
            let is_snapshot =
                |image: &str| self.admission.now(|context| may_be_snapshot(image, context));
            own_create::confine(&mut create, owner, is_snapshot)?;
            (*body, kind) = (create.to_string().into(), SandboxKind::Own);
        }
        let (tenant, create) = (&*grant.tenant, judged_fields(body)?);
        let mut from_template = |field| {
            kind = SandboxKind::FromTemplate;
            templates::create(field, &create, &tenant.policy, Timestamp::now())
        };
        let enforce = |found| policy::enforce(found, tenant, &self.admission);
        let mut warnings = enforce(policy::claims(&create, &tenant.policy))?;
        for id in ids(&create, TEMPLATE_ID) {
            warnings.extend(enforce(from_template("templateId"))?);
            self.catalog(call, grant).await?.row(Table::Templates, id).await?;
        }
        for id in ids(&create, SNAPSHOT_ID) {
            let snapshot = self.catalog(call, grant).await?.row(Table::Snapshots, id).await?;
            // The server restores it as the kind of sandbox that it was.
            if snapshot["sandboxId"].as_str().is_some_and(is_from_template) {
                warnings.extend(enforce(from_template("snapshotId"))?);
            }
        }
        *body = maker::label(body, &Maker::of(&grant.principal.subject), kind)?;
        Ok(warnings)
    }
}

async fn renewal(
    call: &Call<'_>,
    tenant: &TenantNamespace,
    id: &str,
    body: &[u8],
) -> Result<Vec<Violation>, ApiError> {
    if tenant.policy.max_lifetime_seconds.0.is_none() {
        return Ok(Vec::new());
    }
    let sandbox = Delegate::of(call).get(&format!("/v1/sandboxes/{id}")).await?;
    let sandbox = sandbox.ok_or_else(|| ApiError::NoSuchSandbox(id.into()))?;
    let created = sandbox["createdAt"].as_str().and_then(|time| time.parse().ok());
    Ok(templates::renewal(
        &policy::parse(body)?,
        created.ok_or(ApiError::ServerFailed)?,
        &tenant.policy,
    ))
}

/// The others stay unread, as they may hold what only the server's parser takes. Of a repeated field,
/// the server takes the last too.
fn judged_fields(create: &[u8]) -> Result<Value, ApiError> {
    let all: BTreeMap<String, &RawValue> = policy::parse(create)?;
    let names = TEMPLATE_ID.into_iter().chain(SNAPSHOT_ID).chain(OTHER_FIELDS);
    let fields = names.filter_map(|name| Some((name, all.get(name)?.get())));
    fields.map(|(name, text)| Ok((name, policy::parse::<Value>(text.as_bytes())?))).collect()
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
        let huge = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(policy::MAX_NODES));
        for unread in ["", "[]", "{", "{\0}\0", r#"{"templateId": "\ud800"}"#, &huge] {
            assert!(
                matches!(judged_fields(unread.as_bytes()), Err(ApiError::Malformed(_))),
                "{unread}"
            );
        }
    }
}
