//! `sandgate webhook-config`: prints the objects to give to `kubectl apply`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::{Context, ensure};
use http::Uri;
use sandgate_webhook::Address;

use super::{ConfigArg, Manifests};
use crate::{app::config_file, net::tls, util::files};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Where the API server reaches the webhook, such as https://sandgate.example:8443
    #[arg(long, value_parser = base_url, required_unless_present = "service")]
    url: Option<Address>,
    /// The webhook's Service, in place of a URL
    #[arg(long, value_name = "NAMESPACE/NAME:PORT", value_parser = service, conflicts_with = "url")]
    service: Option<Address>,
    /// The PEM certificate of the CA that signed the webhook's certificate. Not for a managed one
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Add the webhooks that guard provisioned namespaces. With --url, the configuration decides too
    #[arg(long)]
    fence: bool,
    /// The form of the objects
    #[arg(short, long, value_enum, default_value = "yaml")]
    output: Manifests,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let (mut fence, path) = (args.fence, &args.config.path);
    // For a Service, as in the manifests, there need be no configuration.
    let settings =
        if path.exists() { config_file::load_rules(path)?.settings } else { Arc::default() };
    if args.url.is_some() {
        let config = config_file::load(path)?;
        fence |= config.provisioning.is_some();
        let webhook = config.webhook.with_context(|| {
            format!("{}: nothing would answer the API server; add `[webhook]`", path.display())
        })?;
        ensure!(
            args.ca_file.is_some() || webhook.tls.files.is_none(),
            "the API server would not trust the webhook's certificate; pass --ca-file"
        );
    }
    let ca = |file: &PathBuf| ca_bundle(file).with_context(|| file.display().to_string());
    let ca = args.ca_file.as_ref().map(ca).transpose()?;
    let address = args.url.as_ref().or(args.service.as_ref()).context("pass --url or --service")?;
    let objects =
        sandgate_webhook::configurations(address, ca.as_deref(), fence, &settings.controllers);
    args.output.print(&objects)
}

fn ca_bundle(path: &Path) -> anyhow::Result<String> {
    let pem = files::read_text(path)?;
    ensure!(
        !pem.contains("PRIVATE KEY"),
        "holds a private key, which would be published; name a file with certificates only"
    );
    tls::roots(&pem)?;
    Ok(pem)
}

fn base_url(text: &str) -> Result<Address, &'static str> {
    let https = text.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("https"));
    if !https || text.contains(['@', '?', '#']) {
        return Err("the API server calls only https:// URLs with no user, query or fragment");
    }
    if text.ends_with("/mutate") || text.ends_with("/validate") {
        return Err("give the base URL; sandgate adds /mutate and /validate");
    }
    Ok(Address::Url(text.to_owned()))
}

fn service(text: &str) -> Result<Address, &'static str> {
    let parts = text.split_once('/').and_then(|(namespace, rest)| {
        let (name, port) = rest.split_once(':')?;
        Some(Address::Service {
            namespace: namespace.into(),
            name: name.into(),
            port: port.parse().ok()?,
        })
    });
    parts.ok_or("write it like sandgate-system/sandgate:9443")
}
