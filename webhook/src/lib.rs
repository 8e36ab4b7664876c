//! Admission for OpenSandbox's resources: what may exist in a namespace, whoever writes it.
//!
//! Every decision is a pure function of a review and a snapshot of the tenant directory.

mod decide;
mod label;
mod object;
mod registration;
mod review;
mod rules;
mod stamp;
#[cfg(test)]
mod testing;

pub use decide::{Decision, Mode, Settings, Stage, Verdict, decide};
pub use registration::configurations;
pub use review::{MAX_REVIEW_BYTES, Malformed, Operation, Request};
pub use rules::{Rule, Violation};
