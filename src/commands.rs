//! The subcommands.

pub mod account;
pub mod audit;
pub mod check;
pub mod key;
pub mod review;
pub mod scan;
pub mod serve;
pub mod tenancy;
pub mod webhook_config;
mod when;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use serde_json::{Value, json};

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
