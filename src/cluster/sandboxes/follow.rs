//! Keeps the index current, and knows when it is not.
//!
//! A watch that has lost its API server looks just like a quiet one. So each is asked to end after a
//! few seconds, and the index counts as current only while they do so on time.

use std::{pin::pin, sync::atomic::Ordering, time::Duration};

use futures_util::TryStreamExt;
use kube::{
    Api,
    api::{WatchEvent, WatchParams},
    runtime::watcher::Event,
};
use sandgate_webhook::ID_LABEL;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Index, Metadata};

const WATCH: Duration = Duration::from_secs(4);
const GRACE: Duration = Duration::from_secs(2);
const LIST: Duration = Duration::from_secs(300);
const RETRY: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(5)];

pub(super) async fn follow(api: Api<Metadata>, mut index: Index) {
    let (mut version, mut pause) = (None, RETRY[0]);
    loop {
        let outcome = match &mut version {
            Some(version) => timeout(WATCH + GRACE, watch(&api, &mut index, version)).await,
            None => {
                timeout(LIST, async {
                    index.list(&api).await.map(|it| version = Some(it)).map(|()| true)
                })
                .await
            }
        };
        let current = matches!(outcome, Ok(Ok(true)));
        index.sandboxes.current.store(current, Ordering::Release);
        match outcome {
            Ok(Ok(_)) => {}
            // Our version is too old, or after a restore too new.
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 410 | 504) => version = None,
            Ok(Err(error)) => warn!(%error, "cannot watch BatchSandboxes; trying again"),
            Err(_) => warn!("the watch of BatchSandboxes is silent; trying again"),
        }
        if current {
            pause = RETRY[0];
        } else {
            sleep(pause).await;
            pause = RETRY[1].min(pause * 2);
        }
    }
}

/// Whether it lasted its time, and so has brought all that there was.
async fn watch(api: &Api<Metadata>, index: &mut Index, version: &mut String) -> kube::Result<bool> {
    let params = WatchParams::default().labels(ID_LABEL).timeout(WATCH.as_secs() as u32);
    let (began, from) = (Instant::now(), version.clone());
    let mut events = pin!(api.watch(&params, &from).await?);
    while let Some(event) = events.try_next().await? {
        let (change, object): (fn(_) -> _, _) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (Event::Apply, object),
            WatchEvent::Deleted(object) => (Event::Delete, object),
            WatchEvent::Bookmark(mark) => {
                *version = mark.metadata.resource_version;
                continue;
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        };
        *version = object.metadata.resource_version.clone().unwrap_or_default();
        index.apply(change(object));
    }
    Ok(began.elapsed() >= WATCH.mul_f32(0.9))
}
