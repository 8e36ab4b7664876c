//! Admission for OpenSandbox's resources: what may exist in a namespace, whoever writes it.
//!
//! Every decision is a pure function of a review and a [`Context`].

mod case;
mod census;
mod decide;
mod evidence;
mod go;
mod helper;
mod inspect;
mod label;
mod object;
mod placement;
mod pod;
mod registration;
mod review;
mod rules;
mod stamp;
#[cfg(test)]
mod testing;
mod violation;

pub use case::{Context, Mode, SandboxIds, Settings, SnapshotImages};
pub use census::Census;
pub use decide::{Decision, Stage, Verdict, decide, rehearse};
pub use inspect::{Inspection, inspect};
pub use object::{GROUP, ID_LABEL, Kind, VERSION};
pub use registration::{Address, CONFIGURATION_NAME, configurations};
pub use review::{Answer, MAX_REVIEW_BYTES, Malformed, Operation, Request, UserInfo, messages};
pub use rules::{
    GATEWAY_USER, SUBJECT_EXTRA, TENANT_EXTRA, claim_class, fence::openings, server_id,
    snapshot_keys, templates,
};
pub use sandgate_tenancy::policy::Rule;
pub use violation::Violation;
