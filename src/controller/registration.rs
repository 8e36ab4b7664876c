//! Keeps `caBundle` and the token in the path right in the two webhook configurations.

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
    },
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use sandgate_webhook::{CONFIGURATION_NAME, Stage};
use secrecy::SecretString;
use serde_json::{Value, json};
use tracing::{debug, info};

use super::path_token::next_token;

/// Returns whether both had the bundle already. One that does not exist needs none.
pub async fn ensure(
    client: &Client,
    bundle: Option<&str>,
    token_key: Option<&SecretString>,
) -> anyhow::Result<bool> {
    let bundle = bundle.map(|bundle| json!(ByteString(bundle.into())));
    let (mut had_bundle, now) = (true, Timestamp::now());
    for (resource, stage) in [
        (ApiResource::erase::<MutatingWebhookConfiguration>(&()), Stage::Mutate),
        (ApiResource::erase::<ValidatingWebhookConfiguration>(&()), Stage::Validate),
    ] {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let Some(stored) = api.get_opt(CONFIGURATION_NAME).await? else { continue };
        let (mut changes, mut lacks_bundle) = (Vec::new(), false);
        for webhook in stored.data["webhooks"].as_array().into_iter().flatten() {
            let address = &webhook["clientConfig"];
            let mut change = token_key.and_then(|key| with_next_token(address, stage, key, now));
            if let Some(bundle) = bundle.as_ref().filter(|bundle| address["caBundle"] != **bundle) {
                change.get_or_insert_default()["caBundle"] = bundle.clone();
                lacks_bundle = true;
            }
            changes.extend(
                change.map(|change| json!({ "name": webhook["name"], "clientConfig": change })),
            );
        }
        if !changes.is_empty() {
            let patch = Patch::Strategic(json!({ "webhooks": changes }));
            let params =
                PatchParams { field_manager: Some("sandgate".into()), ..Default::default() };
            api.patch(CONFIGURATION_NAME, &params, &patch).await?;
            match lacks_bundle {
                true => info!(kind = resource.kind, "set caBundle"),
                false => debug!(kind = resource.kind, "set the path's token"),
            }
        }
        had_bundle &= !lacks_bundle;
    }
    Ok(had_bundle)
}

/// The change to a `clientConfig` whose token is missing or old.
fn with_next_token(
    address: &Value,
    stage: Stage,
    key: &SecretString,
    now: Timestamp,
) -> Option<Value> {
    let step = if stage == Stage::Mutate { "/mutate" } else { "/validate" };
    let stored =
        address["url"].as_str().or(address["service"]["path"].as_str()).unwrap_or_default();
    let (base, token) = stored.rsplit_once(step).unwrap_or((stored, ""));
    let new =
        format!("{base}{step}/{}", next_token(token.trim_start_matches('/'), stage, key, now)?);
    Some(match address["url"] {
        Value::Null => json!({ "service": { "path": new } }),
        _ => json!({ "url": new }),
    })
}
