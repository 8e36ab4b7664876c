//! The CustomResourceDefinitions. The API server refuses what their schemas can tell is wrong.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{GROUP, VERSION};
use crate::{Limits, Policy, policy::Rule};

const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$";
const QUANTITY: &str = r"^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$";
const QUOTA_NAME: &str = "^(sandboxes|pods|secrets|configmaps|persistentvolumeclaims|resourcequotas\
    |replicationcontrollers|services([.](nodeports|loadbalancers))?|requests[.]storage\
    |((requests|limits)[.])?(cpu|memory|ephemeral-storage)|(requests[.])?hugepages-.+|.+/.+)$";

pub fn definitions() -> [Value; 3] {
    let upstream = object(&["url"], json!({ "url": text("The tenant's own OpenSandbox server") }));
    let key = object(
        &["name", "sha256", "role"],
        json!({
            "name": pattern("What the audit log calls it", "^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"),
            "sha256": pattern("The key's digest, from `sandgate key new`", "^[0-9a-f]{64}$"),
            "role": role(),
            "expires": { "type": "string", "format": "date-time" },
            "project": pattern("The one project that the key is for", DNS_LABEL),
            "createdBy": text("Who made it"),
        }),
    );
    let issuer = object(
        &["name", "url", "audience"],
        json!({
            "name": pattern("Its users are <tenant>/<name>:<user>", DNS_LABEL),
            "url": text("Exactly as in its tokens"),
            "audience": text("The client id"),
            "user_claim": text("By default, sub"),
            "groups_claim": text("By default, groups"),
        }),
    );
    let tenant = space(
        &[],
        json!({
            "displayName": text("For people"),
            "keys": { "type": "array", "items": key, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"] },
            "members": { "type": "array", "items": member(&[], json!({})), "maxItems": 1000 },
            "issuers": { "type": "array", "items": issuer },
            "upstream": upstream,
            "maxProjects": { "type": "integer", "minimum": 0, "default": 10, "description": "How many the tenant's admins may make" },
        }),
    );
    let of_tenant = fixed(pattern("The Tenant's name", DNS_LABEL));
    let project = space(
        &["tenant", "name"],
        json!({ "tenant": of_tenant, "name": fixed(pattern("Within the tenant", DNS_LABEL)),
            "selfService": { "type": "boolean", "description": "The tenant's admins may delete it" } }),
    );
    let membership = member(
        &["tenant"],
        json!({
            "tenant": of_tenant,
            "project": fixed(pattern("The one project that it is for", DNS_LABEL)),
            "invited": { "type": "boolean", "description": "Made by the tenant's own admin" },
            "expires": { "type": "string", "format": "date-time" },
        }),
    );
    [
        definition(
            "Tenant",
            tenant,
            &[("Display name", ".spec.displayName"), ("Namespace", ".status.namespace")],
        ),
        definition(
            "Project",
            project,
            &[("Tenant", ".spec.tenant"), ("Namespace", ".status.namespace")],
        ),
        definition(
            "Membership",
            membership,
            &[
                ("Tenant", ".spec.tenant"),
                ("Project", ".spec.project"),
                ("User", ".spec.user"),
                ("Group", ".spec.group"),
                ("Account", ".spec.serviceAccount"),
                ("Role", ".spec.role"),
            ],
        ),
    ]
}

fn definition(kind: &str, mut spec: Value, columns: &[(&str, &str)]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let ready = |field| format!(r#".status.conditions[?(@.type=="Ready")].{field}"#);
    let (status, reason) = (ready("status"), ready("reason"));
    let columns = [columns, &[("Ready", &status), ("Reason", &reason)]].concat();
    let mut columns: Vec<_> = columns
        .iter()
        .map(|(name, path)| json!({ "name": name, "type": "string", "jsonPath": path }))
        .collect();
    columns
        .push(json!({ "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" }));
    let string = json!({ "type": "string" });
    let condition = object(
        &["type", "status"],
        json!({
            "type": string, "status": string, "reason": string, "message": string,
            "observedGeneration": { "type": "integer" },
            "lastTransitionTime": { "type": "string", "format": "date-time" },
        }),
    );
    let status = object(
        &[],
        json!({
            "namespace": text("Set once it is provisioned"),
            "keys": { "type": "array", "items": string, "description": "The digests that this tenant holds" },
            "holds": { "type": "array", "items": string, "description": "Its server, issuers and keys' projects" },
            "deletionPolicy": text("The one in force"),
            "conditions": { "type": "array", "items": condition },
        }),
    );
    let mut metadata = json!({ "type": "object" });
    if kind == "Tenant" {
        spec["default"] = json!({});
        metadata["properties"] = json!({ "name": { "type": "string", "pattern": DNS_LABEL } });
    }
    let schema = object(&["spec"], json!({ "metadata": metadata, "spec": spec, "status": status }));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{GROUP}") },
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": { "kind": kind, "plural": plural, "categories": ["sandgate"] },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": { "status": {} },
                "additionalPrinterColumns": columns,
                "schema": { "openAPIV3Schema": schema },
            }],
        },
    })
}

fn space(required: &[&str], own: Value) -> Value {
    let names = json!({ "type": "array", "items": { "type": "string", "pattern": "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$" } });
    let mut space = object(required, own);
    let more = json!({
        "namespace": fixed(pattern("By default, the tenant's name, or <tenant>-<project>", DNS_LABEL)),
        "adoptNamespace": { "type": "boolean", "description": "Takes the namespace even if it exists" },
        "deletionPolicy": { "type": "string", "enum": ["Retain", "Delete"], "default": "Retain", "description": "Of the namespace" },
        "policy": settings(&Policy::default()),
        "limits": settings(&Limits::default()),
        "quota": {
            "type": "object",
            "description": "As in a ResourceQuota, and `sandboxes`",
            "additionalProperties": { "x-kubernetes-int-or-string": true, "pattern": QUANTITY, "minimum": 0 },
            "maxProperties": 100,
            "x-kubernetes-validations": [{
                "rule": format!("self.all(name, name.matches('{QUOTA_NAME}'))"),
                "message": "names something that no quota counts; use sandboxes, or a name such as pods or limits.cpu",
            }],
        },
        "inherit": object(&[], json!({ "secrets": names, "configMaps": names })),
    });
    extend(&mut space, more);
    let kept = "has(self.__namespace__) == has(oldSelf.__namespace__)";
    space["x-kubernetes-validations"] =
        json!([{ "rule": kept, "message": "namespace cannot change" }]);
    space
}

fn member(required: &[&str], own: Value) -> Value {
    let mut member = object(&[required, &["role"]].concat(), own);
    let named = |what| pattern(what, "^[^:]+:.+$");
    extend(
        &mut member,
        json!({
            "user": named("With its source, as in corp:ann"),
            "group": named("With its source, as in corp:staff"),
            "serviceAccount": pattern("namespace/name", "^[^/:]+/[^/:]+$"),
            "role": role(),
        }),
    );
    let one = "(has(self.user) ? 1 : 0) + (has(self.group) ? 1 : 0) + (has(self.serviceAccount) ? 1 : 0) == 1";
    member["x-kubernetes-validations"] =
        json!([{ "rule": one, "message": "name one user, group or serviceAccount" }]);
    member
}

/// Each setting's form follows from its default, so a new one cannot be forgotten here.
fn settings(defaults: &impl Serialize) -> Value {
    let list = |item: Value| json!({ "type": "array", "items": item });
    let form = |name: &str, default: &Value| match (name, default) {
        ("pod_security", _) => json!({ "type": "string", "enum": ["baseline", "restricted"] }),
        ("warn", _) => {
            let ids = Rule::ALL.into_iter().filter(|rule| rule.can_warn()).map(Rule::id);
            list(json!({ "type": "string", "enum": Vec::from_iter(["*"].into_iter().chain(ids)) }))
        }
        ("registries", _) | (_, Value::Array(_)) => {
            list(json!({ "type": "string", "pattern": r"^([-\w./:@+\[\]]+\*?|\*)$" }))
        }
        (_, Value::Bool(_)) => json!({ "type": "boolean" }),
        (_, Value::String(_)) => json!({ "type": "string", "pattern": "^[-a-z0-9.]*$" }),
        ("max_cpu" | "max_memory", _) => {
            json!({ "x-kubernetes-int-or-string": true, "minimum": 0, "pattern": format!("{QUANTITY}|^unlimited$") })
        }
        _ => json!({ "x-kubernetes-int-or-string": true, "minimum": 0, "pattern": "^unlimited$" }),
    };
    let defaults = json!(defaults);
    let forms = defaults
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, default)| (name.clone(), form(name, default)));
    json!({ "type": "object", "description": "As in tenants.toml", "properties": forms.collect::<Map<_, _>>() })
}

fn object(required: &[&str], properties: Value) -> Value {
    let mut object = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        object["required"] = json!(required);
    }
    object
}

fn extend(object: &mut Value, more: Value) {
    if let (Some(properties), Value::Object(more)) = (object["properties"].as_object_mut(), more) {
        properties.extend(more);
    }
}

fn text(description: &str) -> Value {
    json!({ "type": "string", "description": description })
}

fn pattern(description: &str, pattern: &str) -> Value {
    json!({ "type": "string", "description": description, "pattern": pattern, "maxLength": 512 })
}

fn role() -> Value {
    json!({ "type": "string", "enum": ["view", "edit", "admin"] })
}

fn fixed(mut field: Value) -> Value {
    field["x-kubernetes-validations"] =
        json!([{ "rule": "self == oldSelf", "message": "cannot change" }]);
    field
}
