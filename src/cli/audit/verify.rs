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
use super::{Files, NO_RECORDS, is_kept_folder};
use crate::{
    audit::{
        chain::{Head, Key},
        read::{Line, Log},
    },
    cli::Output,
    util::{files::read_text, text::visible},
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
    /// Check each record by itself, as is done unasked for the files in a kept-… folder, which hold no whole chain
    #[arg(long, conflicts_with_all = ["head", "partial"])]
    kept: bool,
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
    let mut skipped = Skipped::default();
    let problem = check(args, &mut chains, &mut skipped).err().map(|error| format!("{error:#}"));

    let mut out = io::stdout().lock();
    match (args.output, &problem) {
        (Output::Json, _) => {
            let chains: Vec<_> = chains.iter().collect();
            let report = json!({ "ok": problem.is_none(), "problem": problem, "chains": chains, "torn": skipped.torn, "other_lines": skipped.others });
            writeln!(out, "{report:#}")?;
        }
        (Output::Text, Some(problem)) => writeln!(out, "FAILED: {}", visible(problem))?,
        (Output::Text, None) => {
            for chain in chains.iter() {
                writeln!(out, "ok: {}", visible(&chain.to_string()))?;
            }
            if args.kept {
                writeln!(out, "ok: no record was edited; whether any was removed cannot be told")?;
            }
            for position in skipped.torn {
                writeln!(out, "note: {position}: a torn line, which holds no record")?;
            }
            if skipped.others > 0 {
                writeln!(
                    out,
                    "note: {} lines are not audit records, and were not checked",
                    skipped.others
                )?;
            }
        }
    }
    Ok(if problem.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Lines that hold no record.
#[derive(Default)]
struct Skipped {
    /// The positions of the first torn ones.
    torn: Vec<String>,
    others: u64,
}

fn check(args: &Args, chains: &mut Chains, skipped: &mut Skipped) -> anyhow::Result<()> {
    let (logs, _progress) = args.files.open()?;
    let mut started = Vec::new();
    for mut log in logs {
        let others = skipped.others;
        next_record(&mut log, skipped)?;
        match log.parse()? {
            Line::Record(record) => started.push((record.seq, log)),
            _ => ensure!(skipped.others == others, "{}: {NO_RECORDS}", log.path.display()),
        }
    }
    ensure!(!started.is_empty(), "the input {NO_RECORDS}");
    // Whatever the files are called, each chain's pieces are then in order.
    started.sort_by_key(|(seq, _)| *seq);
    for (_, mut log) in started {
        let mut broken = None;
        let is_kept = args.kept || log.path.parent().is_some_and(is_kept_folder);
        while let Line::Record(record) = log.parse()? {
            let checked = if is_kept { chains.check_alone(&record) } else { chains.add(&record) };
            checked.with_context(|| broken.take().unwrap_or(log.position()))?;
            broken = next_record(&mut log, skipped)?;
        }
    }
    chains.finish()
}

/// Moves to the next record or the end. Returns the position of the first broken line on the way.
fn next_record(log: &mut Log, skipped: &mut Skipped) -> anyhow::Result<Option<String>> {
    let (mut broken, mut whole) = (None, false);
    while log.advance()? {
        match log.parse()? {
            Line::Record(_) => return Ok(broken),
            Line::Broken => {
                skipped.torn.extend((skipped.torn.len() < 100).then(|| log.position()));
                (broken, whole) = (broken.or(Some(log.position())), log.is_whole());
            }
            Line::Foreign => bail!(
                "{}: this line was inserted, edited or reformatted; it is not as sandgate writes one",
                log.position()
            ),
            _ => skipped.others += u64::from(!log.line.trim_ascii().is_empty()),
        }
    }
    // A torn line gets its newline only together with the next record.
    ensure!(!whole, "{}: the last record was damaged or edited", broken.unwrap_or_default());
    Ok(None)
}
