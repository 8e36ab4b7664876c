//! sandgate makes a shared OpenSandbox cluster safe for tenants who do not trust each other.
//!
//! Each module imports only from those below it in this list. `hack/check-layers` enforces that.

pub mod cli;

#[cfg(any(test, fuzzing))]
pub mod fuzz;

mod app;

mod gateway;

mod admission;

mod controller;

mod directory;

mod k8s;

mod audit;

mod net;

mod metrics;

mod config;

mod util;
