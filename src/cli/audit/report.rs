//! `sandgate audit report`: one HTML page about denials and warnings.

mod page;
mod tally;

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, ensure};

use self::tally::Tally;
use super::{Files, filter::Filter, merge};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Where to write the page [default: standard output]
    #[arg(long, value_name = "FILE.html")]
    out: Option<PathBuf>,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // `--out audit.jsonl*` would otherwise put the page over the first log.
    let is_page = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "html" || extension == "htm")
    };
    ensure!(args.out.as_ref().is_none_or(is_page), "`--out` must name a file that ends in .html");

    let (logs, progress) = args.files.open()?;
    let mut tally = Tally::default();
    let broken = merge::merge(
        logs,
        |record| args.filter.matches(record),
        |record| {
            tally.add(record);
            Ok(())
        },
    )?;
    progress.finish_and_clear();
    merge::mention(broken);
    let page = page::render(&tally).into_string();
    match &args.out {
        Some(path) => fs::write(path, page).with_context(|| path.display().to_string())?,
        None => io::stdout().write_all(page.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
