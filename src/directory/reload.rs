//! Follows the tenants file, however it is replaced.
//!
//! Events on the parent directory report most changes at once. They miss a symlink's target, a
//! replaced directory and network file systems, so the file's metadata is polled as well.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use notify::{
    EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    event::{ModifyKind, RenameMode},
};
use sandgate_tenancy::{Directory, file::Parsed};
use sandgate_webhook::Verdict;
use tracing::{error, info, warn};

use super::TenantsFile;
use crate::{
    audit::{Audit, Record},
    metrics::METRICS,
    util::{
        files::{directory_of, read_text},
        supervisor,
        watched::Watched,
    },
};

const POLL: Duration = Duration::from_millis(250);

/// An editor removes or truncates a file before it writes the new one, and half a file can be valid.
/// So a change counts once the file has read the same for this long, unless it was renamed into place.
const SETTLE: Duration = Duration::from_millis(1200);

/// A file that changes for longer than this is taken at its next short rest.
const RESTLESS: Duration = Duration::from_secs(5);

/// What happened to the file last.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    RenamedOver,
    Other,
}

/// Loads the file, and then reloads it on a thread of its own for as long as the process runs.
pub fn keep_current(file: TenantsFile, audit: Audit) -> anyhow::Result<Arc<Watched<Directory>>> {
    let mut seen = version(&file.path);
    let directory = Watched::new(Directory::default());
    put_in_force(file.load()?, &directory);
    audit.record(state("start", &directory));
    let watched = directory.clone();
    let (report, changes) = mpsc::channel();
    let watcher = watch(&file.path, report.clone())
        .inspect_err(|error| warn!(%error, "cannot watch the tenants file; polling it instead"));
    supervisor::spawn_thread("tenants", move || {
        // Without a sender, the waits below would return at once.
        let _alive = (watcher, report);
        let mut failing = false;
        loop {
            let change = changes.recv_timeout(POLL).ok();
            if change.is_none() && !failing && version(&file.path) == seen {
                continue;
            }
            let (found, text) = settled(&file.path, change, &changes);
            // A read can fail for a passing reason, and a revocation must not be lost to that.
            let failed = text.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::NotFound);
            if !(failed && failing && found == seen) {
                let decision = apply(&file, text, &watched);
                let mut record = state("reload", &watched);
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
    })?;
    Ok(directory)
}

/// Waits until the file is whole. It goes by the text, so that writing the same again and again holds
/// up nothing.
fn settled(
    path: &Path,
    mut last: Option<Change>,
    changes: &mpsc::Receiver<Change>,
) -> (Version, io::Result<String>) {
    let began = Instant::now();
    let (mut earlier, mut since) = (None, began);
    loop {
        let (found, text) = (version(path), read_text(path));
        let read = Some(text.as_ref().cloned().map_err(io::Error::kind));
        if read != earlier {
            (earlier, since) = (read, Instant::now());
        }
        let later = changes.try_iter().last();
        let is_renamed = (last, later) == (Some(Change::RenamedOver), None) && text.is_ok();
        let needed = if began.elapsed() < RESTLESS { SETTLE } else { POLL };
        if is_renamed || since.elapsed() >= needed {
            return (found, text);
        }
        last = later.or_else(|| changes.recv_timeout(SETTLE / 12).ok());
    }
}

/// A denial means that the last good state stays.
fn apply(
    file: &TenantsFile,
    mut text: io::Result<String>,
    watched: &Watched<Directory>,
) -> Verdict {
    let is_gone = text.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if is_gone {
        text = Ok(String::new());
    }
    match file.parse(text) {
        Ok(parsed) => {
            put_in_force(parsed, watched);
            if is_gone {
                warn!(file = %file.path.display(), "the tenants file is gone; every key is revoked");
            }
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

fn state(operation: &'static str, watched: &Watched<Directory>) -> Record {
    let (directory, mut record) = (watched.get(), Record::system(operation));
    record.policy = Some(directory.digest);
    record.tenants = Some(directory.tenants().len());
    record
}

fn put_in_force(Parsed { directory, warnings }: Parsed, watched: &Watched<Directory>) {
    let tenants = directory.tenants().len();
    watched.set(directory);
    METRICS.tenants_file_valid.set(1);
    METRICS.tenants.set(tenants as i64);
    warnings.iter().for_each(|warning| warn!("{warning}"));
    info!(tenants, "loaded the tenants file");
}

/// Differs whenever the file behind a path is another one or has been written to.
type Version = Result<(u64, u64, u64, i64, i64), io::ErrorKind>;

fn version(path: &Path) -> Version {
    let file = fs::metadata(path).map_err(|error| error.kind())?;
    Ok((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

fn watch(path: &Path, report: mpsc::Sender<Change>) -> notify::Result<RecommendedWatcher> {
    // Opens are left out because a reload opens the file, and single writes because the audit log
    // often shares the directory.
    let kinds = EventKindMask::CREATE
        | EventKindMask::REMOVE
        | EventKindMask::MODIFY_NAME
        | EventKindMask::ACCESS_CLOSE;
    let name = path.file_name().map(ToOwned::to_owned);
    let on_event = move |event: notify::Result<notify::Event>| {
        let Ok(notify::Event { kind, paths, .. }) = event else { return };
        // An event for both ends of a rename has the new name last.
        if paths.last().is_some_and(|path| path.file_name() == name.as_deref()) {
            let renamed = matches!(
                kind,
                EventKind::Modify(ModifyKind::Name(RenameMode::To | RenameMode::Both))
            );
            let _ = report.send(if renamed { Change::RenamedOver } else { Change::Other });
        }
    };
    let config = notify::Config::default().with_event_kinds(kinds);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    watcher.watch(directory_of(path), RecursiveMode::NonRecursive)?;
    Ok(watcher)
}
