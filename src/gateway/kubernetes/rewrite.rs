//! Puts the tenant's namespace and label into the body of a write.

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use sandgate_tenancy::{TENANT_LABEL, Tenant};
use serde_json::{Value, json};

use crate::{
    gateway::{
        admit::{MAX_NODES, check_size},
        refusal::Refusal,
    },
    yaml,
};

type IsAlias<'a> = &'a dyn Fn(&str) -> bool;

/// The result is always JSON that we wrote, so the API server cannot read it another way.
pub fn body(
    headers: &mut HeaderMap,
    body: &[u8],
    tenant: &Tenant,
    is_alias: IsAlias,
    creates: bool,
) -> Result<Vec<u8>, Refusal> {
    let media =
        headers.get(CONTENT_TYPE).map_or("application/json", |it| it.to_str().unwrap_or_default());
    let media = match media.split(';').next().unwrap_or_default().trim() {
        "application/json" | "application/yaml" => "application/json",
        "application/merge-patch+json" => "application/merge-patch+json",
        "application/json-patch+json" => "application/json-patch+json",
        "application/strategic-merge-patch+json" => "application/strategic-merge-patch+json",
        "application/apply-patch+yaml" => "application/apply-patch+yaml",
        _ => return Err(Refusal::MediaType),
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media));
    check_size(body)?;
    let documents = str::from_utf8(body)
        .ok()
        .and_then(|text| yaml::documents(text, body.len().min(MAX_NODES)).ok());
    let Some([mut json]) = documents.and_then(|all| <[Value; 1]>::try_from(all).ok()) else {
        return Err(Refusal::Malformed("The body is not one JSON or YAML document in UTF-8."));
    };
    match &mut json {
        // The webhook judges what a JSON patch does to the label: that depends on the stored object.
        Value::Array(steps) => {
            for step in steps {
                let namespace = match step["path"].as_str() {
                    Some("") => "/value/metadata/namespace",
                    Some("/metadata") => "/value/namespace",
                    Some("/metadata/namespace") => "/value",
                    _ => continue,
                };
                own_namespace(step.pointer_mut(namespace), tenant, is_alias)?;
            }
        }
        object => {
            own_namespace(object.pointer_mut("/metadata/namespace"), tenant, is_alias)?;
            let own = label(object, tenant);
            let of_pods =
                object.pointer_mut("/spec/template").map_or(Ok(()), |it| label(it, tenant));
            // An older object may have a wrong label, and must still be able to lose a finalizer.
            if creates {
                own.and(of_pods)?;
            }
        }
    }
    Ok(json.to_string().into_bytes())
}

fn own_namespace(
    field: Option<&mut Value>,
    tenant: &Tenant,
    is_alias: IsAlias,
) -> Result<(), Refusal> {
    let Some(Value::String(name)) = field else { return Ok(()) };
    if !(name.is_empty() || name == tenant.namespace.as_str() || is_alias(name)) {
        return Err(Refusal::ForeignTenant);
    }
    *name = tenant.namespace.to_string();
    Ok(())
}

/// What has the wrong shape is left for the API server and the webhook to refuse.
pub fn label(holder: &mut Value, tenant: &Tenant) -> Result<(), Refusal> {
    let mut value = holder;
    for step in ["metadata", "labels"] {
        let Value::Object(fields) = value else { return Ok(()) };
        value = fields.entry(step).or_insert(json!({}));
    }
    let Value::Object(labels) = value else { return Ok(()) };
    if *labels.entry(TENANT_LABEL).or_insert(json!(tenant.name)) != tenant.name.as_str() {
        let message = format!(
            "[tenant-label] {TENANT_LABEL}: set it to \"{}\", or leave it out",
            tenant.name
        );
        return Err(Refusal::Denied(message));
    }
    Ok(())
}
