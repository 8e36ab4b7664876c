//! Follows the tenants file, however it is replaced.
//!
//! Events on the parent directory report most changes at once. They miss a symlink's target, a
//! replaced directory and network file systems, so the file's metadata is polled as well.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use sandgate_tenancy::{Directory, file::Parsed};
use sandgate_webhook::Verdict;
use tracing::{error, info, warn};

use super::TenantsFile;
use crate::{
    audit::{Audit, Record},
    config::{directory_of, read_text},
    live::Live,
    metrics::METRICS,
};

const POLL: Duration = Duration::from_millis(250);

/// An editor truncates or removes a file before it writes the new one. Waiting for a quiet moment
/// keeps that from revoking every key.
const SETTLE: Duration = Duration::from_millis(100);

/// Loads the file, and then reloads it on a thread of its own for as long as the process runs.
pub fn keep_current(file: TenantsFile, audit: Audit) -> anyhow::Result<Arc<Live<Directory>>> {
    let mut seen = version(&file.path);
    let directory = Live::new(announce(file.load()?));
    audit.record(state("start", &directory));
    let live = directory.clone();
    let (wake, woken) = mpsc::sync_channel(1);
    let watcher = watch(&file.path, wake.clone())
        .inspect_err(|error| warn!(%error, "cannot watch the tenants file; polling it instead"));
    thread::Builder::new().name("tenants".into()).spawn(move || {
        // Without a sender, the wait below would return at once.
        let _alive = (watcher, wake);
        let mut failing = false;
        loop {
            let event = woken.recv_timeout(POLL).is_ok();
            let found = version(&file.path);
            if !event && !failing && found == seen {
                continue;
            }
            thread::sleep(SETTLE);
            let _ = woken.try_recv();
            let text = read_text(&file.path);
            if version(&file.path) == found {
                // A read can fail for a passing reason, and a revocation must not be lost to that.
                let failed = text.as_ref().is_err_and(|it| it.kind() != io::ErrorKind::NotFound);
                if !(failed && failing && found == seen) {
                    let decision = apply(&file, text, &live);
                    let mut record = state("reload", &live);
                    record.decision = decision;
                    let (valid, result) = match decision {
                        Verdict::Allow => (1, "ok"),
                        _ => (0, "error"),
                    };
                    METRICS.tenants_file_valid.set(valid);
                    METRICS.reloads.get_or_create(&[("result", result)]).inc();
                    audit.record(record);
                }
                (seen, failing) = (found, failed);
            }
        }
    })?;
    Ok(directory)
}

/// A denial means that the last good state stays.
fn apply(file: &TenantsFile, mut text: io::Result<String>, live: &Live<Directory>) -> Verdict {
    if text.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        warn!(file = %file.path.display(), "the tenants file is gone; every key is revoked");
        text = Ok(String::new());
    }
    match file.parse(text) {
        Ok(parsed) => {
            live.set(announce(parsed));
            Verdict::Allow
        }
        Err(problems) => {
            for problem in problems.0 {
                error!("keeping the last good tenants: {problem}");
            }
            Verdict::Deny
        }
    }
}

fn state(operation: &'static str, live: &Live<Directory>) -> Record {
    let (directory, mut record) = (live.get(), Record::system(operation));
    record.policy = Some(directory.digest);
    record.tenants = Some(directory.tenants().len());
    record
}

fn announce(parsed: Parsed) -> Directory {
    for warning in parsed.warnings {
        warn!("{warning}");
    }
    METRICS.tenants_file_valid.set(1);
    METRICS.tenants.set(parsed.directory.tenants().len() as i64);
    info!(tenants = parsed.directory.tenants().len(), "loaded the tenants file");
    parsed.directory
}

/// Differs whenever the file behind `path` is another one or has been written to.
fn version(path: &Path) -> Result<(u64, u64, u64, i64, i64), io::ErrorKind> {
    let file = fs::metadata(path).map_err(|error| error.kind())?;
    Ok((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

fn watch(path: &Path, wake: mpsc::SyncSender<()>) -> notify::Result<RecommendedWatcher> {
    // Opens are left out because a reload opens the file, and single writes because the audit log
    // often shares the directory.
    let kinds = EventKindMask::CREATE
        | EventKindMask::REMOVE
        | EventKindMask::MODIFY_NAME
        | EventKindMask::ACCESS_CLOSE;
    let name = path.file_name().map(ToOwned::to_owned);
    let on_event = move |event: notify::Result<notify::Event>| {
        let mut paths = event.iter().flat_map(|event| &event.paths);
        if paths.any(|path| path.file_name() == name.as_deref()) {
            let _ = wake.try_send(());
        }
    };
    let config = notify::Config::default().with_event_kinds(kinds);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    watcher.watch(directory_of(path), RecursiveMode::NonRecursive)?;
    Ok(watcher)
}
