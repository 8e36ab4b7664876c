//! Puts the tenant's namespace and label into the body of a write.

use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use sandgate_tenancy::{TENANT_LABEL, TenantNamespace};
use sandgate_webhook::add_tenant_label;
use serde_json::Value;

use crate::{
    gateway::{
        api::policy::{MAX_NODES, check_size},
        error::ApiError,
    },
    util::yaml,
};

type IsAlias<'a> = &'a dyn Fn(&str) -> bool;

/// The result is always JSON that we wrote, so the API server cannot read it another way.
pub fn body(
    headers: &mut HeaderMap,
    body: &[u8],
    tenant: &TenantNamespace,
    is_alias: IsAlias,
    creates: bool,
) -> Result<Vec<u8>, ApiError> {
    let media = headers
        .get(CONTENT_TYPE)
        .map_or("application/json", |value| value.to_str().unwrap_or_default());
    let media = match media.split(';').next().unwrap_or_default().trim() {
        "application/json" | "application/yaml" => "application/json",
        "application/merge-patch+json" => "application/merge-patch+json",
        "application/json-patch+json" => "application/json-patch+json",
        "application/strategic-merge-patch+json" => "application/strategic-merge-patch+json",
        "application/apply-patch+yaml" => "application/apply-patch+yaml",
        _ => return Err(ApiError::MediaType),
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media));
    check_size(body)?;
    let documents = str::from_utf8(body)
        .ok()
        .and_then(|text| yaml::documents(text, body.len().min(MAX_NODES)).ok());
    let Some([mut json]) = documents.and_then(|all| <[Value; 1]>::try_from(all).ok()) else {
        return Err(ApiError::Malformed("The body is not one JSON or YAML document in UTF-8."));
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
            let labelled = label(object, tenant);
            // An older object may have a wrong label, and must still be able to lose a finalizer.
            if creates {
                labelled?;
            }
        }
    }
    Ok(json.to_string().into_bytes())
}

fn own_namespace(
    field: Option<&mut Value>,
    tenant: &TenantNamespace,
    is_alias: IsAlias,
) -> Result<(), ApiError> {
    let Some(Value::String(name)) = field else { return Ok(()) };
    if !(name.is_empty() || name == tenant.namespace.as_str() || is_alias(name)) {
        return Err(ApiError::ForeignTenant);
    }
    *name = tenant.namespace.to_string();
    Ok(())
}

pub fn label(object: &mut Value, tenant: &TenantNamespace) -> Result<(), ApiError> {
    let name = &tenant.name;
    let wrong = || format!("[tenant-label] {TENANT_LABEL}: set it to \"{name}\", or leave it out");
    add_tenant_label(object, name).then_some(()).ok_or_else(|| ApiError::Denied(wrong()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gateway::testing::{headers, tenant_a};

    fn rewritten(media: &str, text: &str, creates: bool) -> Result<Value, ApiError> {
        let (mut headers, is_alias) =
            (headers(&[("content-type", media)]), |name: &str| name == "default");
        let json = body(&mut headers, text.as_bytes(), &tenant_a(), &is_alias, creates)?;
        Ok(serde_json::from_slice(&json).unwrap())
    }

    fn with_metadata(metadata: Value, creates: bool) -> Result<Value, ApiError> {
        let object =
            rewritten("application/json", &json!({ "metadata": metadata }).to_string(), creates);
        object.map(|object| object["metadata"].clone())
    }

    #[test]
    fn an_object_gets_the_tenants_namespace_and_label() {
        let expected = json!({ "namespace": "ns-a", "labels": { TENANT_LABEL: "a" } });
        for namespace in ["", "default", "ns-a"] {
            assert_eq!(with_metadata(json!({ "namespace": namespace }), true).unwrap(), expected);
        }
        let yaml =
            rewritten("application/yaml; charset=utf-8", "metadata:\n  namespace: default", true);
        assert_eq!(yaml.unwrap()["metadata"], expected);
        assert_eq!(
            with_metadata(json!({ "namespace": "ns-b" }), true),
            Err(ApiError::ForeignTenant)
        );
    }

    #[test]
    fn a_wrong_label_is_never_corrected_in_silence() {
        let metadata = json!({ "labels": { TENANT_LABEL: "b" } });
        let refusal = with_metadata(metadata.clone(), true).unwrap_err().to_string();
        assert!(refusal.starts_with("[tenant-label]"), "{refusal}");
        assert_eq!(with_metadata(metadata.clone(), false), Ok(metadata));
    }

    #[test]
    fn no_step_of_a_json_patch_names_another_namespace() {
        let steps = |name: &str| {
            [
                ("", json!({ "metadata": { "namespace": name } })),
                ("/metadata", json!({ "namespace": name })),
                ("/metadata/namespace", json!(name)),
            ]
            .map(|(path, value)| json!([{ "op": "add", "path": path, "value": value }]))
        };
        let patched =
            |patch: Value| rewritten("application/json-patch+json", &patch.to_string(), false);
        assert_eq!(steps("default").map(patched), steps("ns-a").map(Ok));
        assert_eq!(steps("ns-b").map(patched), [const { Err(ApiError::ForeignTenant) }; 3]);
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        assert_eq!(rewritten("application/cbor", "{}", true), Err(ApiError::MediaType));
        for text in ["{", "a: 1\n---\nb: 2", &format!("[{}0]", "0,".repeat(MAX_NODES))] {
            assert!(matches!(
                rewritten("application/yaml", text, true),
                Err(ApiError::Malformed(_))
            ));
        }
    }
}
