//! Reads logs back, as files, gzip or whatever `kubectl logs` makes of them.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use flate2::bufread::MultiGzDecoder;
use indicatif::ProgressBar;
use jiff::Timestamp;
use sandgate_webhook::Verdict;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Source,
    chain::{FORMAT_VERSION, Head},
};

/// Every record starts with this.
const MARK: &str = r#"{"version":"#;

/// No record comes near this. The rest of a longer line is skipped unread.
const MAX_LINE_BYTES: u64 = 1 << 20;

const GZIP_MAGIC: u8 = 0x1f;

/// Text that borrows from its line unless it has escapes.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A record as it was written. A field that it lacks reads as empty.
#[derive(Debug, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
#[rustfmt::skip]
pub struct Stored<'a> {
    #[serde(skip)] pub json: &'a str,
    version: u32,
    pub replica: Str<'a>,
    pub seq: u64,
    pub time: Timestamp,
    pub source: Source,
    pub decision: Verdict,
    pub rules: Vec<Str<'a>>,
    #[serde(default)] pub tenant: Str<'a>,
    #[serde(default)] pub subject: Str<'a>,
    #[serde(default)] pub auth: Str<'a>,
    #[serde(default)] pub peer: Str<'a>,
    #[serde(default)] pub operation: Str<'a>,
    #[serde(default)] pub kind: Str<'a>,
    #[serde(default)] pub namespace: Str<'a>,
    #[serde(default)] pub name: Str<'a>,
    #[serde(default)] pub target_namespace: Str<'a>,
    #[serde(default)] pub request_id: Str<'a>,
    #[serde(default)] pub code: Str<'a>,
    #[serde(default)] pub stage: Str<'a>,
    #[serde(default)] pub policy: Str<'a>,
    #[serde(default)] pub dry_run: bool,
    #[serde(default)] pub write: bool,
    pub status: Option<u16>,
    pub count: Option<u64>,
    #[serde(default)] pub key_id: Str<'a>,
    pub prev: Str<'a>,
    pub hash: Str<'a>,
}

impl Stored<'_> {
    pub fn head(&self) -> Head {
        Head { replica: self.replica.to_string(), seq: self.seq, hash: self.hash.to_string() }
    }

    pub fn rule_list(&self) -> String {
        self.rules.iter().map(|rule| &**rule).collect::<Vec<_>>().join(",")
    }
}

#[expect(clippy::large_enum_variant, reason = "nearly every line is a record")]
pub enum Line<'a> {
    Record(Stored<'a>),
    /// Starts like a record and is none: torn, or damaged.
    Broken,
    /// Whole JSON, which other tools might take for a record.
    Foreign,
    /// Of a format that a later sandgate wrote.
    Newer,
    /// Such as the diagnostics that `kubectl logs` mixes in.
    Other,
}

impl<'a> Line<'a> {
    /// A record may follow a prefix, as with `kubectl logs --prefix --timestamps`.
    pub fn parse(line: &'a [u8]) -> Self {
        let start = line.iter().position(|byte| *byte == b'{').unwrap_or(line.len());
        let json = line[start..].trim_ascii_end();
        let marked = json.starts_with(MARK.as_bytes());
        if let (true, Ok(json)) = (marked, str::from_utf8(json))
            && let Ok(record @ Stored { version: FORMAT_VERSION, .. }) = serde_json::from_str(json)
        {
            return Self::Record(Stored { json, ..record });
        }
        match serde_json::Deserializer::from_slice(json).into_iter::<Value>().next() {
            Some(Ok(value))
                if marked && value["version"].as_u64() > Some(FORMAT_VERSION.into()) =>
            {
                Self::Newer
            }
            Some(Ok(value)) if start == 0 || value.get("decision").is_some() => Self::Foreign,
            _ if marked => Self::Broken,
            _ => Self::Other,
        }
    }
}

/// One log, read a line at a time.
pub struct Log {
    pub path: PathBuf,
    input: Box<dyn BufRead>,
    /// The current line, and its number.
    pub line: Vec<u8>,
    pub number: u64,
}

impl Log {
    /// `-` is standard input.
    pub fn open(path: &Path, progress: &ProgressBar) -> anyhow::Result<Self> {
        let open = || -> io::Result<_> {
            if path == Path::new("-") {
                Self::of(path, io::stdin(), progress)
            } else {
                Self::of(path, File::open(path)?, progress)
            }
        };
        open().with_context(|| path.display().to_string())
    }

    pub fn of(path: &Path, input: impl Read + 'static, progress: &ProgressBar) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(1 << 16, progress.wrap_read(input));
        let input: Box<dyn BufRead> = match input.fill_buf()?.first() {
            Some(&GZIP_MAGIC) => Box::new(BufReader::new(MultiGzDecoder::new(input))),
            _ => Box::new(input),
        };
        Ok(Self { path: path.to_owned(), input, line: Vec::new(), number: 0 })
    }

    /// Moves to the next line. False at the end.
    pub fn advance(&mut self) -> anyhow::Result<bool> {
        self.line.clear();
        self.number += 1;
        self.read_on()?;
        Ok(!self.line.is_empty())
    }

    /// Reads more of the current line, which a live log may not have finished.
    pub fn read_on(&mut self) -> anyhow::Result<()> {
        let mut read = || -> io::Result<()> {
            let room = MAX_LINE_BYTES.saturating_sub(self.line.len() as u64);
            self.input.by_ref().take(room).read_until(b'\n', &mut self.line)?;
            if self.line.len() as u64 == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
                self.input.skip_until(b'\n')?;
                self.line.push(b'\n');
            }
            Ok(())
        };
        read().with_context(|| self.position())
    }

    pub fn is_whole(&self) -> bool {
        self.line.ends_with(b"\n")
    }

    pub fn parse(&self) -> anyhow::Result<Line<'_>> {
        match Line::parse(&self.line) {
            Line::Newer => {
                bail!("{}: a later sandgate wrote this; use that version", self.position())
            }
            line => Ok(line),
        }
    }

    pub fn position(&self) -> String {
        format!("{}:{}", self.path.display(), self.number)
    }
}
