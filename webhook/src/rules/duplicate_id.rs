//! `duplicate-id`: nobody takes the id of a sandbox in another namespace. The ingress looks
//! sandboxes up across namespaces, and fails for both when two match.
//!
//! Restricts `metadata.name`, and the label `opensandbox.io/id` on the object and its pods.

use uuid::Uuid;

use crate::{
    ID_LABEL, Rule, Violation,
    input::RuleInput,
    pod::{self, OVERRIDES_FIELD, Pod},
};

const LABEL_FIELD: &str = "metadata.labels[opensandbox.io/id]";

/// Servers make ids as UUIDs. Protecting only those keeps a tenant from reserving a name such as
/// `web` for itself, or from learning which of them others use.
pub fn server_id(text: &str) -> Option<Uuid> {
    text.parse::<uuid::fmt::Hyphenated>().ok().map(Uuid::from)
}

/// The id in a BatchSandbox's name. Early servers put a prefix before it, and later ones still look for that.
pub fn id_in_name(name: &str) -> Option<Uuid> {
    server_id(name.strip_prefix("sandbox-").unwrap_or(name))
}

pub fn check(input: &RuleInput) -> Vec<Violation> {
    let metadata = &input.object.json["metadata"];
    let overrides = pod::label_overrides(input.object).unwrap_or_default();
    let ids = [
        ("metadata.name", metadata["name"].as_str().and_then(id_in_name)),
        (LABEL_FIELD, metadata["labels"][ID_LABEL].as_str().and_then(server_id)),
        (OVERRIDES_FIELD, overrides.get(ID_LABEL).and_then(|id| server_id(id.as_ref()?))),
    ];
    ids.into_iter().filter_map(|(field, id)| is_free(field, id?, input)).collect()
}

pub fn check_pod(pod: &Pod, input: &RuleInput) -> Vec<Violation> {
    Vec::from_iter(pod.label(ID_LABEL).and_then(|id| is_free(LABEL_FIELD, server_id(id)?, input)))
}

fn is_free(field: &str, id: Uuid, input: &RuleInput) -> Option<Violation> {
    let ids = input.context.ids.filter(|_| !input.is_unmanaged())?;
    let message = match ids.is_elsewhere(id, input.namespace) {
        Some(false) => return None,
        Some(true) => "is an id that is in use; choose another",
        None => "cannot be checked until sandgate has listed the sandboxes; try again shortly",
    };
    Some(Violation::new(Rule::DuplicateId, field, message).because_of(id))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn an_id_is_taken_only_from_another_namespace() {
        let prefixed = format!("sandbox-{ID_IN_NS_B}");
        let labels = json!({ "labels": { ID_LABEL: ID_IN_NS_B } });
        for object in [
            json!({ "metadata": { "name": ID_IN_NS_B } }),
            json!({ "metadata": { "name": prefixed } }),
            json!({ "metadata": labels }),
            sharded(pod(json!({})), json!({ "metadata": labels })),
        ] {
            World::default()
                .expect(by(SERVER, create("ns-a", object.clone())), &["[duplicate-id]"]);
            World::default().expect(by(SERVER, create("ns-b", object.clone())), &[]);
            World::default().expect(update("ns-a", object.clone(), object), &[]);
        }
    }

    #[test]
    fn before_the_first_list_a_new_id_is_denied_and_an_old_one_is_kept() {
        let world = World { listed: false, ..World::default() };
        let object = json!({ "metadata": { "name": Uuid::from_u128(7) } });
        let new = by(SERVER, create("ns-a", object.clone()));
        world.expect(new, &["[duplicate-id] metadata.name: cannot be"]);
        world.expect(update("ns-a", object.clone(), object), &[]);
    }
}
