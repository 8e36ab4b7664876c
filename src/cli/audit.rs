//! `sandgate audit`: reads audit logs.

mod filter;
mod follow;
mod merge;
mod query;
mod report;
mod verify;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::audit::{KEPT_PREFIX, read::Log};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check that no record was edited, removed or reordered
    Verify(verify::Args),
    /// Print the records that match
    Query(query::Args),
    /// Write an HTML page about denials and warnings
    Report(report::Args),
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Verify(args) => verify::run(args),
        Command::Query(args) => query::run(args),
        Command::Report(args) => report::run(args),
    }
}

#[derive(clap::Args)]
struct Files {
    /// Logs of any replicas, in any order, plain or gzip, or folders of them. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
}

impl Files {
    /// The bar shows only if standard error is a terminal, and only for files.
    fn open(&self) -> anyhow::Result<(Vec<Log>, ProgressBar)> {
        let mut paths = Vec::new();
        for path in &self.paths {
            add_files(path, &mut paths).with_context(|| path.display().to_string())?;
        }
        let sizes =
            paths.iter().map(|path| fs::metadata(path).ok().filter(|metadata| metadata.is_file()));
        let total: Option<u64> = sizes.map(|file| Some(file?.len())).sum();
        let progress = total.map_or_else(ProgressBar::hidden, ProgressBar::new);
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
        let progress = progress.with_style(style).with_finish(ProgressFinish::AndClear);
        let logs = paths.iter().map(|path| Log::open(path, &progress));
        Ok((logs.collect::<Result<_, _>>()?, progress))
    }
}

/// Of the folders inside a folder, only those with kept records are read.
fn add_files(path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if !path.is_dir() {
        files.push(path.into());
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_file() || is_kept_folder(&path) {
            add_files(&path, files)?;
        }
    }
    Ok(())
}

fn is_kept_folder(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(KEPT_PREFIX))
}

const NO_RECORDS: &str = "has no audit record; a log is JSON lines in UTF-8, plain or gzip";
