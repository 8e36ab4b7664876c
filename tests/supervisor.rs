//! In a process of its own, since the first end of any supervised work counts for all.

use std::time::Duration;

use tokio::time::timeout;

#[expect(dead_code, reason = "threads have the same guard")]
#[path = "../src/util/supervisor.rs"]
mod supervisor;

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_and_a_dismissal_is_none() {
    supervisor::spawn("lasting", std::future::pending());
    supervisor::dismiss(supervisor::guard("finished"));
    assert!(timeout(Duration::from_secs(60), supervisor::failure()).await.is_err());
    supervisor::spawn("broken", async { panic!("as the test intends") });
    assert_eq!(timeout(Duration::from_secs(60), supervisor::failure()).await, Ok("broken"));
}
