//! The subcommands.

mod account;
mod audit;
mod check;
mod key;
mod review;
mod scan;
mod tenancy;
mod webhook_config;
mod when;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::Parser;
use serde_json::{Value, json};

use crate::{app, k8s};

/// Multi-tenant gateway and admission webhook for OpenSandbox
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the gateway and the webhook, as far as the file configures them
    Serve(ConfigArg),
    /// Validate the configuration and the tenants file
    Check(check::Args),
    /// Check manifests or AdmissionReviews offline, as the webhook would
    Review(review::Args),
    /// Check the objects that are already in the cluster
    Scan(scan::Args),
    /// Read audit logs
    #[command(subcommand)]
    Audit(audit::Command),
    #[command(flatten)]
    Tenancy(tenancy::Command),
    /// Make API keys
    #[command(subcommand)]
    Key(key::Command),
    #[command(flatten)]
    Account(account::Command),
    /// Print the objects that register the webhook with an API server
    WebhookConfig(webhook_config::Args),
}

pub fn main() -> ExitCode {
    // kube uses the process-wide provider. This fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::Serve(config) => app::serve(&config.path),
        Command::Check(args) => check::run(&args),
        Command::Review(args) => review::run(&args),
        Command::Scan(args) => scan::run(&args),
        Command::Audit(command) => audit::run(&command),
        Command::Tenancy(command) => tenancy::run(&command),
        Command::Key(command) => key::run(&command),
        Command::Account(command) => account::run(&command),
        Command::WebhookConfig(args) => webhook_config::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("{}", k8s::explain(&error));
        }
        ExitCode::FAILURE
    })
}

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "sandgate.toml")]
    path: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Manifests {
    Yaml,
    Json,
}

impl Manifests {
    pub fn print(self, objects: &[Value]) -> anyhow::Result<ExitCode> {
        let text = match self {
            Self::Yaml => serde_saphyr::to_string_multiple(objects)?,
            Self::Json => {
                format!("{:#}\n", json!({ "apiVersion": "v1", "kind": "List", "items": objects }))
            }
        };
        io::stdout().write_all(text.as_bytes())?;
        Ok(ExitCode::SUCCESS)
    }
}
