//! `sandgate audit query`: prints the records that match.

use std::{
    borrow::Cow,
    io::{self, Write},
    path::Path,
    process::ExitCode,
    thread,
    time::Duration,
};

use indicatif::ProgressBar;

use super::{Files, filter::Filter, follow::Followed, merge};
use crate::{audit::read::Stored, util::text};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Keep printing records as they are written
    #[arg(short, long)]
    follow: bool,
    /// JSON is one whole record to a line
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let streams = args.files.paths.iter().any(|path| !path.is_file() || path == Path::new("-"));
    let has_folder = args.files.paths.iter().any(|path| path.is_dir());
    anyhow::ensure!(!(args.follow && has_folder), "--follow takes files, not folders");
    if args.follow && !streams {
        return follow(args);
    }
    let (logs, progress) = args.files.open()?;
    let mut printer = Printer::new(args.output, progress)?;
    let mut matched = false;
    let visit = |record: &Stored| {
        matched = true;
        printer.print(record)?;
        if args.follow || printer.buffer.len() > 1 << 16 {
            printer.flush()?;
        }
        Ok(())
    };
    let broken = merge::merge(logs, |record| args.filter.matches(record), visit);
    printer.flush()?;
    printer.progress.finish_and_clear();
    merge::mention(broken?);
    if !matched {
        eprintln!("no record matches; names and operations must match exactly, in letter case too");
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints what is there already file by file, and then records as they come.
fn follow(args: &Args) -> anyhow::Result<ExitCode> {
    let files = args.files.paths.iter().map(|path| Followed::open(path));
    let mut files = files.collect::<Result<Vec<_>, _>>()?;
    let mut printer = Printer::new(args.output, ProgressBar::hidden())?;
    printer.flush()?;
    let mut visit = |record: &Stored| {
        if args.filter.matches(record) {
            printer.print(record)?;
            printer.flush()?;
        }
        Ok(())
    };
    loop {
        files.iter_mut().try_for_each(|file| file.catch_up(&mut visit))?;
        thread::sleep(Duration::from_millis(100));
    }
}

type Column = (&'static str, for<'a> fn(&'a Stored) -> Cow<'a, str>);

fn number(value: Option<impl ToString>) -> Cow<'static, str> {
    value.map(|value| value.to_string()).unwrap_or_default().into()
}

const COLUMNS: [Column; 21] = [
    ("time", |record| format!("{:.3}", record.time).into()),
    ("decision", |record| record.decision.as_str().into()),
    ("tenant", |record| (*record.tenant).into()),
    ("operation", |record| (*record.operation).into()),
    ("name", |record| (*record.name).into()),
    ("status", |record| number(record.status)),
    ("count", |record| number(record.count)),
    ("peer", |record| (*record.peer).into()),
    ("rules", |record| record.rule_list().into()),
    ("subject", |record| (*record.subject).into()),
    ("auth", |record| (*record.auth).into()),
    ("kind", |record| (*record.kind).into()),
    ("namespace", |record| (*record.namespace).into()),
    ("target_namespace", |record| (*record.target_namespace).into()),
    ("request_id", |record| (*record.request_id).into()),
    ("code", |record| (*record.code).into()),
    ("stage", |record| (*record.stage).into()),
    ("dry_run", |record| if record.dry_run { "true" } else { "" }.into()),
    ("policy", |record| (*record.policy).into()),
    ("replica", |record| (*record.replica).into()),
    ("seq", |record| record.seq.to_string().into()),
];

/// The table shows the first columns. Rows are printed as they come, so the widths are fixed, and a
/// longer value pushes the rest of its row along.
const WIDTHS: [usize; 10] = [24, 8, 12, 16, 36, 6, 5, 15, 17, 0];

struct Printer {
    format: Format,
    buffer: Vec<u8>,
    progress: ProgressBar,
}

impl Printer {
    fn new(format: Format, progress: ProgressBar) -> anyhow::Result<Self> {
        let mut printer = Self { format, buffer: Vec::new(), progress };
        match format {
            Format::Table => {
                printer.row(COLUMNS.iter().map(|(name, _)| name.to_uppercase().into()))?
            }
            Format::Csv => printer.row(COLUMNS.iter().map(|(name, _)| (*name).into()))?,
            Format::Json => {}
        }
        Ok(printer)
    }

    fn print(&mut self, record: &Stored) -> anyhow::Result<()> {
        if let Format::Json = self.format {
            let start = self.buffer.len();
            self.buffer.extend(record.json.as_bytes());
            text::ascii_json(&mut self.buffer, start);
            self.buffer.push(b'\n');
            return Ok(());
        }
        self.row(COLUMNS.iter().map(|(_, value)| value(record)))
    }

    fn row<'a>(&mut self, values: impl Iterator<Item = Cow<'a, str>>) -> anyhow::Result<()> {
        if let Format::Csv = self.format {
            let mut csv =
                csv::WriterBuilder::new().buffer_capacity(512).from_writer(&mut self.buffer);
            values.into_iter().try_for_each(|value| csv.write_field(&*text::cell(&value)))?;
            csv.write_record(None::<&str>)?;
            return Ok(csv.flush()?);
        }
        for (width, value) in WIDTHS.into_iter().zip(values) {
            let value = if value.is_empty() { "-".into() } else { text::visible(&value) };
            write!(self.buffer, "{value:width$}{}", if width == 0 { "\n" } else { "  " })?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.progress.suspend(|| io::stdout().write_all(&self.buffer))?;
        self.buffer.clear();
        Ok(())
    }
}
