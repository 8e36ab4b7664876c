//! A value that requests read without a lock while a background task replaces it.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

pub struct Watched<T> {
    value: ArcSwap<T>,
    changes: watch::Sender<()>,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Arc<Self> {
        Arc::new(Self { value: ArcSwap::from_pointee(value), changes: watch::Sender::new(()) })
    }

    pub fn get(&self) -> Arc<T> {
        self.value.load_full()
    }

    pub fn set(&self, value: T) {
        self.value.store(Arc::new(value));
        self.changes.send_replace(());
    }

    /// Subscribe before calling [`Self::get`], or a change between the two is missed.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}
