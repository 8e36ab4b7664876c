//! Keeps the keys of sandbox tokens current.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use secrecy::{ExposeSecret, SecretString};
use tokio::{task::block_in_place, time::sleep};
use tracing::{error, info};

use crate::{
    controller::state_secret::State,
    gateway::TokenKeys,
    util::{files::read_text, supervisor, text, watched::Watched},
};

const POLL: Duration = Duration::from_millis(500);

/// The first of these that there is has the keys.
pub struct Source {
    pub file: Option<PathBuf>,
    pub state: Option<Arc<Watched<State>>>,
    pub upstream_secret: Option<SecretString>,
}

impl Source {
    /// A change that does not load leaves the last good keys in use.
    pub fn follow(self) -> anyhow::Result<Arc<TokenKeys>> {
        let mut seen = self.read()?;
        let keys = Arc::new(TokenKeys::new(&seen)?);
        let current = keys.clone();
        supervisor::spawn("reloading token keys", async move {
            let mut failures = 0;
            loop {
                sleep(POLL).await;
                let reloaded = block_in_place(|| self.read()).and_then(|secrets| {
                    if !secrets
                        .iter()
                        .map(ExposeSecret::expose_secret)
                        .eq(seen.iter().map(ExposeSecret::expose_secret))
                    {
                        current.replace(&secrets)?;
                        info!(keys = secrets.len(), "the token keys have changed");
                        seen = secrets;
                    }
                    Ok(())
                });
                failures = if reloaded.is_ok() { 0 } else { failures + 1_u64 };
                if let (Err(error), 4) = (reloaded, failures) {
                    error!("keeping the last good token keys: {error:#}");
                }
            }
        });
        Ok(keys)
    }

    fn read(&self) -> anyhow::Result<Vec<SecretString>> {
        Ok(match (&self.file, &self.state) {
            (Some(file), _) => lines(&read_text(file).context("`[gateway] token_key_file`")?),
            (None, Some(state)) => state.get().token_keys.clone(),
            (None, None) => Vec::from_iter(self.upstream_secret.clone()),
        })
    }
}

pub fn lines(file: &str) -> Vec<SecretString> {
    let lines = file.lines().map(text::secret);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}
