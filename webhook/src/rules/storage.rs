//! `storage`: a pod reaches no storage that tenants share.
//!
//! Restricts each volume's type, `csi.driver`, and the class and choice of volume of an `ephemeral`
//! volume's claim.

use sandgate_tenancy::Policy;
use serde_json::Value;

use crate::{
    Rule, Violation,
    input::RuleInput,
    pod::{Pod, Volume, volume_field},
    violation::quoted,
};

/// Types that stay within the pod or its namespace. `hostPath` is for `pod-security` to judge.
pub const LOCAL_TYPES: [&str; 8] = [
    "configMap",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

/// Deprecated, but it still wins over `storageClassName`.
pub const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub fn check(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    let mut found = Vec::new();
    for volume in pod.volumes() {
        let types = volume.types();
        let mut own: Vec<_> = types.filter_map(|name| source(volume, name, input.policy)).collect();
        let claim = &volume.json["ephemeral"]["volumeClaimTemplate"];
        own.extend(chosen_volumes(claim).map(|field| {
            let field = volume_field(volume, &format!("ephemeral.volumeClaimTemplate.{field}"));
            Violation::new(Rule::Storage, field, "could name another tenant's volume; remove it")
        }));
        if !own.is_empty() {
            let fingerprint = pod.use_of(volume);
            found.extend(own.into_iter().map(|violation| violation.because_of(fingerprint)));
        }
    }
    found
}

fn source(volume: Volume, name: &str, policy: &Policy) -> Option<Violation> {
    let violation =
        |field, message| Violation::new(Rule::Storage, volume_field(volume, field), message);
    match name {
        "ephemeral" => {
            let claim = volume.ephemeral.as_ref()?.volume_claim_template.as_ref()?;
            let annotations =
                claim.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
            let class = annotations.and_then(|annotations| annotations.get(CLASS_ANNOTATION));
            let class = class.or(claim.spec.storage_class_name.as_ref());
            let field = volume_field(volume, "ephemeral.volumeClaimTemplate.spec.storageClassName");
            claim_class(field, class.map(String::as_str), policy)
        }
        "csi" => {
            let driver = &volume.csi.as_ref()?.driver;
            let message = format!("{} is not among `csi_drivers`; use a claim", quoted(driver));
            (!policy.csi_drivers.contains(driver)).then(|| violation("csi.driver", message))
        }
        _ if name == "hostPath" || LOCAL_TYPES.contains(&name) => None,
        _ => {
            let message = "can reach others' data and is not among `volume_types`; use a claim";
            (!policy.volume_types.contains(name)).then(|| violation(name, message.into()))
        }
    }
}

/// The fields with which a claim picks data that exists already, and need not be its namespace's.
pub fn chosen_volumes(claim: &Value) -> impl Iterator<Item = &'static str> {
    let fields = ["spec.volumeName", "spec.selector", "spec.dataSourceRef.namespace"];
    fields.into_iter().filter(move |field| {
        let value = field.split('.').fold(claim, |json, step| &json[step]);
        !value.is_null() && value != ""
    })
}

/// A claim with no class gets the cluster's default, which may not be on the list.
pub fn claim_class(field: String, class: Option<&str>, policy: &Policy) -> Option<Violation> {
    let allowed = &policy.storage_classes;
    let what = match class {
        _ if allowed.is_any() => return None,
        Some(class) if allowed.contains(class) => return None,
        Some(class) => format!("{} is not allowed", quoted(class)),
        None if policy.allow_default_storage_class => return None,
        None => "is missing".to_owned(),
    };
    Some(Violation::new(Rule::Storage, field, format!("{what}; use one of {allowed}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::CLASS_ANNOTATION;
    use crate::testing::*;

    fn expect(policy: &str, mut volume: Value, allowed: bool) {
        volume["name"] = json!("v");
        let expected: &[_] =
            if allowed { &[] } else { &["[storage] spec.template.spec.volumes[v]"] };
        World::with(policy).expect(create("ns-a", pod(json!({ "volumes": [volume] }))), expected);
    }

    #[test]
    fn shared_storage_must_be_listed() {
        for name in ["nfs", "iscsi", "cephfs", "rbd", "gitRepo", "flexVolume"] {
            expect("", json!({ name: {} }), false);
            expect("", json!({ name: {}, "emptyDir": {} }), false);
            expect(&format!("volume_types = ['{name}']"), json!({ name: {} }), true);
        }
        let csi = json!({ "csi": { "driver": "one.example" } });
        expect("volume_types = ['csi']\ncsi_drivers = ['other.example']", csi.clone(), false);
        expect("csi_drivers = ['one.example']", csi, true);
    }

    #[test]
    fn a_claim_picks_no_volume() {
        for (spec, allowed) in [
            (json!({ "dataSourceRef": { "kind": "VolumeSnapshot", "name": "own" } }), true),
            (
                json!({ "dataSourceRef": { "kind": "VolumeSnapshot", "name": "s", "namespace": "ns-b" } }),
                false,
            ),
            (json!({ "selector": { "matchLabels": { "for": "b" } } }), false),
            (json!({ "selector": {} }), false),
            (json!({ "volumeName": "of-b" }), false),
        ] {
            expect(
                "",
                json!({ "ephemeral": { "volumeClaimTemplate": { "spec": spec } } }),
                allowed,
            );
        }
    }

    #[test]
    fn a_claim_names_a_listed_class() {
        for (class, annotations, allowed) in [
            (json!("small"), json!({}), true),
            (json!("fast"), json!({}), false),
            (json!(""), json!({}), false),
            (json!(null), json!({}), false),
            (json!("small"), json!({ CLASS_ANNOTATION: "fast" }), false),
        ] {
            let spec = json!({ "storageClassName": class });
            let claim = json!({ "metadata": { "annotations": annotations }, "spec": spec });
            let volume = json!({ "ephemeral": { "volumeClaimTemplate": claim } });
            expect("storage_classes = ['small']", volume.clone(), allowed);
            let default = "storage_classes = ['small']\nallow_default_storage_class = true";
            expect(default, volume.clone(), allowed || class.is_null());
            expect("", volume, true);
        }
    }
}
