//! The subcommands.

pub mod account;
pub mod audit;
pub mod check;
pub mod key;
pub mod review;
pub mod scan;
pub mod serve;
pub mod webhook_config;
mod when;

use std::path::PathBuf;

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
