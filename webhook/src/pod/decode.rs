//! From JSON to a [`Pod`]. The CRDs check nothing inside a template, so it can hold anything.

use std::cell::OnceCell;

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use sandgate_tenancy::policy::Quantity;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::Pod;
use crate::{Rule, Violation, violation::step};

/// An item of three bytes, `{},`, takes kilobytes once it is read, and can break several rules.
const MAX_ITEMS: usize = 128;
const MAX_ITEMS_IN_ALL: usize = 10_000;

/// The spec takes kilobytes, which would be copied at each return.
#[derive(Deserialize)]
struct Template {
    metadata: Option<ObjectMeta>,
    spec: Option<Box<PodSpec>>,
}

pub fn count_items(json: &Value) -> usize {
    match json {
        Value::Array(items) => items.len() + items.iter().map(count_items).sum::<usize>(),
        Value::Object(fields) => fields.values().map(count_items).sum(),
        _ => 0,
    }
}

pub fn unclear(field: impl Into<String>, what: &str, fix: &str) -> Violation {
    Violation::new(Rule::UnclearPod, field, format!("{what}, so the pod cannot be judged; {fix}"))
}

/// Ignores unknown fields, as the controller does when it reads a template.
pub fn decode(json: &Value) -> Result<Pod, Violation> {
    let spec_json = &json["spec"];
    let lists = ["containers", "initContainers", "ephemeralContainers", "volumes"];
    let too_long = |list: &&str| spec_json[list].as_array().is_some_and(|it| it.len() > MAX_ITEMS);
    if let Some(list) = lists.into_iter().find(too_long) {
        return Err(unclear(format!("spec.{list}"), "has more than 128 items", "use fewer"));
    }
    if count_items(json) > MAX_ITEMS_IN_ALL {
        return Err(unclear("", "has more than 10,000 list items in all", "use fewer"));
    }
    if !json.is_object() {
        return Err(unclear("", "has a value of the wrong type", "see `kubectl explain pod`"));
    }
    let template: Template = typed(json)?;
    if let Some(field) = bad_quantity(spec_json) {
        let fix = r#"write it like "500m" or "4Gi""#;
        return Err(unclear(format!("spec{field}"), "is not a quantity", fix));
    }
    let spec = template.spec.unwrap_or_default();
    // Judged as it stands, a volume of an unknown type would pass for an empty directory.
    let written = spec_json["volumes"].as_array().into_iter().flatten();
    let volumes: Vec<_> = spec.volumes.iter().flatten().map(|volume| json!(volume)).collect();
    for (index, (written, read)) in written.zip(&volumes).enumerate() {
        let mut types = written.as_object().into_iter().flatten();
        if let Some((name, _)) = types.find(|(name, it)| !it.is_null() && read[name].is_null()) {
            let field = format!("spec.volumes[{index}].{}", step(name));
            return Err(unclear(field, "is no known type of volume", "check its spelling"));
        }
    }
    let ephemeral: Option<_> = typed(&spec_json["ephemeralContainers"])?;
    Ok(Pod {
        metadata: template.metadata.unwrap_or_default(),
        spec,
        ephemeral_containers: ephemeral.unwrap_or_default(),
        volumes,
        work: OnceCell::new(),
    })
}

impl Pod {
    /// Only the fields that a pod has.
    pub fn to_json(&self) -> Value {
        json!({ "metadata": self.metadata, "spec": self.spec })
    }
}

/// Serde's own message is left out: it quotes the value, which may be a credential.
fn typed<T: DeserializeOwned>(json: &Value) -> Result<T, Violation> {
    T::deserialize(json).or_else(|_| serde_path_to_error::deserialize(json)).map_err(|error| {
        let steps = error.path().iter().map(|segment| match segment {
            Segment::Seq { index } => format!("[{index}]"),
            other => format!(".{}", step(&other.to_string())),
        });
        let field = steps.collect::<String>();
        let fix = "see `kubectl explain pod`";
        unclear(field.trim_start_matches('.'), "has a value of the wrong type", fix)
    })
}

/// The path of the first malformed quantity. The typed pod holds quantities as unchecked text.
fn bad_quantity(json: &Value) -> Option<String> {
    let is_bad = |value: &Value| match value {
        Value::String(text) => text.parse::<Quantity>().is_err(),
        _ => !value.is_null() && Quantity::deserialize(value).is_err(),
    };
    match json {
        Value::Array(items) => {
            let mut items = items.iter().enumerate();
            items.find_map(|(index, item)| Some(format!("[{index}]{}", bad_quantity(item)?)))
        }
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let rest = match name.as_str() {
                // The keys of these maps are free text.
                "labels" | "annotations" | "nodeSelector" | "matchLabels" | "volumeAttributes"
                | "options" => None,
                "sizeLimit" | "divisor" => is_bad(value).then(String::new),
                "limits" | "requests" | "overhead" => {
                    let (resource, _) = value.as_object()?.iter().find(|(_, it)| is_bad(it))?;
                    Some(format!(".{}", step(resource)))
                }
                _ => bad_quantity(value),
            }?;
            Some(format!(".{}{rest}", step(name)))
        }),
        _ => None,
    }
}
