//! `sandgate key new` and `sandgate key delete`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use sandgate_tenancy::{
    KeyDigest, Namespace, TenantName,
    access::Role,
    resources::{KeySpec, TenantSpec},
};
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    Output,
    tenancy::{Access, Change, confirm},
    when,
};
use crate::text::random_hex;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key, once. Add it to a Tenant resource, or print its entry for the tenants file
    New {
        /// What the audit log calls it
        #[arg(long, value_parser = name)]
        name: TenantName,
        /// view, edit or admin
        #[arg(long, default_value = "edit")]
        role: Role,
        /// 2027-06-30T00:00:00Z, 2027-06-30 (in UTC), or a time from now such as 90d
        #[arg(long, value_name = "TIME", value_parser = when::future)]
        expires: Option<Timestamp>,
        /// Add it to this Tenant resource, in place of printing an entry
        #[arg(long)]
        tenant: Option<Namespace>,
        /// Bind it to this project of the tenant
        #[arg(long, requires = "tenant")]
        project: Option<String>,
        #[command(flatten)]
        access: Access,
        /// The form of the answer
        #[arg(short, long, value_enum, default_value = "text")]
        output: Output,
    },
    /// Remove a key from a Tenant resource
    Delete {
        #[arg(long, value_parser = name)]
        name: TenantName,
        #[arg(long)]
        tenant: Namespace,
        #[command(flatten)]
        access: Access,
    },
}

fn name(text: &str) -> Result<TenantName, &'static str> {
    text.parse().map_err(|_| "use up to 63 letters, digits, `-`, `_` and `.`")
}

/// The prefix lets secret scanners recognise it.
pub fn new_key() -> anyhow::Result<(String, String)> {
    let key = format!("sandgate_{}", random_hex()?);
    let digest = KeyDigest::of(key.as_bytes()).to_hex();
    Ok((key, digest))
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    let (name, role, expires, tenant, project, access, output) = match command {
        Command::New { name, role, expires, tenant, project, access, output } => {
            (name, role, expires, tenant, project, access, output)
        }
        Command::Delete { name, tenant, access } => {
            return Runtime::new()?.block_on(delete(access, tenant.as_str(), name));
        }
    };
    let (key, sha256) = new_key()?;
    if let Some(tenant) = tenant {
        let expires = expires.map(|time| time.to_string());
        let spec = KeySpec {
            name: name.clone(),
            sha256,
            role: *role,
            expires,
            project: project.clone(),
            created_by: None,
        };
        Runtime::new()?.block_on(add(access, tenant.as_str(), spec))?;
        match output {
            Output::Json => {
                writeln!(io::stdout(), "{:#}", json!({ "key": key, "name": name, "role": role }))?
            }
            Output::Text => writeln!(io::stdout(), "{key}")?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let expiry = expires.map(|time| format!("expires = {time}\n")).unwrap_or_default();
    let entry = format!(
        "[[tenants.keys]]\nname = \"{name}\"\nsha256 = \"{sha256}\"\nrole = \"{role}\"\n{expiry}"
    );
    match output {
        Output::Json => {
            let answer = json!({ "key": key, "name": name, "sha256": sha256, "role": role, "expires": expires, "entry": entry });
            writeln!(io::stdout(), "{answer:#}")?;
        }
        // The key goes to standard error, so that `>> tenants.toml` stores only the entry.
        Output::Text => {
            writeln!(
                io::stderr(),
                "The key, which is not shown again:\n\n  {key}\n\nAdd this under its tenant:"
            )?;
            write!(io::stdout(), "\n{entry}")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn add(access: &Access, name: &str, mut key: KeySpec) -> anyhow::Result<()> {
    let registry = access.registry().await?;
    key.created_by = Some(registry.user().await?);
    if let Some(project) = &key.project {
        registry.require_project(name, project).await?;
    }
    let tenant = registry
        .get::<TenantSpec>("Tenant", name)
        .await?
        .with_context(|| format!("there is no Tenant {name}"))?;
    ensure!(
        tenant.spec.keys.iter().all(|it| it.name != key.name),
        "the tenant has a key of this name; choose another"
    );
    registry.set_keys(&tenant, &[&tenant.spec.keys[..], &[key]].concat()).await?;
    // The key is stored by now, and this is the only chance to show it.
    if let Err(error) = registry.wait("Tenant", name, access.patience()).await {
        eprintln!("warning: {error:#}");
    }
    Ok(())
}

async fn delete(access: &Access, tenant: &str, key: &TenantName) -> anyhow::Result<ExitCode> {
    let registry = access.registry().await?;
    let found = registry.get::<TenantSpec>("Tenant", tenant).await?;
    let found = found.with_context(|| format!("there is no Tenant {tenant}"))?;
    let (gone, kept): (Vec<_>, _) = found.spec.keys.iter().cloned().partition(|it| it.name == *key);
    let names: Vec<_> = kept.iter().map(|it| it.name.as_str()).collect();
    if gone.is_empty() {
        writeln!(io::stdout(), "there is no such key; the tenant has: {}", names.join(", "))?;
        confirm(&registry, "Tenant", Change::None).await;
    } else {
        let version = registry.set_keys(&found, &kept).await?;
        writeln!(io::stdout(), "key {key} is deleted")?;
        confirm(&registry, "Tenant", Change::Made(version)).await;
    }
    Ok(ExitCode::SUCCESS)
}
