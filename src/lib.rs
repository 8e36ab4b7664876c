//! sandgate makes a shared OpenSandbox cluster safe for tenants who do not trust each other.

mod admin;
mod admission;
mod audit;
mod certs;
mod cluster;
mod commands;
mod config;
mod controller;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod leader;
mod live;
mod metrics;
mod net;
mod oidc;
mod registry;
mod replicas;
mod rulebook;
mod scan;
mod state;
mod supervisor;
mod tenants;
mod text;
mod yaml;

use std::{io, process::ExitCode};

use clap::Parser;

/// Multi-tenant gateway and admission webhook for OpenSandbox
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the gateway and the webhook, as far as the file configures them
    Serve(commands::serve::Args),
    /// Validate the configuration and the tenants file
    Check(commands::check::Args),
    /// Judge manifests or AdmissionReviews offline, as the webhook would
    Review(commands::review::Args),
    /// Judge what is in the cluster already
    Scan(commands::scan::Args),
    /// Read audit logs
    #[command(subcommand)]
    Audit(commands::audit::Command),
    #[command(flatten)]
    Tenancy(commands::tenancy::Command),
    /// Make API keys
    #[command(subcommand)]
    Key(commands::key::Command),
    #[command(flatten)]
    Account(commands::account::Command),
    /// Print the objects that register the webhook with an API server
    WebhookConfig(commands::webhook_config::Args),
}

pub fn main() -> ExitCode {
    // kube uses the process-wide provider. This fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let outcome = match Command::parse() {
        Command::Serve(args) => commands::serve::run(&args),
        Command::Check(args) => commands::check::run(&args),
        Command::Review(args) => commands::review::run(&args),
        Command::Scan(args) => commands::scan::run(&args),
        Command::Audit(command) => commands::audit::run(&command),
        Command::Tenancy(command) => commands::tenancy::run(&command),
        Command::Key(command) => commands::key::run(&command),
        Command::Account(command) => commands::account::run(&command),
        Command::WebhookConfig(args) => commands::webhook_config::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("{}", cluster::explain(&error));
        }
        ExitCode::FAILURE
    })
}
