//! The subcommands.

pub mod check;
pub mod serve;
pub mod webhook_config;

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "sandgate.toml")]
    path: PathBuf,
}
