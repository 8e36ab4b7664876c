//! `sandgate key new`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use jiff::Timestamp;
use sandgate_tenancy::{KeyDigest, TenantName, access::Role};
use serde_json::json;

use super::{Output, when};
use crate::text::random_hex;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new key, once, and its entry for the tenants file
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
        /// The form of the answer
        #[arg(short, long, value_enum, default_value = "text")]
        output: Output,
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

pub fn run(Command::New { name, role, expires, output }: &Command) -> anyhow::Result<ExitCode> {
    let (key, sha256) = new_key()?;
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
