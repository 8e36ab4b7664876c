//! Writes the shared server's own tenants file, with derived keys in place of callers' keys.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::PostParams};
use sandgate_tenancy::{Directory, TenantNamespace};
use secrecy::ExposeSecret;
use tempfile::NamedTempFile;
use tokio::{task::block_in_place, time::sleep};
use tracing::{error, info, warn};

use super::leader::Leader;
use crate::{
    directory::UpstreamSecret,
    k8s::Namespaces,
    util::{files::directory_of, watched::Watched},
};

const HEADER: &str = "# Written by sandgate for the OpenSandbox server. Edits are overwritten.\n";

/// How soon a failed write is tried again, and a deleted or edited file is put back.
const REPAIR: Duration = Duration::from_secs(2);

/// The key of the Secret, and so the name of the file where the server mounts it.
const SECRET_KEY: &str = "tenants.toml";

pub enum Target {
    File(PathBuf),
    /// Only the leader writes it.
    Secret {
        api: Box<Api<Secret>>,
        name: String,
        leader: Leader,
    },
}

impl Target {
    async fn write(&self, text: &str) -> anyhow::Result<()> {
        match self {
            Self::File(path) => Ok(block_in_place(|| write(path, text))?),
            Self::Secret { leader, .. } if !leader.is_leader() => Ok(()),
            Self::Secret { api, name, .. } => {
                let mut secret = api.get(name).await?;
                let stored =
                    secret.data.get_or_insert_default().entry(SECRET_KEY.into()).or_default();
                if stored.0 != text.as_bytes() {
                    ours(name, &String::from_utf8_lossy(&stored.0))?;
                    stored.0 = text.into();
                    api.replace(name, &PostParams::default(), &secret).await?;
                    info!(secret = name, "published the server's tenants file");
                }
                Ok(())
            }
        }
    }
}

/// Keeps the file in step with the directory and, if they are watched, the cluster's namespaces.
pub fn start(
    target: Target,
    secret: UpstreamSecret,
    directory: Arc<Watched<Directory>>,
    namespaces: Option<Arc<Watched<Namespaces>>>,
) -> io::Result<()> {
    let mut directory_changes = directory.subscribe();
    let mut namespace_changes = namespaces.as_ref().map(|watched| watched.subscribe());
    let wanted = move || {
        let existing = namespaces.as_ref().map(|watched| watched.get());
        let existing = match &existing {
            // Before the first list, every namespace would seem to be missing.
            Some(names) => Some((**names).as_ref()?),
            None => None,
        };
        let exists = |tenant: &TenantNamespace| {
            existing.is_none_or(|names| names.contains_key(tenant.namespace.as_str()))
        };
        Some(plan(&*Some(directory.get()).filter(|directory| !directory.partial)?, &secret, exists))
    };
    let mut planned = wanted();
    if let Target::File(path) = &target {
        // Better to fail the start than to find out at the first revocation.
        NamedTempFile::new_in(directory_of(path))?;
        planned.iter().try_for_each(|plan| write(path, &plan.text))?;
    }
    crate::util::supervisor::spawn("publishing the server's tenants", async move {
        loop {
            let namespaces_changed = async {
                match &mut namespace_changes {
                    Some(changes) => changes.changed().await,
                    None => std::future::pending().await,
                }
            };
            let changed = tokio::select! {
                _ = directory_changes.changed() => true,
                _ = namespaces_changed => true,
                () = sleep(REPAIR) => false,
            };
            if changed {
                let previous = std::mem::replace(&mut planned, block_in_place(&wanted));
                planned.iter().for_each(|plan| plan.report_held_back(previous.as_ref()));
            }
            let Some(plan) = &planned else { continue };
            if let Err(error) = target.write(&plan.text).await {
                error!(%error, "cannot write the server's tenants file");
            }
        }
    });
    Ok(())
}

struct Plan {
    text: String,
    /// The server exits at start if a listed namespace is missing, so these have to wait.
    held_back: Vec<Arc<TenantNamespace>>,
}

fn plan(
    directory: &Directory,
    secret: &UpstreamSecret,
    exists: impl Fn(&TenantNamespace) -> bool,
) -> Plan {
    let mut plan = Plan { text: HEADER.to_owned(), held_back: Vec::new() };
    for tenant in directory.tenants().iter().filter(|tenant| tenant.own_server.is_none()) {
        if !exists(tenant) {
            plan.held_back.push(tenant.clone());
            continue;
        }
        // Validated names and a hexadecimal key need no escaping.
        plan.text += &format!(
            "\n[[tenants]]\nname = \"{}\"\nnamespace = \"{}\"\napi_keys = [\"{}\"]\n",
            tenant.name,
            tenant.namespace,
            secret.key_for(tenant).expose_secret(),
        );
    }
    plan
}

impl Plan {
    fn report_held_back(&self, previous: Option<&Self>) {
        let known = previous.iter().flat_map(|plan| &plan.held_back);
        let known: std::collections::HashSet<_> = known.map(|tenant| &tenant.namespace).collect();
        for tenant in self.held_back.iter().filter(|tenant| !known.contains(&tenant.namespace)) {
            let TenantNamespace { name, namespace, .. } = &**tenant;
            warn!("tenant {name} gets no service until its namespace {namespace} is created");
        }
    }
}

/// What the file holds now.
pub fn current(path: &Path) -> io::Result<String> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read?,
    };
    ours(path.display(), &text)?;
    Ok(text)
}

/// Keys that sandgate did not write may be the only copy.
fn ours(place: impl std::fmt::Display, text: &str) -> io::Result<()> {
    if text.contains("api_keys") && !text.contains(HEADER) {
        let message = format!("{place} holds keys that sandgate did not write; move it away");
        return Err(io::Error::other(message));
    }
    Ok(())
}

/// Replaces the file in one step, so that the server never reads half of it.
fn write(path: &Path, text: &str) -> io::Result<()> {
    if current(path)? == text {
        return Ok(());
    }
    let mut file = NamedTempFile::new_in(directory_of(path))?;
    // A server that runs as another user reads the file through a group, in a set-group-id
    // directory. Anywhere else it is for the owner alone.
    let shared_with_group = fs::metadata(directory_of(path))?.permissions().mode() & 0o2000 != 0;
    let mode = if shared_with_group { 0o640 } else { 0o600 };
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    info!(file = %path.display(), "published the server's tenants file");
    Ok(())
}
