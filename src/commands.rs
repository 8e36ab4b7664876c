//! The subcommands.

pub mod audit;
pub mod check;
pub mod review;
pub mod scan;
pub mod serve;
pub mod webhook_config;

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct ConfigArg {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", default_value = "sandgate.toml")]
    path: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}
