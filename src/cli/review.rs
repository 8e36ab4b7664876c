//! `sandgate review`: the webhook's verdicts, with no cluster.

mod input;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use sandgate_tenancy::Namespace;
use sandgate_webhook::{Decision, Request, Verdict, dry_run};
use serde_json::{Value, json};

use super::{ConfigArg, Output};
use crate::{
    app::config_file,
    directory::{TenantsFile, admission_state::AdmissionState},
    util::watched::Watched,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// YAML or JSON: manifests, Lists or AdmissionReviews. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The namespace of manifests that name none
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// The Kubernetes user who writes the manifests [default: none of `servers` and `controllers`]
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// The form of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

struct Judged<'a> {
    file: &'a PathBuf,
    request: Request,
    decision: Decision,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let rules = config_file::load_rules(&args.config.path)?;
    let directory = Watched::new(TenantsFile::of(&rules).load()?.directory);
    let admission = AdmissionState {
        directory,
        settings: rules.settings,
        sandboxes: None,
        snapshots: None,
        namespaces: None,
    };
    let writer = input::Writer { namespace: args.namespace.as_ref(), user: args.user.as_deref() };

    let (mut judged, mut skipped) = (Vec::new(), 0);
    for file in &args.files {
        let found = input::read(file, &writer).with_context(|| file.display().to_string())?;
        skipped += found.others;
        for mut request in found.requests {
            let decision = admission.now(|context| dry_run(&mut request, context));
            judged.push(Judged { file, request, decision });
        }
    }

    let count =
        |verdict| judged.iter().filter(|object| object.decision.verdict() == verdict).count();
    let [allowed, warned, denied] = [Verdict::Allow, Verdict::Warn, Verdict::Deny].map(count);
    let mut out = io::stdout().lock();
    match args.output {
        Output::Json => {
            let results: Vec<_> = judged.iter().map(Judged::to_json).collect();
            let report = json!({ "ok": denied == 0, "results": results, "skipped": skipped });
            writeln!(out, "{report:#}")?;
        }
        Output::Text => {
            judged.iter().try_for_each(|judged| judged.print(&mut out))?;
            writeln!(
                out,
                "{allowed} allowed, {warned} warned, {denied} denied, {skipped} of other kinds \
                 skipped (duplicate-id needs a cluster and was not checked)"
            )?;
        }
    }
    Ok(if denied == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Judged<'_> {
    fn to_json(&self) -> Value {
        let Self { file, request, decision } = self;
        json!({
            "file": file.display().to_string(),
            "kind": request.kind.kind,
            "namespace": request.namespace,
            "name": request.name,
            "decision": decision.verdict(),
            "denials": decision.denials,
            "warnings": decision.warnings,
            "patch": decision.patch,
        })
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { file, request, decision } = self;
        let [namespace, name] =
            [&request.namespace, &request.name].map(|text| text.as_deref().unwrap_or_default());
        let object = format!("{} {namespace}/{name}", request.kind.kind);
        let verdict = decision.verdict().as_str();
        writeln!(out, "{}: {}: {verdict}", file.display(), object.escape_debug())?;
        decision.denials.iter().try_for_each(|violation| writeln!(out, "  {violation}"))?;
        decision.warnings.iter().try_for_each(|violation| writeln!(out, "  warning: {violation}"))
    }
}
