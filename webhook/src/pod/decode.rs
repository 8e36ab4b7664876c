//! From JSON to a [`Pod`]. The CRDs check nothing inside a template, so it can hold anything.

use std::cell::OnceCell;

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Pod;
use crate::{Rule, Violation, go, violation::step};

/// An item of three bytes, `{},`, takes kilobytes once it is read, and can break several rules.
const MAX_ITEMS: usize = 128;
pub const MAX_ITEMS_IN_ALL: usize = 10_000;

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
    let too_long =
        |list: &&str| spec_json[list].as_array().is_some_and(|items| items.len() > MAX_ITEMS);
    if let Some(list) = lists.into_iter().find(too_long) {
        return Err(unclear(format!("spec.{list}"), "has more than 128 items", "use fewer"));
    }
    if count_items(json) > MAX_ITEMS_IN_ALL {
        return Err(unclear("", "has more than 10,000 list items in all", "use fewer"));
    }
    let template: Template = typed(json)?;
    let spec = template.spec.unwrap_or_default();
    // Judged as it stands, a volume of an unknown type would pass for an empty directory.
    let written = spec_json["volumes"].as_array().into_iter().flatten();
    let volumes: Vec<_> = spec.volumes.iter().flatten().map(|volume| json!(volume)).collect();
    for (index, (written, read)) in written.zip(&volumes).enumerate() {
        let mut types = written.as_object().into_iter().flatten();
        if let Some((name, _)) =
            types.find(|(name, field)| !field.is_null() && read[name].is_null())
        {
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

fn typed<T: DeserializeOwned>(json: &Value) -> Result<T, Violation> {
    go::decode(json).map_err(|go::Undecodable { path, what }| {
        unclear(path.trim_start_matches('.'), what, "see `kubectl explain pod`")
    })
}
