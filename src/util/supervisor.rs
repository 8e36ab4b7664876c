//! Background work that must last as long as the process.
//!
//! If a watch or a reload just stopped, the replica would look healthy and go on accepting revoked
//! keys. So its end, by a panic or otherwise, ends the process, and the kubelet starts another.

use std::{io, thread};

use scopeguard::ScopeGuard;
use tokio::sync::SetOnce;

/// The first that ended.
static ENDED: SetOnce<&'static str> = SetOnce::const_new();

/// Dropping this ends the process. Work that may finish calls [`dismiss`] first.
pub fn guard(name: &'static str) -> Guard {
    scopeguard::guard(name, |name| drop(ENDED.set(name)))
}

pub type Guard = ScopeGuard<&'static str, fn(&'static str)>;

pub fn dismiss(guard: Guard) {
    ScopeGuard::into_inner(guard);
}

pub fn spawn(name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
    let guard = guard(name);
    tokio::spawn(async move {
        let _guard = guard;
        work.await;
    });
}

pub fn spawn_thread(
    name: &'static str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(move || {
        let _guard = guard(name);
        work();
    })
}

/// Completes with the name of the work that has ended.
pub async fn failure() -> &'static str {
    ENDED.wait().await
}
