//! `tasks`: only a tenant with `allow_tasks` has the controller call its pods.
//!
//! Restricts `spec.taskTemplate`. The controller posts a task to port 5758 of the pod and follows
//! redirects, and the executor on that port asks for no credential. So a pod can have the controller
//! run its command in any other tenant's pooled pod. No NetworkPolicy can tell that call from a true one.

use crate::{Rule, Violation, input::RuleInput};

pub fn check(input: &RuleInput) -> Vec<Violation> {
    let spec = &input.object.json["spec"];
    let has_task = !input.object.field(input.object.kind.description().task).is_null();
    if !has_task || input.policy.allow_tasks || input.is_unmanaged() || input.by_controller() {
        return Vec::new();
    }
    let message = "needs `allow_tasks`, because a pod with a task can redirect the OpenSandbox \
                   controller into other tenants' pods. The server adds a task to a create with \
                   a `poolRef`; create without one, or ask the operator";
    let violation = Violation::new(Rule::Tasks, "spec.taskTemplate", message);
    vec![violation.because_of((&spec["taskTemplate"], &spec["shardTaskPatches"]))]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::*;

    #[test]
    fn a_new_task_needs_the_policy_and_an_older_one_may_stay() {
        let task = |command: &str| {
            let task = json!({ "spec": { "process": { "command": [command] } } });
            json!({ "spec": { "poolRef": "warm", "taskTemplate": task } })
        };
        let (world, none) =
            (World::with("allow_tasks = true"), json!({ "spec": { "poolRef": "warm" } }));
        world.expect(create("ns-a", task("a")), &[]);
        world.expect(create("ns-b", none.clone()), &[]);
        world.expect(update("ns-b", task("a"), task("a")), &[]);
        for denied in [
            by(SERVER, create("ns-b", task("a"))),
            create("ns-b", json!({ "spec": { "taskTemplate": {} } })),
            update("ns-b", none, task("a")),
            update("ns-b", task("a"), task("b")),
        ] {
            world.expect(denied, &["[tasks] spec.taskTemplate"]);
        }
    }
}
