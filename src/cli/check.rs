//! `sandgate check`: loads both files exactly as `serve` does, and starts nothing.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use sandgate_tenancy::{Problems, file::Parsed};
use serde_json::json;

use super::{ConfigArg, Output};
use crate::{app::config_file, directory::TenantsFile};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// The form of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (tenants, policy, warnings, errors) = match load(&args.config.path) {
        Ok(parsed) => (
            parsed.directory.tenants().len(),
            Some(parsed.directory.digest),
            parsed.warnings,
            Vec::new(),
        ),
        Err(Problems(errors)) => (0, None, Vec::new(), errors),
    };
    let ok = errors.is_empty();
    match args.output {
        Output::Json => {
            let report = json!({ "ok": ok, "tenants": tenants, "policy": policy, "errors": errors, "warnings": warnings });
            writeln!(io::stdout(), "{report:#}")?;
        }
        Output::Text => {
            for warning in warnings {
                writeln!(io::stderr(), "warning: {warning}")?;
            }
            for error in errors {
                writeln!(io::stderr(), "{error}")?;
            }
            if ok {
                let plural = if tenants == 1 { "" } else { "s" };
                writeln!(io::stdout(), "ok: {tenants} tenant{plural}")?;
            }
        }
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn load(path: &Path) -> Result<Parsed, Problems> {
    TenantsFile::of(&config_file::load(path)?.rules).load()
}
