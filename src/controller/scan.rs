//! Applies the rules to what is in the cluster already.

mod policy_report;

use std::collections::BTreeMap;

use anyhow::Context;
use json_patch::Patch;
use kube::Client;
use sandgate_tenancy::TenantName;
use sandgate_webhook::{Inspection, Kind, Violation, inspect};
use serde::Serialize;
use serde_json::Value;

pub use self::policy_report::keep_reporting;
use crate::{
    directory::admission_state::AdmissionState,
    k8s::{self, Collection},
};

#[derive(Default)]
pub struct Scan {
    /// The objects that break a rule. Others are only counted.
    pub offenders: Vec<Offender>,
    pub clean_by_namespace: BTreeMap<String, u64>,
    /// How many containers of each image passed as the server's.
    pub excused_images: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct Offender {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub tenant: Option<TenantName>,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub missing_labels: Patch,
    #[serde(skip)]
    pub resource_version: String,
}

#[derive(Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub violation: Violation,
    /// False for a rule in warn mode.
    pub enforced: bool,
}

pub async fn scan(client: &Client, admission: &AdmissionState) -> anyhow::Result<Scan> {
    let mut scan = Scan::default();
    for kind in Kind::ALL {
        let visit = |object| tokio::task::block_in_place(|| scan.add(kind, object, admission));
        match Collection::new(client, &k8s::resource(kind), None).each(visit).await {
            // Early releases of OpenSandbox have no snapshots.
            Err(kube::Error::Api(status))
                if status.code == 404 && kind == Kind::SandboxSnapshot => {}
            listed => drop(listed.with_context(|| format!("cannot list {}", kind.plural()))?),
        }
    }
    Ok(scan)
}

impl Scan {
    pub fn objects(&self) -> u64 {
        self.clean_by_namespace.values().sum::<u64>() + self.offenders.len() as u64
    }

    fn add(&mut self, kind: Kind, json: Value, admission: &AdmissionState) {
        let metadata =
            |field: &str| json["metadata"][field].as_str().unwrap_or_default().to_owned();
        let namespace = metadata("namespace");
        admission.now(|context| {
            let Inspection { violations, labels, excused_images } = inspect(kind, &json, context);
            for image in excused_images {
                *self.excused_images.entry(image).or_default() += 1;
            }
            if violations.is_empty() {
                return *self.clean_by_namespace.entry(namespace).or_default() += 1;
            }
            let tenant = context.directory.owner(&namespace);
            let policy = tenant.map_or(&context.directory.default_policy, |tenant| &tenant.policy);
            let finding = |violation: Violation| Finding {
                enforced: context.settings.enforces(violation.rule, policy),
                violation,
            };
            self.offenders.push(Offender {
                kind,
                tenant: tenant.map(|tenant| tenant.name.clone()),
                namespace,
                name: metadata("name"),
                uid: metadata("uid"),
                findings: violations.into_iter().map(finding).collect(),
                missing_labels: labels,
                resource_version: metadata("resourceVersion"),
            });
        });
    }
}
