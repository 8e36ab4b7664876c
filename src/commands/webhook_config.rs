//! `sandgate webhook-config`: prints the objects to give to `kubectl apply`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use http::Uri;
use serde_json::json;

use super::ConfigArg;
use crate::{config, net::tls};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Where the API server reaches the webhook, such as https://sandgate.example:8443
    #[arg(long, value_parser = base_url)]
    url: String,
    /// The PEM certificate of the CA that signed the webhook's certificate
    #[arg(long, value_name = "FILE")]
    ca_file: PathBuf,
    /// The form of the objects
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Yaml,
    Json,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let path = &args.config.path;
    let runs_webhook = config::load(path)?.webhook.is_some();
    ensure!(
        runs_webhook,
        "{}: nothing would answer the API server; add `[webhook]`",
        path.display()
    );
    let ca = ca_bundle(&args.ca_file).with_context(|| args.ca_file.display().to_string())?;
    let objects = sandgate_webhook::configurations(&args.url, ca.as_bytes());
    let text = match args.output {
        Output::Yaml => serde_saphyr::to_string_multiple(&objects)?,
        Output::Json => {
            format!("{:#}\n", json!({ "apiVersion": "v1", "kind": "List", "items": objects }))
        }
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn ca_bundle(path: &Path) -> anyhow::Result<String> {
    let pem = config::read_text(path)?;
    ensure!(
        !pem.contains("PRIVATE KEY"),
        "holds a private key, which would be published; name a file with certificates only"
    );
    tls::roots(&pem)?;
    Ok(pem)
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let https = text.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"));
    if !https || text.contains(['@', '?', '#']) {
        return Err("the API server calls only https:// URLs with no user, query or fragment");
    }
    if text.ends_with("/mutate") || text.ends_with("/validate") {
        return Err("give the base URL; sandgate adds /mutate and /validate");
    }
    Ok(text.to_owned())
}
