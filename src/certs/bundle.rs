//! Keeps `caBundle` right in the two webhook configurations.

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
use sandgate_webhook::CONFIGURATION_NAME;
use serde_json::json;
use tracing::info;

/// Returns whether both had the bundle already. One that does not exist needs none.
pub async fn ensure(client: &Client, bundle: &str) -> anyhow::Result<bool> {
    let bundle = json!(ByteString(bundle.into()));
    let mut unchanged = true;
    for resource in [
        ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
    ] {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        let Some(stored) = api.get_opt(CONFIGURATION_NAME).await? else { continue };
        let webhooks = stored.data["webhooks"].as_array().into_iter().flatten();
        let wrong: Vec<_> = webhooks
            .filter(|webhook| webhook["clientConfig"]["caBundle"] != bundle)
            .map(|webhook| json!({ "name": webhook["name"], "clientConfig": { "caBundle": bundle } }))
            .collect();
        if !wrong.is_empty() {
            let patch = Patch::Strategic(json!({ "webhooks": wrong }));
            api.patch(CONFIGURATION_NAME, &PatchParams::default(), &patch).await?;
            info!(kind = resource.kind, "set caBundle");
            unchanged = false;
        }
    }
    Ok(unchanged)
}
