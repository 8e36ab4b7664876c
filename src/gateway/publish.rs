//! Writes the shared server's own tenants file, with derived keys in place of callers' keys.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use sandgate_tenancy::{Directory, Tenant};
use secrecy::ExposeSecret;
use tempfile::NamedTempFile;
use tokio::{task::block_in_place, time::sleep};
use tracing::{error, info, warn};

use super::UpstreamSecret;
use crate::{
    cluster::Namespaces,
    config::{Publish, directory_of},
    live::Live,
};

const HEADER: &str = "# Written by sandgate for the OpenSandbox server. Edits are overwritten.\n";

/// How soon a failed write is tried again, and a deleted or edited file is put back.
const REPAIR: Duration = Duration::from_secs(2);

/// Keeps the file in step with the directory and, if they are watched, the cluster's namespaces.
pub fn start(
    target: Publish,
    directory: Arc<Live<Directory>>,
    namespaces: Option<Arc<Live<Namespaces>>>,
) -> io::Result<()> {
    // Better to fail the start than to find out at the first revocation.
    NamedTempFile::new_in(directory_of(&target.file))?;
    let mut directory_changes = directory.subscribe();
    let mut namespace_changes = namespaces.as_ref().map(|live| live.subscribe());
    let wanted = move || {
        let existing = namespaces.as_ref().map(|live| live.get());
        let existing = match &existing {
            // Before the first list, every namespace would seem to be missing.
            Some(names) => Some((**names).as_ref()?),
            None => None,
        };
        let exists = |tenant: &Tenant| {
            existing.is_none_or(|names| names.contains(tenant.namespace.as_str()))
        };
        Some(plan(&directory.get(), &target.secret, exists))
    };
    let mut planned = wanted();
    if let Some(plan) = &planned {
        write(&target.file, &plan.text)?;
    }
    tokio::spawn(async move {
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
            if let Err(error) = block_in_place(|| write(&target.file, &plan.text)) {
                error!(%error, "cannot write the server's tenants file");
            }
        }
    });
    Ok(())
}

struct Plan {
    text: String,
    /// The server exits at start if a listed namespace is missing, so these have to wait.
    held_back: Vec<Arc<Tenant>>,
}

fn plan(directory: &Directory, secret: &UpstreamSecret, exists: impl Fn(&Tenant) -> bool) -> Plan {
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
            let Tenant { name, namespace, .. } = &**tenant;
            warn!("tenant {name} gets no service until its namespace {namespace} is created");
        }
    }
}

/// What the file holds now. It is an error if that includes keys which sandgate did not write:
/// they may be the only copy.
pub fn current(path: &Path) -> io::Result<String> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read?,
    };
    if text.contains("api_keys") && !text.contains(HEADER) {
        let path = path.display();
        let message = format!("{path} holds keys that sandgate did not write; move it away");
        return Err(io::Error::other(message));
    }
    Ok(text)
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
