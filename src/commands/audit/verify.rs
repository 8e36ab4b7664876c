//! `sandgate audit verify`: follows each replica's chain through the files.

mod chains;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::json;

use self::chains::Chains;
use super::{Files, NO_RECORDS};
use crate::{
    audit::{
        chain::{Head, Key},
        read::{Line, Log},
    },
    commands::Output,
    config::read_text,
    text::visible,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// The key of `[audit] key_file`. Repeat it for earlier keys
    #[arg(long, value_name = "FILE")]
    key_file: Vec<PathBuf>,
    /// A value of /audit/head that was saved earlier. The log must hold that record
    #[arg(long, value_name = "REPLICA:NUMBER:HASH")]
    head: Vec<Head>,
    /// Accept a log whose beginning is missing, as from `kubectl logs --tail`
    #[arg(long)]
    partial: bool,
    /// The form of the report
    #[arg(short, long, value_enum, default_value = "text")]
    output: Output,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let key = |path: &PathBuf| {
        let key = read_text(path).map_err(anyhow::Error::from);
        let key = key.and_then(|text| text.parse::<Key>().map_err(|error| anyhow!(error)));
        key.with_context(|| path.display().to_string())
    };
    let keys = args.key_file.iter().map(key).collect::<Result<_, _>>()?;
    let mut chains = Chains::new(keys, args.head.clone(), args.partial);
    let mut torn = Vec::new();
    let problem = check(args, &mut chains, &mut torn).err().map(|error| format!("{error:#}"));

    let mut out = io::stdout().lock();
    match (args.output, &problem) {
        (Output::Json, _) => {
            let chains: Vec<_> = chains.iter().collect();
            let report = json!({ "ok": problem.is_none(), "problem": problem, "chains": chains, "torn": torn });
            writeln!(out, "{report:#}")?;
        }
        (Output::Text, Some(problem)) => writeln!(out, "FAILED: {}", visible(problem))?,
        (Output::Text, None) => {
            for place in torn {
                writeln!(out, "note: {place}: a torn line, which holds no record")?;
            }
            for chain in chains.iter() {
                writeln!(out, "ok: {}", visible(&chain.to_string()))?;
            }
        }
    }
    Ok(if problem.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(args: &Args, chains: &mut Chains, torn: &mut Vec<String>) -> anyhow::Result<()> {
    let (logs, _progress) = args.files.open()?;
    let mut started = Vec::new();
    for mut log in logs {
        match next_record(&mut log, torn)? {
            Some(seq) => started.push((seq, log)),
            None => ensure!(log.number == 1, "{}: {NO_RECORDS}", log.path.display()),
        }
    }
    ensure!(!started.is_empty(), "the input {NO_RECORDS}");
    // Whatever the files are called, each chain's pieces are then in order.
    started.sort_by_key(|(seq, _)| *seq);
    for (_, mut log) in started {
        let mut broken = None;
        loop {
            match log.parse()? {
                Line::Record(record) => {
                    chains.add(&record).with_context(|| broken.clone().unwrap_or(log.place()))?;
                    torn.extend(broken.take());
                }
                Line::Broken if log.is_whole() => broken = broken.or(Some(log.place())),
                Line::Broken => torn.extend([broken.take().unwrap_or(log.place())]),
                _ => {}
            }
            if !log.advance()? {
                break;
            }
        }
        // A torn line gets its newline only together with the next record.
        if let Some(place) = broken {
            bail!("{place}: the last record was damaged or edited");
        }
    }
    chains.finish()
}

/// Skips to the first record, and returns its number.
fn next_record(log: &mut Log, torn: &mut Vec<String>) -> anyhow::Result<Option<u64>> {
    while log.advance()? {
        match log.parse()? {
            Line::Record(record) => return Ok(Some(record.seq)),
            Line::Broken => torn.push(log.place()),
            _ => {}
        }
    }
    Ok(None)
}
