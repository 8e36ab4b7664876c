//! Judges an object that is stored already, whose writers are no longer known.

use json_patch::Patch;
use serde_json::Value;

use crate::{
    Context, ID_LABEL, Kind, Rule, SnapshotImages, UserInfo, Violation, helper::Helper,
    input::RuleInput, label::LabelLocation, object::Object, pod, rules, server_id, stamp,
};

#[derive(Debug, Default)]
pub struct Inspection {
    pub violations: Vec<Violation>,
    /// Adds the tenant labels that are missing, and nothing else.
    pub labels: Patch,
    /// The images of containers that passed as the server's. Nothing proves that they are.
    pub excused_images: Vec<String>,
}

pub fn inspect(kind: Kind, json: &Value, context: Context) -> Inspection {
    let metadata = &json["metadata"];
    let namespace = metadata["namespace"].as_str().unwrap_or_default();
    let tenant = context.directory.owner(namespace).map(|tenant| &**tenant);
    let policy = tenant.map_or(&context.directory.default_policy, |tenant| &tenant.policy);
    let server = context.settings.servers.first().filter(|_| looks_server_made(metadata));
    let user = UserInfo { username: server.cloned().unwrap_or_default(), ..UserInfo::default() };
    let created = metadata["creationTimestamp"].as_str().and_then(|time| time.parse().ok());
    let snapshots = OwnUnlessKnown { known: context.snapshots, namespace };
    let context =
        Context { now: created.unwrap_or(context.now), snapshots: Some(&snapshots), ..context };
    let object = Object { kind, json };
    let input = RuleInput { object, old: None, namespace, tenant, policy, user: &user, context };

    // Only the controller writes the status.
    let resumed =
        json["status"]["pauseObservedGeneration"].as_i64().is_some_and(|generation| generation > 0)
            && json["spec"]["pause"].is_boolean();
    let dedicated =
        || context.directory.tenants().iter().any(|tenant| tenant.policy.dedicated_nodes);
    let legitimate = |Violation { rule, field, .. }: &Violation| match rule {
        // These are about who writes, which is not stored.
        Rule::CallerTenant | Rule::ControllerFields => true,
        Rule::Maker => field.starts_with("metadata.") && field != pod::OVERRIDES_FIELD,
        Rule::Snapshots => field == "metadata.name",
        Rule::Images => resumed && field.starts_with("spec.template.spec.containers["),
        Rule::PodSecurity => resumed && field.ends_with(".imagePullSecrets"),
        // A pod from before the stamp does no harm while no node is dedicated.
        Rule::Scheduling => field.ends_with(".affinity.nodeAffinity") && !dedicated(),
        _ => false,
    };
    let mut violations = rules::new_violations(&input);
    violations.retain(|violation| !legitimate(violation));

    let template = pod::template(object).and_then(Result::ok);
    let helpers = template.iter().flat_map(|pod| pod.members());
    let helpers =
        helpers.filter(|member| input.server_vouches() && Helper::named_like(*member).is_some());
    Inspection {
        violations,
        labels: Patch(
            LabelLocation::ALL
                .into_iter()
                .filter_map(|location| stamp::label(location, &input))
                .collect(),
        ),
        excused_images: helpers.filter_map(|member| member.container.image.clone()).collect(),
    }
}

/// A server names a sandbox after the id that it makes for it.
fn looks_server_made(metadata: &Value) -> bool {
    let id = metadata["labels"][ID_LABEL].as_str().and_then(server_id);
    id.is_some() && metadata["name"].as_str().and_then(rules::id_in_name) == id
}

/// A sandbox outlives the snapshot that it came from, so only an image known to be another's counts.
struct OwnUnlessKnown<'a> {
    known: Option<&'a dyn SnapshotImages>,
    namespace: &'a str,
}

impl SnapshotImages for OwnUnlessKnown<'_> {
    fn namespaces(&self, key: &str) -> Option<Vec<String>> {
        let known = self.known.and_then(|known| known.namespaces(key));
        known.filter(|all| !all.is_empty()).or_else(|| Some(vec![self.namespace.to_owned()]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn a_missing_affinity_or_a_snapshot_image_counts_only_where_it_matters() {
        let mut stored = sandbox(Some("a"), Some("a"));
        stored["metadata"]["namespace"] = json!("ns-a");
        stored["spec"]["template"]["spec"]["affinity"].take();
        let rules = |policy, stored: &Value| {
            let found = inspect(Kind::BatchSandbox, stored, World::with(policy).context());
            found.violations.iter().map(|violation| violation.rule).collect::<Vec<_>>()
        };
        assert_eq!(rules("", &stored), []);
        assert_eq!(rules("dedicated_nodes = true", &stored), [Rule::Scheduling]);

        stored["spec"]["pause"] = json!(false);
        assert_eq!(rules("registries = []", &stored), [Rule::Images]);
        stored["status"] = json!({ "pauseObservedGeneration": 3 });
        assert_eq!(rules("registries = []", &stored), []);
    }
}
