//! What is wrong with a configuration file, and where.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;

/// One finding. Its message says what is wrong and what to do, and never quotes a key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    pub file: String,
    /// Absent when the problem concerns the whole file.
    pub line: Option<usize>,
    pub message: String,
}

impl Problem {
    pub fn in_file(file: &Path, message: impl fmt::Display) -> Self {
        Self { file: file.display().to_string(), line: None, message: message.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}:{line}: {}", self.file, self.message),
            None => write!(f, "{}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for Problem {}

/// Every reason why a file cannot be used, one to a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems(pub Vec<Problem>);

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

/// A file's text, able to turn a byte offset into a line number.
pub struct Source<'a> {
    path: PathBuf,
    text: &'a str,
    newlines: Vec<usize>,
}

impl<'a> Source<'a> {
    pub fn new(path: impl Into<PathBuf>, text: &'a str) -> Self {
        let newlines = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { path: path.into(), text, newlines }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn line(&self, offset: usize) -> usize {
        self.newlines.partition_point(|&newline| newline < offset) + 1
    }

    pub fn problem(&self, offset: usize, message: impl fmt::Display) -> Problem {
        Problem { line: Some(self.line(offset)), ..Problem::in_file(&self.path, message) }
    }

    /// Takes the parser's bare message. Its `Display` form quotes the line, which may hold a key.
    pub fn toml_problem(&self, error: &toml::de::Error) -> Problem {
        match error.span() {
            Some(span) => self.problem(span.start, error.message()),
            None => Problem::in_file(&self.path, error.message()),
        }
    }
}
