//! Keeps the keys of sandbox tokens current.

use std::{path::PathBuf, sync::Arc, time::Duration};

use secrecy::{ExposeSecret, SecretString};
use tokio::{task::block_in_place, time::sleep};
use tracing::{error, info};

use crate::{
    controller::state_secret::State,
    gateway::TokenKeys,
    util::{files::read_text, supervisor, text, watched::Watched},
};

const POLL: Duration = Duration::from_millis(500);

pub const RULE: &str = "there must be 1 to 8 token keys, each of at least 32 characters";

/// The first of these that there is has the keys.
pub struct Source {
    pub file: Option<PathBuf>,
    pub state: Option<Arc<Watched<State>>>,
    pub upstream_secret: Option<SecretString>,
}

impl Source {
    /// A change counts once it has been read twice, so that a file being saved ends no token.
    pub fn follow(self) -> Arc<TokenKeys> {
        let mut in_use = self.read();
        let keys = Arc::new(TokenKeys::new(&in_use));
        check(keys.count(), in_use.len());
        let current = keys.clone();
        supervisor::spawn("reloading token keys", async move {
            let mut earlier = in_use.clone();
            loop {
                sleep(POLL).await;
                let secrets = block_in_place(|| self.read());
                if are_same(&secrets, &earlier) && !are_same(&secrets, &in_use) {
                    let keys = current.replace(&secrets);
                    info!(keys, "the token keys have changed");
                    check(keys, secrets.len());
                    in_use = secrets.clone();
                }
                earlier = secrets;
            }
        });
        keys
    }

    fn read(&self) -> Vec<SecretString> {
        match (&self.file, &self.state) {
            (Some(file), _) => lines(&read_text(file).unwrap_or_default()),
            (None, Some(state)) => state.get().token_keys.clone(),
            (None, None) => Vec::from_iter(self.upstream_secret.clone()),
        }
    }
}

fn are_same(one: &[SecretString], other: &[SecretString]) -> bool {
    one.iter().map(ExposeSecret::expose_secret).eq(other.iter().map(ExposeSecret::expose_secret))
}

fn check(usable: usize, found: usize) {
    if usable == 0 || usable < found {
        error!("{usable} of {found} token keys are in use: {RULE}");
    }
}

pub fn lines(file: &str) -> Vec<SecretString> {
    let lines = file.lines().map(text::secret);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect()
}
