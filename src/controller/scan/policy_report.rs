//! Publishes scans as the Kubernetes policy working group's PolicyReports, one to a namespace.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use sandgate_webhook::{GROUP, VERSION};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::{info, warn};

use super::{Finding, Offender, Scan, scan};
use crate::{
    controller::leader::Leader, directory::admission_state::AdmissionState, k8s::Collection,
};

const NAME: &str = "sandgate";

/// Keeps a report far below the size that etcd takes. Its summary still counts all.
const MAX_RESULTS: usize = 500;

pub async fn keep_reporting(
    client: Client,
    admission: AdmissionState,
    leader: Leader,
    interval: Duration,
) {
    loop {
        while !leader.is_leader() || !admission.is_listed() || admission.directory.get().partial {
            sleep(Duration::from_millis(200)).await;
        }
        if let Err(error) = scan_and_publish(&client, &admission).await {
            warn!("the periodic scan failed: {error:#}");
        }
        sleep(interval).await;
    }
}

async fn scan_and_publish(client: &Client, admission: &AdmissionState) -> anyhow::Result<()> {
    let scan = scan(client, admission).await?;
    info!(objects = scan.objects(), offending = scan.offenders.len(), "scanned the cluster");

    let kind = GroupVersionKind::gvk("wgpolicyk8s.io", "v1alpha2", "PolicyReport");
    let resource = ApiResource::from_gvk(&kind);
    let reports = reports(&scan, Timestamp::now());
    let mut stale = Vec::new();
    let ours = Collection::new(client, &resource, None).fields(&format!("metadata.name={NAME}"));
    let note = |old: DynamicObject| stale.extend(old.metadata.namespace);
    match ours.each(note).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            info!("the cluster has no PolicyReport kind; run `sandgate scan` for the findings");
            return Ok(());
        }
        listed => drop(listed.context("cannot list PolicyReports")?),
    }
    let api =
        |namespace| Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    for namespace in stale.iter().filter(|namespace| !reports.contains_key(namespace.as_str())) {
        api(namespace).delete(NAME, &DeleteParams::default()).await?;
    }
    let params = PatchParams::apply(NAME).force();
    for (namespace, report) in &reports {
        // A namespace that is being deleted takes none, and must not hold up the others.
        if let Err(error) = api(namespace).patch(NAME, &params, &Patch::Apply(report)).await {
            warn!(%error, namespace, "cannot write a PolicyReport");
        }
    }
    Ok(())
}

fn reports(scan: &Scan, now: Timestamp) -> BTreeMap<&str, Value> {
    let mut found: BTreeMap<&str, Vec<_>> =
        scan.clean_by_namespace.keys().map(|namespace| (&**namespace, Vec::new())).collect();
    for offender in &scan.offenders {
        let findings = offender.findings.iter().map(|finding| (offender, finding));
        found.entry(&offender.namespace).or_default().extend(findings);
    }
    let report = |(namespace, findings): (_, Vec<(&Offender, &Finding)>)| {
        let fail = findings.iter().filter(|(_, finding)| finding.enforced).count();
        let pass = scan.clean_by_namespace.get(namespace).unwrap_or(&0);
        let results =
            findings.iter().take(MAX_RESULTS).map(|(object, finding)| result(object, finding, now));
        let report = json!({
            "apiVersion": "wgpolicyk8s.io/v1alpha2",
            "kind": "PolicyReport",
            "metadata": { "name": NAME, "labels": { "app.kubernetes.io/managed-by": NAME } },
            "summary": { "pass": pass, "fail": fail, "warn": findings.len() - fail, "error": 0, "skip": 0 },
            "results": results.collect::<Vec<_>>(),
        });
        (namespace, report)
    };
    found.into_iter().map(report).collect()
}

fn result(offender: &Offender, Finding { violation, enforced }: &Finding, now: Timestamp) -> Value {
    json!({
        "source": NAME,
        "policy": violation.rule,
        "rule": violation.rule,
        "result": if *enforced { "fail" } else { "warn" },
        "scored": true,
        "message": format!("{}: {}", violation.field, violation.message),
        "timestamp": { "seconds": now.as_second(), "nanos": 0 },
        "resources": [{
            "apiVersion": format!("{GROUP}/{VERSION}"),
            "kind": offender.kind,
            "namespace": offender.namespace,
            "name": offender.name,
            "uid": offender.uid,
        }],
    })
}
