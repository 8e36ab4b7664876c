//! `controller-fields`: only the controller says which pods a sandbox has, and where they are.
//!
//! Restricts the annotations below, and `status`. The server's proxy dials whatever `endpoints` holds,
//! and a snapshot's status says which images are its own and what a resumed sandbox runs.

use serde_json::Value;

use crate::{Kind, Rule, Violation, input::RuleInput};

const ANNOTATIONS: [&str; 3] = [
    "sandbox.opensandbox.io/endpoints",
    "sandbox.opensandbox.io/alloc-status",
    "sandbox.opensandbox.io/alloc-released",
];

pub fn check(input: &RuleInput) -> Vec<Violation> {
    if input.by_controller() || input.is_unmanaged() {
        return Vec::new();
    }
    let changes = |key: &&str| {
        input.object.annotation(key) != input.old.map_or(&Value::Null, |old| old.annotation(key))
    };
    let violation = |field| {
        let message = "only the users in `[webhook] controllers` may set, change or remove it; \
                       leave it to the controller";
        Violation::new(Rule::ControllerFields, field, message)
    };
    let annotations = ANNOTATIONS.into_iter().filter(changes);
    // An administrator restores backups.
    let writes_status =
        input.old.is_some_and(|old| old.json["status"] != input.object.json["status"])
            && input.object.kind != Kind::Pod
            && !input.by_administrator();
    let fields = annotations.map(|key| format!("metadata.annotations[{key}]"));
    fields.chain(writes_status.then(|| "status".to_owned())).map(violation).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ANNOTATIONS;
    use crate::testing::*;

    #[test]
    fn only_the_controller_writes_a_status() {
        let write = update("ns-a", json!({}), json!({ "status": { "phase": "Succeed" } }));
        World::default().expect(by(CONTROLLER, write.clone()), &[]);
        World::default().expect(write, &["[controller-fields] status"]);
    }

    #[test]
    fn only_the_controller_writes_them() {
        let world = World::default();
        for key in ANNOTATIONS {
            let with = |pod: &str| {
                let value = json!({ "pods": [pod] }).to_string();
                json!({ "metadata": { "annotations": { key: value } }, "spec": {} })
            };
            world.expect(update("ns-a", with("x"), with("x")), &[]);
            for write in [
                create("ns-a", with("x")),
                update("ns-a", with("x"), with("y")),
                update("ns-a", with("x"), json!({ "spec": {} })),
            ] {
                world.expect(by(CONTROLLER, write.clone()), &[]);
                world.expect(by(SERVER, write.clone()), &["[controller-fields]"]);
                world.expect(write, &["[controller-fields]"]);
            }
        }
    }
}
