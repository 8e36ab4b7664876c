//! `sandgate key new` and `sandgate key delete`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use jiff::Timestamp;
use sandgate_tenancy::{
    Namespace, TenantName,
    access::{Role, Scope},
};
use serde_json::json;
use tokio::runtime::Runtime;

use super::{
    Output,
    tenancy::{Access, Change, check_scope, confirm},
    when,
};
use crate::directory::keys::{self, KeyError, NewKey};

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
        /// own, for only the sandboxes that the key makes, or tenant [default: tenant]
        #[arg(long)]
        scope: Option<Scope>,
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
        /// The output format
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

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    let (name, role, scope, expires, tenant, project, access, output) = match command {
        Command::New { name, role, scope, expires, tenant, project, access, output } => {
            (name, role, scope, expires, tenant, project, access, output)
        }
        Command::Delete { name, tenant, access } => {
            return Runtime::new()?.block_on(delete(access, tenant.as_str(), name));
        }
    };
    check_scope(*scope, *role);
    if let Some(tenant) = tenant {
        let new = NewKey {
            name: name.clone(),
            role: *role,
            scope: *scope,
            expires: *expires,
            project: project.clone(),
        };
        let key = Runtime::new()?.block_on(add(access, tenant.as_str(), new))?;
        match output {
            Output::Json => writeln!(
                io::stdout(),
                "{:#}",
                json!({ "key": key, "name": name, "role": role, "scope": scope.unwrap_or_default() })
            )?,
            Output::Text => writeln!(io::stdout(), "{key}")?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let (key, sha256) = keys::generate()?;
    let expiry = expires.map(|time| format!("expires = {time}\n")).unwrap_or_default();
    let scoped = scope.map(|scope| format!("scope = \"{}\"\n", scope.as_str())).unwrap_or_default();
    let entry = format!(
        "[[tenants.keys]]\nname = \"{name}\"\nsha256 = \"{sha256}\"\nrole = \"{role}\"\n{scoped}{expiry}"
    );
    match output {
        Output::Json => {
            let response = json!({ "key": key, "name": name, "sha256": sha256, "role": role, "scope": scope.unwrap_or_default(), "expires": expires, "entry": entry });
            writeln!(io::stdout(), "{response:#}")?;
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

async fn add(access: &Access, tenant: &str, new: NewKey) -> anyhow::Result<String> {
    let registry = access.registry().await?;
    let maker = registry.user().await?;
    if let Some(project) = &new.project {
        registry.require_project(tenant, project).await?;
    }
    let (key, _) = registry.add_key(tenant, new, &maker, usize::MAX).await.map_err(unwrapped)?;
    // The key is stored by now, and this is the only chance to show it.
    if let Err(error) = registry.wait("Tenant", tenant, access.time_limit()).await {
        eprintln!("warning: {error:#}");
    }
    Ok(key)
}

async fn delete(access: &Access, tenant: &str, key: &TenantName) -> anyhow::Result<ExitCode> {
    let registry = access.registry().await?;
    let (message, change) = match registry.remove_key(tenant, key.as_str()).await {
        Ok(version) => (format!("key {key} is deleted"), Change::Made(version)),
        Err(missing @ KeyError::NoSuchKey(_)) => (missing.to_string(), Change::None),
        Err(error) => return Err(unwrapped(error)),
    };
    writeln!(io::stdout(), "{message}")?;
    confirm(&registry, "Tenant", change).await;
    Ok(ExitCode::SUCCESS)
}

/// Keeps an error of the API server's recognisable, so that only its message is printed.
fn unwrapped(error: KeyError) -> anyhow::Error {
    match error {
        KeyError::Failed(cause) => cause,
        other => other.into(),
    }
}
