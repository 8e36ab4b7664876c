//! `sandgate scan`: what in the cluster breaks the rules right now.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio::runtime::Runtime;

use super::{ConfigArg, Output};
use crate::{
    app::config_file,
    controller::scan::{Offender, Scan, scan},
    directory::{TenantsFile, admission_state::AdmissionState},
    k8s::{self, Sandboxes, Snapshots},
    util::{text::visible, watched::Watched},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Stamp missing tenant labels first. Nothing else is changed
    #[arg(long)]
    fix: bool,
    /// The form of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (rules, cluster) = config_file::load_cluster(&args.config.path)?;
    let file = TenantsFile::of(&rules);
    let (found, fixed) = Runtime::new()?.block_on(async {
        let client = k8s::client(cluster).await.context("cannot use `[kubernetes]`")?;
        let sandboxes = Sandboxes::list(&client).await.context("cannot list batchsandboxes")?;
        let snapshots = Snapshots::list(&client).await.context("cannot list sandboxsnapshots")?;
        let namespaces = k8s::list_namespaces(&client).await.context("cannot list namespaces")?;
        let directory = Watched::new(if rules.resources {
            file.load_with_resources(&client).await?
        } else {
            file.load()?.directory
        });
        let admission = AdmissionState {
            directory,
            settings: rules.settings,
            sandboxes: Some(sandboxes),
            snapshots: Some(snapshots),
            namespaces: Some(namespaces),
        };
        let found = scan(&client, &admission).await?;
        let fixed = if args.fix { fix(&client, &found).await } else { 0 };
        anyhow::Ok((if fixed > 0 { scan(&client, &admission).await? } else { found }, fixed))
    })?;

    let mut out = io::stdout().lock();
    match args.output {
        Output::Text => print(&found, args.fix.then_some(fixed), &mut out)?,
        Output::Json => {
            let report = json!({
                "ok": found.offenders.is_empty(),
                "objects": found.objects(),
                "fixed": fixed,
                "offenders": found.offenders,
                "excused_images": found.excused_images,
            });
            writeln!(out, "{report:#}")?;
        }
    }
    Ok(if found.offenders.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns how many objects got their labels. One that cannot stays a finding.
async fn fix(client: &Client, found: &Scan) -> u64 {
    let mut fixed = 0;
    for offender in found.offenders.iter().filter(|offender| !offender.missing_labels.is_empty()) {
        match stamp(client, offender).await {
            Ok(()) => fixed += 1,
            Err(error) => {
                eprintln!("cannot label {}: {}", title(offender), visible(&error.to_string()))
            }
        }
    }
    fixed
}

async fn stamp(client: &Client, offender: &Offender) -> anyhow::Result<()> {
    // The patch may add a whole map of labels, so it is only right for the version that was read.
    let version = json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": offender.resource_version });
    let mut patch = offender.missing_labels.clone();
    patch.0.push(serde_json::from_value(version)?);
    let resource = k8s::resource(offender.kind);
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &offender.namespace, &resource);
    api.patch(&offender.name, &PatchParams::default(), &Patch::Json::<()>(patch)).await?;
    Ok(())
}

fn title(Offender { kind, namespace, name, .. }: &Offender) -> String {
    format!("{} {namespace}/{}", kind.name(), visible(name))
}

fn print(found: &Scan, fixed: Option<u64>, out: &mut impl Write) -> io::Result<()> {
    for offender in &found.offenders {
        writeln!(out, "{}", title(offender))?;
        for finding in &offender.findings {
            let mode = if finding.enforced { "" } else { "warning: " };
            writeln!(out, "  {mode}{}", finding.violation)?;
        }
    }
    if !found.excused_images.is_empty() {
        writeln!(
            out,
            "These images were assumed to be added by the OpenSandbox server. Check that they are:"
        )?;
    }
    for (image, count) in &found.excused_images {
        writeln!(out, "  {count:>6}  {}", visible(image))?;
    }
    write!(out, "{} objects scanned, {} with findings", found.objects(), found.offenders.len())?;
    writeln!(out, "{}", fixed.map(|fixed| format!(", {fixed} labelled")).unwrap_or_default())
}
