//! The CustomResourceDefinitions, and the schemas of the types that serde alone cannot describe.

use std::{borrow::Cow, num::NonZeroU32};

use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::spec::{Membership, Project, Tenant};
use crate::{
    Namespace, TenantName,
    policy::{Ceiling, Names, ObjectName, Quantity, Registries, Rule, Rules},
};

pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
pub const OBJECT_NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
pub const SUBJECT: &str = "^[^:]+:.+$";
const QUANTITY: &str = r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$";
const QUOTA_NAME: &str = "^(sandboxes|pods|secrets|configmaps|persistentvolumeclaims|resourcequotas\
    |replicationcontrollers|services([.](nodeports|loadbalancers))?|requests[.]storage\
    |((requests|limits)[.])?(cpu|memory|ephemeral-storage)|(requests[.])?hugepages-.+|.+/.+)$";

pub fn definitions() -> [Value; 3] {
    let mut definitions = [Tenant::crd(), Project::crd(), Membership::crd()].map(|crd| json!(crd));
    for definition in &mut definitions {
        let version = &mut definition["spec"]["versions"][0];
        add_common_columns(&mut version["additionalPrinterColumns"]);
        let fields = &mut version["schema"]["openAPIV3Schema"]["properties"];
        store_only_what_is_written(&mut fields["spec"], &["deletionPolicy", "maxProjects"]);
        store_only_what_is_written(&mut fields["status"], &[]);
        drop_unknown_formats(fields);
    }
    // A Tenant needs nothing but a name, which is its namespace's by default.
    let tenant =
        &mut definitions[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    tenant["spec"]["default"] = json!({});
    tenant["metadata"] = json!({ "type": "object", "properties": { "name": { "type": "string", "pattern": DNS_LABEL } } });
    definitions
}

fn add_common_columns(columns: &mut Value) {
    let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    columns.as_array_mut().into_iter().for_each(|columns| {
        columns.extend([
            json!({ "name": "Ready", "type": "string", "jsonPath": ready("status") }),
            json!({ "name": "Reason", "type": "string", "jsonPath": ready("reason") }),
            json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" }),
        ])
    });
}

/// Keeps the API server from storing nulls, and serde's defaults but for the fields in `defaulted`.
/// A setting that is left out must stay so, since it then follows `[defaults]`.
fn store_only_what_is_written(schema: &mut Value, defaulted: &[&str]) {
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|keyword, _| keyword != "nullable" && keyword != "default");
    if let Some(items) = keywords.get_mut("items") {
        store_only_what_is_written(items, &[]);
    }
    let properties = keywords.get_mut("properties").and_then(Value::as_object_mut);
    for (_, property) in
        properties.into_iter().flatten().filter(|(name, _)| !defaulted.contains(&name.as_str()))
    {
        store_only_what_is_written(property, &[]);
    }
}

/// Kubernetes knows no format for unsigned integers.
fn drop_unknown_formats(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    keywords.retain(|keyword, value| {
        keyword != "format" || !value.as_str().is_some_and(|format| format.starts_with("uint"))
    });
    keywords.values_mut().for_each(drop_unknown_formats);
}

pub fn immutable(schema: &mut Schema) {
    let rule = json!({ "rule": "self == oldSelf", "message": "cannot change" });
    schema.insert("x-kubernetes-validations".into(), json!([rule]));
}

pub fn quota(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": number_or(QUANTITY),
        "maxProperties": 100,
        "x-kubernetes-validations": [{
            "rule": format!("self.all(name, name.matches('{QUOTA_NAME}'))"),
            "message": "has an unknown key; use sandboxes, or a name such as pods or limits.cpu",
        }],
    })
}

fn number_or(pattern: &str) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "minimum": 0, "pattern": pattern })
}

fn name(pattern: &str) -> Schema {
    json_schema!({ "type": "string", "pattern": pattern, "maxLength": 512 })
}

fn names() -> Schema {
    json_schema!({ "type": "array", "items": { "type": "string", "pattern": r"^([-\w./:@+\[\]]+\*?|\*)$" } })
}

fn rules() -> Schema {
    let ids = Rule::ALL.into_iter().filter(|rule| rule.can_warn()).map(Rule::id);
    json_schema!({ "type": "array", "items": { "type": "string", "enum": Vec::from_iter(["*"].into_iter().chain(ids)) } })
}

macro_rules! schemas {
    ($($type:ty => $schema:expr,)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    )*};
}

schemas! {
    Namespace => name(DNS_LABEL),
    TenantName => name("^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"),
    ObjectName => json_schema!({ "type": "string", "pattern": "^[-a-z0-9.]*$" }),
    Names => names(),
    Registries => names(),
    Rules => rules(),
    Ceiling<u32> => number_or("^unlimited$"),
    Ceiling<NonZeroU32> => number_or("^unlimited$"),
    Ceiling<Quantity> => number_or(&format!("{QUANTITY}|^unlimited$")),
}
