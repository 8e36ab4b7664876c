//! Keeps a create by a caller of the scope `own` from using what others have made.

use sandgate_tenancy::Maker;
use serde_json::Value;

use crate::gateway::error::ApiError;

/// Each maker has volume claims of its own, under whatever names it likes. A snapshot must be named
/// by its id, for which its maker can be checked.
pub fn confine(
    create: &mut Value,
    maker: &Maker,
    may_be_snapshot: impl Fn(&str) -> bool,
) -> Result<(), ApiError> {
    let is_set = |value: &Value| !value.is_null() && value != "";
    if [&create["templateId"], &create["template_id"], &create["extensions"]["poolRef"]]
        .into_iter()
        .any(is_set)
    {
        return Err(ApiError::Scope("use a pool or a template"));
    }
    if create["image"]["uri"].as_str().is_some_and(|image| may_be_snapshot(image.trim())) {
        return Err(ApiError::Scope("name a snapshot's image or an image id; use `snapshotId`"));
    }
    for volume in create.get_mut("volumes").and_then(Value::as_array_mut).into_iter().flatten() {
        // The server refuses a volume that has a second backend.
        let claim = volume.get_mut("pvc").and_then(Value::as_object_mut);
        let claim = claim.ok_or(ApiError::Scope("mount anything but a `pvc`"))?;
        for spelling in ["claimName", "claim_name"] {
            if let Some(Value::String(name)) = claim.get_mut(spelling) {
                *name = maker.claim(name);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn confined(mut create: Value) -> Result<Value, ApiError> {
        confine(&mut create, &Maker::of("corp:ann"), |image| image == "snapshot").map(|()| create)
    }

    #[test]
    fn a_claims_name_is_the_makers_own_in_either_spelling() {
        let volumes = |name: &str| json!({ "volumes": [{ "pvc": { "claimName": name } }, { "pvc": { "claim_name": name } }] });
        assert_eq!(confined(volumes("data")), Ok(volumes(&Maker::of("corp:ann").claim("data"))));
    }

    #[test]
    fn nothing_shared_is_used() {
        let plain = json!({ "image": { "uri": "python" }, "templateId": null, "extensions": { "poolRef": "" } });
        assert_eq!(confined(plain.clone()), Ok(plain));
        for create in [
            json!({ "template_id": "t" }),
            json!({ "extensions": { "poolRef": "*" } }),
            json!({ "image": { "uri": " snapshot" } }),
            json!({ "volumes": [{ "host": { "path": "/data" } }] }),
        ] {
            assert!(matches!(confined(create.clone()), Err(ApiError::Scope(_))), "{create}");
        }
    }
}
