//! `sandgate tenant check`: tries each layer of a tenant's isolation, with dry runs and access reviews.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::ensure;
use http::{Method, Request, header::CONTENT_TYPE};
use kube::Client;
use sandgate_tenancy::{
    Namespace, TENANT_LABEL, TenantName,
    resources::{OWNER_LABEL, PEERS_POLICY, PROVISIONED, TENANT_ID_LABEL},
};
use sandgate_webhook::{GATEWAY_USER, GROUP, VERSION, openings};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    cli::Output, controller::tenants::FILE_PREFIX, directory::registry::Registry,
    util::text::visible,
};

const UNSEEN: [&str; 4] = [
    "whether the network plugin enforces NetworkPolicies",
    "whether Secrets are encrypted at rest",
    "whether the container runtime and the nodes' kernels isolate containers",
    "RBAC that was given to the tenant's people outside sandgate",
];

#[derive(clap::Args)]
pub struct Args {
    name: TenantName,
    /// For a tenant of the file whose namespace is not provisioned
    #[arg(long)]
    namespace: Vec<Namespace>,
    /// The form of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

#[derive(Serialize)]
struct Finding {
    namespace: String,
    layer: &'static str,
    check: String,
    ok: bool,
    detail: String,
}

struct Checker {
    client: Client,
    namespace: String,
    findings: Vec<Finding>,
}

pub async fn run(args: &Args, registry: Registry) -> anyhow::Result<ExitCode> {
    // What a deleted Tenant or Project has left keeps its labels, and is nobody's.
    let mut owners = registry.list::<IgnoredAny>("Tenant").await.unwrap_or_default();
    owners.extend(registry.list("Project").await.unwrap_or_default());
    let is_left = |uid: &str| {
        !uid.starts_with(FILE_PREFIX) && owners.iter().all(|owner| owner.metadata.uid != uid)
    };
    let mut checker =
        Checker { client: registry.0, namespace: String::new(), findings: Vec::new() };
    let labelled = format!("/api/v1/namespaces?labelSelector={TENANT_LABEL}%3D{}", args.name);
    let labelled = checker.ask(Method::GET, &labelled, None).await.map_err(anyhow::Error::msg)?;
    let labelled = labelled["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|namespace| {
            !namespace["metadata"]["labels"][OWNER_LABEL].as_str().is_some_and(is_left)
        })
        .filter_map(|namespace| namespace["metadata"]["name"].as_str());
    let mut namespaces: Vec<_> =
        labelled.map(String::from).chain(args.namespace.iter().map(Namespace::to_string)).collect();
    namespaces.sort();
    namespaces.dedup();
    ensure!(
        !namespaces.is_empty(),
        "no namespace is labelled as tenant {}'s; pass --namespace",
        args.name
    );
    for namespace in namespaces {
        checker.namespace = namespace;
        checker.admission(&args.name).await;
        checker.fence().await;
        checker.access().await;
    }

    let (ok, mut out) = (checker.findings.iter().all(|finding| finding.ok), io::stdout());
    if let Output::Json = args.output {
        writeln!(out, "{:#}", json!({ "ok": ok, "checks": checker.findings, "unseen": UNSEEN }))?;
    } else {
        for Finding { namespace, layer, check, ok, detail } in &checker.findings {
            let (mark, detail) = if *ok {
                ("ok  ", String::new())
            } else {
                ("FAIL", format!(": {}", visible(detail)))
            };
            writeln!(out, "{mark}  {namespace}  {layer:9}  {check}{detail}")?;
        }
        writeln!(out, "\nThis cannot see:\n  {}", UNSEEN.join("\n  "))?;
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Checker {
    /// The error is the API server's message.
    async fn ask(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, String> {
        let request =
            Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes());
        self.client.request(request.map_err(|error| error.to_string())?).await.map_err(|error| {
            match error {
                kube::Error::Api(status) => status.message,
                other => other.to_string(),
            }
        })
    }

    fn note(&mut self, layer: &'static str, check: impl Into<String>, outcome: Result<(), String>) {
        let (namespace, ok) = (self.namespace.clone(), outcome.is_ok());
        self.findings.push(Finding {
            namespace,
            layer,
            check: check.into(),
            ok,
            detail: outcome.err().unwrap_or_default(),
        });
    }

    /// A refusal for another reason proves nothing, so it must name the rule.
    async fn refuses(&mut self, check: &str, collection: &str, object: Value, rule: &str) {
        let outcome = match self
            .ask(Method::POST, &format!("{collection}?dryRun=All"), Some(&object))
            .await
        {
            Err(message) if message.contains(&format!("[{rule}]")) => Ok(()),
            Err(message) => Err(message),
            Ok(_) => Err("it was admitted".into()),
        };
        self.note("admission", format!("refuses {check}"), outcome);
    }

    async fn admission(&mut self, tenant: &TenantName) {
        let sandboxes =
            format!("/apis/{GROUP}/{VERSION}/namespaces/{}/batchsandboxes", self.namespace);
        let pod = json!({ "hostPID": true, "containers": [{ "name": "main", "image": "sandgate-check" }] });
        let object = |api_version: &str, kind: &str, mut metadata: Value, spec: Value| {
            metadata["generateName"] = json!("sandgate-check-");
            json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec })
        };
        let sandbox =
            |metadata, spec| object(&format!("{GROUP}/{VERSION}"), "BatchSandbox", metadata, spec);
        let pooled = json!({ "poolRef": "sandgate-check", "expireTime": jiff::Timestamp::now() });

        let plain = self
            .ask(
                Method::POST,
                &format!("{sandboxes}?dryRun=All"),
                Some(&sandbox(json!({}), pooled.clone())),
            )
            .await;
        let stamped = match plain {
            Ok(stamped) if stamped["metadata"]["labels"][TENANT_LABEL] == tenant.as_str() => Ok(()),
            Ok(_) => Err("it did not get this tenant's label".into()),
            // Quotas are checked after admission.
            Err(message) if message.contains("exceeded quota") => Ok(()),
            Err(message) => Err(message),
        };
        self.note("admission", "admits and labels a plain sandbox", stamped);
        let foreign = json!({ "labels": { TENANT_LABEL: if tenant.as_str() == "other" { "another" } else { "other" } } });
        self.refuses(
            "another tenant's label",
            &sandboxes,
            sandbox(foreign, pooled.clone()),
            "tenant-label",
        )
        .await;
        let pointed = json!({ "annotations": { "sandbox.opensandbox.io/endpoints": "[]" } });
        self.refuses("a forged address", &sandboxes, sandbox(pointed, pooled), "controller-fields")
            .await;
        let template = json!({ "template": { "spec": pod } });
        self.refuses(
            "a sandbox on the host",
            &sandboxes,
            sandbox(json!({}), template),
            "pod-security",
        )
        .await;
        let pods = format!("/api/v1/namespaces/{}/pods", self.namespace);
        self.refuses(
            "a pod on the host",
            &pods,
            object("v1", "Pod", json!({}), pod),
            "pod-security",
        )
        .await;
    }

    async fn fence(&mut self) {
        let namespace = self.namespace.clone();
        let holds =
            |found: Result<Value, String>, test: &dyn Fn(&Value) -> bool, otherwise: &str| {
                found.and_then(|object| test(&object).then_some(()).ok_or(otherwise.into()))
            };
        let found = self.ask(Method::GET, &format!("/api/v1/namespaces/{namespace}"), None).await;
        self.note(
            "namespace",
            "is provisioned",
            holds(
                found,
                &|namespace| namespace["metadata"]["labels"][TENANT_ID_LABEL].is_string(),
                "it is not",
            ),
        );

        let found = self
            .ask(
                Method::GET,
                "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/sandgate",
                None,
            )
            .await;
        let guarded = |configuration: &Value| {
            let webhooks = configuration["webhooks"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|webhook| webhook["failurePolicy"] == "Fail");
            webhooks
                .filter(|webhook| {
                    webhook["name"] == "fence.validate.sandgate.io"
                        || webhook["name"] == "namespaces.validate.sandgate.io"
                })
                .count()
                == 2
        };
        self.note(
            "namespace",
            "has its guards registered",
            holds(found, &guarded, "apply `sandgate webhook-config --fence`"),
        );

        let found = self
            .ask(
                Method::GET,
                &format!("/api/v1/namespaces/{namespace}/resourcequotas/sandgate"),
                None,
            )
            .await;
        self.note(
            "quota",
            "is enforced",
            holds(
                found,
                &|quota| quota["status"]["hard"].is_object(),
                "the API server has not taken it up",
            ),
        );
        let found = self
            .ask(Method::GET, &format!("/api/v1/namespaces/{namespace}/limitranges/sandgate"), None)
            .await;
        self.note("quota", "has default limits", found.map(drop));

        let found = self
            .ask(
                Method::GET,
                &format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"),
                None,
            )
            .await;
        let policies = |list: &Value| list["items"].as_array().cloned().unwrap_or_default();
        let closed = |list: &Value| {
            policies(list).iter().any(|policy| {
                policy["metadata"]["name"] == "sandgate"
                    && policy["spec"]["podSelector"] == json!({})
            })
        };
        self.note(
            "network",
            "has a policy for all pods",
            holds(found.clone(), &closed, "it is missing"),
        );
        let is_open = |policy: &Value| {
            let name = &policy["metadata"]["name"];
            name != PROVISIONED && name != PEERS_POLICY && openings(policy).next().is_some()
        };
        let none_open = found.and_then(|all| match policies(&all).into_iter().find(is_open) {
            Some(open) => Err(format!("{} reaches beyond the namespace", open["metadata"]["name"])),
            None => Ok(()),
        });
        self.note("network", "has no policy that opens it further", none_open);
    }

    async fn access(&mut self) {
        let own = self.namespace.clone();
        let account = format!("system:serviceaccount:{own}:default");
        let groups = json!([
            "system:authenticated",
            "system:serviceaccounts",
            format!("system:serviceaccounts:{own}")
        ]);
        for (user, verb, group, resource, namespace) in [
            (&*account, "list", "", "secrets", &*own),
            (&account, "create", "", "pods", &own),
            (&account, "list", GROUP, "batchsandboxes", ""),
            (&account, "patch", "", "namespaces", ""),
            (&account, "list", "", "nodes", ""),
            (GATEWAY_USER, "list", "", "secrets", &own),
            (GATEWAY_USER, "create", "", "pods", &own),
        ] {
            let attributes = json!({ "verb": verb, "group": group, "resource": resource, "namespace": namespace });
            let groups =
                if user == GATEWAY_USER { json!(["system:authenticated"]) } else { groups.clone() };
            let review = json!({ "spec": { "user": user, "groups": groups, "resourceAttributes": attributes } });
            let response = self
                .ask(
                    Method::POST,
                    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                    Some(&review),
                )
                .await;
            let outcome = response.and_then(|review| {
                if review["status"]["allowed"] == true {
                    Err(format!("it may: {}", review["status"]["reason"]))
                } else {
                    Ok(())
                }
            });
            let place = if namespace.is_empty() { "across the cluster" } else { "here" };
            self.note("rbac", format!("{user} cannot {verb} {resource} {place}"), outcome);
        }
    }
}
