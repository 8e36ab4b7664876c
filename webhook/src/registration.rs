//! The objects that tell an API server to call the webhooks.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use sandgate_tenancy::resources::{self, TENANT_ID_LABEL};

use crate::{GROUP, Kind, rules::fence::NAMESPACE_LABELS};

/// Whether an update changes anything that a rule reads. One that does not cannot make an object break
/// a rule, so it may skip the webhooks.
const CHANGES_WHAT_RULES_READ: &str = "object.?spec != oldObject.?spec \
    || object.metadata.?labels != oldObject.metadata.?labels \
    || object.metadata.?annotations != oldObject.metadata.?annotations";

pub const CONFIGURATION_NAME: &str = "sandgate";

/// Where the API server finds the webhook.
#[derive(Clone)]
pub enum Address {
    Url(String),
    Service { namespace: String, name: String, port: u16 },
}

/// Kubernetes' own work on what was provisioned: keeping a quota's count, and tearing a namespace
/// down. It must go on while sandgate is away.
const NOT_KUBERNETES_ITSELF: &str = "!(request.userInfo.username in ['system:apiserver', \
    'system:kube-controller-manager', 'system:serviceaccount:kube-system:namespace-controller', \
    'system:serviceaccount:kube-system:resourcequota-controller'])";

const IS_PROVISIONED: &str = "request.resource.resource == 'networkpolicies' \
    || (request.operation == 'DELETE' ? oldObject : object).metadata.name in ['sandgate', 'sandgate-inherit']";

const NOT_YET_RETAINED: &str = "oldObject.spec.deletionPolicy == 'Retain' \
    && oldObject.?status.?deletionPolicy.orValue('') == 'Delete'";

/// The mutating and the validating configuration. With no `ca_pem`, the bundle is left to sandgate
/// or cert-manager. `fence` adds the webhooks for provisioned namespaces.
pub fn configurations(
    address: &Address,
    ca_pem: Option<&str>,
    fence: bool,
    controllers: &[String],
) -> [Value; 2] {
    // The chart replaces this list with its own.
    let by_controller = format!("request.userInfo.username in {}", json!(controllers));
    [("MutatingWebhookConfiguration", "mutate"), ("ValidatingWebhookConfiguration", "validate")].map(|(kind, stage)| {
        let mut client = match address {
            Address::Url(base) => json!({ "url": format!("{}/{stage}", base.trim_end_matches('/')) }),
            Address::Service { namespace, name, port } => {
                let path = format!("/{stage}");
                json!({ "service": { "namespace": namespace, "name": name, "port": port, "path": path } })
            }
        };
        if let Some(pem) = ca_pem {
            client["caBundle"] = json!(STANDARD.encode(pem));
        }
        let mut webhooks = sandboxes(stage, &by_controller);
        if fence {
            webhooks.extend(provisioned(stage, &by_controller));
        }
        for webhook in &mut webhooks {
            let mut common = json!({
                "admissionReviewVersions": ["v1"],
                "clientConfig": client,
                "failurePolicy": "Fail",
                "sideEffects": "NoneOnDryRun",
                "timeoutSeconds": 10,
            });
            if stage == "mutate" {
                // A later webhook may add a pod template, which then needs its label.
                common["reinvocationPolicy"] = json!("IfNeeded");
            }
            json_patch::merge(&mut common, webhook);
            *webhook = common;
        }
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": { "name": CONFIGURATION_NAME },
            "webhooks": webhooks,
        })
    })
}

/// No namespace is exempt, and none needs to be: neither the cluster nor sandgate needs one of
/// OpenSandbox's kinds to start. Creates are apart, since a match condition costs the API server time.
fn sandboxes(stage: &str, by_controller: &str) -> Vec<Value> {
    let rules = |operation| [rule(GROUP, &Kind::ALL.map(Kind::plural), &[operation])];
    let creates = json!({ "name": format!("{stage}.sandgate.io"), "rules": rules("CREATE") });
    // The controller changes more than the finalizers as it cleans up: it notes a pool's pods as
    // released, and writes the whole object back as Go serialises it. And a pool releases no pod
    // until it has noted its allocations on the sandboxes that wait.
    let not_cleaning_up = format!(
        "!({by_controller} && (has(oldObject.metadata.deletionTimestamp) || object.?spec == oldObject.?spec))"
    );
    // The write that ends a deletion, the removal of a finalizer, must work while sandgate is down.
    let not_just_finalizing =
        format!("!has(oldObject.metadata.deletionTimestamp) || {CHANGES_WHAT_RULES_READ}");
    let updates = json!({
        "name": format!("updates.{stage}.sandgate.io"),
        "matchConditions": [
            { "name": "not-just-finalizing", "expression": not_just_finalizing },
            { "name": "not-the-controller-cleaning-up", "expression": not_cleaning_up },
        ],
        "rules": rules("UPDATE"),
    });
    if stage == "mutate" {
        return vec![creates, updates];
    }
    let statuses = Kind::ALL.map(|kind| format!("{}/status", kind.plural()));
    let statuses = json!({
        "name": "status.validate.sandgate.io",
        "matchConditions": [{ "name": "not-the-controller", "expression": format!("!({by_controller})") }],
        "rules": [rule(GROUP, &statuses.each_ref().map(String::as_str), &["UPDATE"])],
    });
    vec![creates, updates, statuses]
}

/// These see only provisioned namespaces, and writes that would make one.
fn provisioned(stage: &str, by_controller: &str) -> Vec<Value> {
    let selector =
        json!({ "matchExpressions": [{ "key": TENANT_ID_LABEL, "operator": "Exists" }] });
    let (writes, all) = (&["CREATE", "UPDATE"][..], &["CREATE", "UPDATE", "DELETE"][..]);
    let mutates = stage == "mutate";
    let pods = ["pods", "pods/ephemeralcontainers", "pods/resize", "persistentvolumeclaims"];
    let [pods, operations] = if mutates { [&pods[..1], &writes[..1]] } else { [&pods[..], writes] };
    // No rule judges the controller's pods, and it annotates one as it takes it back into a pool.
    let not_recycling = format!(
        "!(request.operation == 'UPDATE' && request.resource.resource == 'pods' && {by_controller})"
    );
    let changes = format!("request.operation != 'UPDATE' || {CHANGES_WHAT_RULES_READ}");
    let workloads = json!({
        "name": format!("workloads.{stage}.sandgate.io"),
        "namespaceSelector": selector,
        "matchConditions": [
            { "name": "changes", "expression": changes },
            { "name": "not-the-controller-recycling", "expression": not_recycling },
        ],
        "rules": [rule("", pods, operations), rule("batch", &["jobs"], operations)],
    });
    if mutates {
        return vec![workloads];
    }
    let fence = json!({
        "name": "fence.validate.sandgate.io",
        "namespaceSelector": selector,
        "matchConditions": [
            { "name": "not-kubernetes-itself", "expression": NOT_KUBERNETES_ITSELF },
            { "name": "provisioned", "expression": IS_PROVISIONED },
        ],
        "rules": [
            rule("", &["resourcequotas", "resourcequotas/status", "limitranges"], all),
            rule("networking.k8s.io", &["networkpolicies"], all),
            rule("rbac.authorization.k8s.io", &["rolebindings"], all),
        ],
    });
    let differs = NAMESPACE_LABELS.map(|key| {
        let label = |of| format!("{of}.metadata.?labels[?'{key}']");
        format!(
            "(oldObject == null ? {}.hasValue() : {} != {})",
            label("object"),
            label("object"),
            label("oldObject")
        )
    });
    let namespaces = json!({
        "name": "namespaces.validate.sandgate.io",
        "matchConditions": [{ "name": "relabels", "expression": differs.join(" || ") }],
        "rules": [rule("", &["namespaces", "namespaces/status", "namespaces/finalize"], writes)],
    });
    let services = json!({
        "name": "services.validate.sandgate.io",
        "namespaceSelector": selector,
        "matchConditions": [{ "name": "external", "expression": "has(object.spec.externalIPs)" }],
        "rules": [rule("", &["services"], writes)],
    });
    let owners = json!({
        "name": "owners.validate.sandgate.io",
        "matchConditions": [{ "name": "not-yet-retained", "expression": NOT_YET_RETAINED }],
        "rules": [rule(resources::GROUP, &["tenants", "projects"], &["DELETE"])],
    });
    let configures = ["policy", "limits", "quota", "upstream"]
        .map(|field| format!("object.spec.?{field} != oldObject.spec.?{field}"))
        .join(" || ");
    let changes = |name: &str, expression: String, failure_policy: &str| {
        json!({
            "name": format!("{name}.validate.sandgate.io"),
            "matchConditions": [{ "name": "changes", "expression": expression }],
            "rules": [rule(resources::GROUP, &["tenants", "projects"], &["UPDATE"])],
            "failurePolicy": failure_policy,
        })
    };
    // A key or a member must be removable while sandgate is down.
    let access =
        changes("access", format!("object.spec != oldObject.spec && !({configures})"), "Ignore");
    let settings = changes("settings", configures, "Fail");
    vec![workloads, fence, namespaces, services, owners, settings, access]
}

/// A version that sandgate does not know must reach it, to be refused.
fn rule(group: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({ "apiGroups": [group], "apiVersions": ["*"], "operations": operations, "resources": resources })
}
