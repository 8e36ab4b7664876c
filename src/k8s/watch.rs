//! Follows a collection, and knows when it does not.
//!
//! A watch that has lost its API server looks just like a quiet one. So each is asked to end after a
//! few seconds, and what it has brought counts as current only while they do so on time.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use kube::{api::WatchEvent, runtime::watcher::Event};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::{Collection, collection::Object, explain};
use crate::{metrics::METRICS, util::supervisor};

const WATCH: Duration = Duration::from_secs(4);
const GRACE: Duration = Duration::from_secs(2);

/// An unanswered watch is asked for again this often, up to so many times. The earlier requests stay
/// open, as the API server may only be slow.
const ASK_AGAIN: Duration = Duration::from_secs(1);
const ASKS: u32 = 8;

/// For a page of a list. It doubles after each list that fails by it.
const PAGE: Duration = Duration::from_secs(8);

const RETRY: Duration = Duration::from_millis(400);
const RETRY_LATER: Duration = Duration::from_secs(5);

/// An API server that has just started refuses for a while. More than this is no passing matter.
const REFUSALS_AT_A_START: u32 = 25;

const COMPLAINTS: Duration = Duration::from_secs(30);

pub trait Versioned: Clone + DeserializeOwned + Send + 'static {
    fn version(&self) -> &str;
}

impl<Spec, Status> Versioned for Object<Spec, Status>
where
    Self: Clone + DeserializeOwned + Send + 'static,
{
    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Versioned for Value {
    fn version(&self) -> &str {
        self["metadata"]["resourceVersion"].as_str().unwrap_or_default()
    }
}

#[derive(Clone, Default)]
pub struct Freshness {
    listed: Arc<AtomicBool>,
    current: Arc<AtomicBool>,
}

impl Freshness {
    pub fn is_listed(&self) -> bool {
        self.listed.load(Ordering::Acquire)
    }

    /// Whether the API server was heard from within the last few seconds, with nothing missed.
    pub fn is_current(&self) -> bool {
        self.current.load(Ordering::Acquire)
    }
}

/// Since the last watch that lasted its time.
struct Failures {
    /// Whether the API server has been away, as opposed to one connection having closed.
    may_be_restored: bool,
    refusals: u32,
    complained: Option<Instant>,
}

impl Failures {
    fn new() -> Self {
        Self { may_be_restored: false, refusals: 0, complained: None }
    }
}

pub struct Watch {
    /// For the log and the metrics.
    pub kind: String,
    pub collection: Collection,
    /// Whether a cluster may lack this kind.
    pub optional: bool,
    pub freshness: Freshness,
}

impl Watch {
    pub fn new(kind: &str, collection: Collection) -> Self {
        Self { kind: kind.into(), collection, optional: false, freshness: Freshness::default() }
    }

    /// For as long as the process runs, gives `apply` each event with the version that it leads to.
    pub fn start<T: Versioned>(self, apply: impl FnMut(Event<T>, &str) + Send + 'static) {
        METRICS.note_heard(&self.kind);
        supervisor::spawn("watching the cluster", self.keep_current(apply));
    }

    /// Returns the version to watch from, unless the cluster lacks an optional kind.
    pub async fn list<T: Versioned>(
        &self,
        time_limit: Duration,
        apply: &mut impl FnMut(Event<T>, &str),
    ) -> kube::Result<Option<String>> {
        apply(Event::Init, "");
        let pages = self.collection.clone().page_timeout(time_limit);
        let version = match pages.each(|object| apply(Event::InitApply(object), "")).await {
            Err(kube::Error::Api(status)) if status.code == 404 && self.optional => None,
            listed => Some(listed?),
        };
        apply(Event::InitDone, version.as_deref().unwrap_or_default());
        self.freshness.listed.store(true, Ordering::Release);
        Ok(version)
    }

    async fn keep_current<T: Versioned>(self, mut apply: impl FnMut(Event<T>, &str)) {
        let (mut version, mut time_limit, mut failures) = (None, PAGE, None::<Failures>);
        loop {
            let (began, lists) = (Instant::now(), version.is_none());
            let outcome = match &mut version {
                Some(version) => self.watch(version, &mut apply).await,
                None => {
                    let listed = self.list(time_limit, &mut apply).await;
                    let was_slow = listed.is_err() && began.elapsed() >= time_limit;
                    time_limit = if was_slow { (time_limit * 2).min(PAGE * 8) } else { PAGE };
                    listed.map(|listed| version = listed).map_err(Into::into)
                }
            };
            match outcome {
                Ok(()) if lists && version.is_none() => {
                    METRICS.note_heard(&self.kind);
                    sleep(RETRY_LATER).await;
                }
                Ok(()) if lists => {
                    failures.iter_mut().for_each(|failures| failures.may_be_restored = false);
                    self.note_current();
                }
                // The cluster may have been restored meanwhile. A watch from a version that it has
                // yet to reach would bring nothing, and end on time.
                Ok(()) if failures.take().is_some_and(|failures| failures.may_be_restored) => {
                    version = None
                }
                Ok(()) => self.note_current(),
                Err(error) => {
                    self.freshness.current.store(false, Ordering::Release);
                    let status = match error.downcast_ref() {
                        Some(kube::Error::Api(status)) => Some(status.code),
                        _ => None,
                    };
                    let is_outage = failures.is_some() || began.elapsed() > WATCH;
                    let failures = failures.get_or_insert_with(Failures::new);
                    failures.may_be_restored |= is_outage;
                    failures.refusals += u32::from(status.is_some());
                    // Our version is too old.
                    if status == Some(410) && version.take().is_some() && failures.refusals == 1 {
                        continue;
                    }
                    if failures.complained.is_none_or(|last| last.elapsed() > COMPLAINTS) {
                        failures.complained = Some(Instant::now());
                        warn!("cannot watch {}: {}; trying again", self.kind, explain(&error));
                    }
                    let is_lasting = status.is_some() && failures.refusals > REFUSALS_AT_A_START;
                    sleep(if is_lasting { RETRY_LATER } else { RETRY }).await;
                }
            }
        }
    }

    fn note_current(&self) {
        self.freshness.current.store(true, Ordering::Release);
        METRICS.note_heard(&self.kind);
    }

    /// Succeeds if it lasted its time, and so has brought all that there was.
    async fn watch<T: Versioned>(
        &self,
        version: &mut String,
        apply: &mut impl FnMut(Event<T>, &str),
    ) -> anyhow::Result<()> {
        let (from, mut asked) = (version.clone(), FuturesUnordered::new());
        let began = Instant::now();
        let events = loop {
            anyhow::ensure!(asked.len() < ASKS as usize, "the API server is silent");
            asked.push(self.collection.watch::<T>(&from, WATCH.as_secs() as u32));
            match timeout(ASK_AGAIN, asked.next()).await {
                Ok(Some(events)) => break events?,
                _ if began.elapsed() < GRACE => {}
                _ => self.freshness.current.store(false, Ordering::Release),
            }
        };
        drop(asked);
        let read = async {
            let mut events = pin!(events);
            while let Some(event) = events.try_next().await? {
                let (object, event): (_, fn(T) -> Event<T>) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                        (object, Event::Apply)
                    }
                    WatchEvent::Deleted(object) => (object, Event::Delete),
                    WatchEvent::Bookmark(mark) => {
                        *version = mark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
                };
                object.version().clone_into(version);
                apply(event(object), version);
            }
            Ok(())
        };
        timeout(WATCH + GRACE, read).await.ok().context("the API server is silent")??;
        anyhow::ensure!(began.elapsed() >= WATCH.mul_f32(0.9), "the API server ended it early");
        Ok(())
    }
}
