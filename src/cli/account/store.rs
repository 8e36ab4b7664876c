//! Logins on disk, for their owner's eyes only.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::provider::Tokens;
use crate::util::files::directory_of;

#[derive(Default, Serialize, Deserialize)]
pub struct Content {
    pub last: Option<String>,
    /// By the gateway's URL.
    pub logins: BTreeMap<String, Login>,
}

#[derive(Serialize, Deserialize)]
pub struct Login {
    pub issuer: String,
    pub client_id: String,
    pub ca: Option<String>,
    pub tokens: Tokens,
}

/// Locked for as long as it is open.
pub struct Store {
    pub content: Content,
    path: PathBuf,
    _lock: File,
}

impl Store {
    pub fn open() -> anyhow::Result<Self> {
        let named =
            env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
        let base = named.or_else(|| Some(env::home_dir()?.join(".config")));
        let directory =
            base.context("there is no home directory; set XDG_CONFIG_HOME")?.join("sandgate");
        let path = directory.join("credentials.json");
        let open = || -> anyhow::Result<Self> {
            DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let lock = File::open(&directory)?;
            lock.lock()?;
            let content = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Content::default(),
                // The parser's message could quote a token.
                read => serde_json::from_slice(&read?)
                    .ok()
                    .context("is damaged; delete it and log in again")?,
            };
            Ok(Self { content, path: path.clone(), _lock: lock })
        };
        open().with_context(|| path.display().to_string())
    }

    pub fn save(&self) -> anyhow::Result<()> {
        write_private(&self.path, &serde_json::to_vec_pretty(&self.content)?)
    }
}

/// Replaces the file in one step, with mode 0600.
pub fn write_private(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory_of(path))?;
        let mut file = NamedTempFile::new_in(directory_of(path))?;
        file.write_all(content)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| path.display().to_string())
}
