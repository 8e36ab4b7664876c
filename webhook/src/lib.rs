//! Admission for OpenSandbox's resources: what may exist in a namespace, whoever writes it.
//!
//! Every decision is a pure function of a review and a [`Context`].

mod census;
mod decide;
mod fingerprint;
mod go;
mod helper;
mod input;
mod inspect;
mod kind;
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

pub use census::Census;
pub use decide::{Decision, Stage, Verdict, decide, dry_run};
pub use input::{Context, Mode, SandboxIds, Settings, SnapshotImages};
pub use inspect::{Inspection, inspect};
pub use kind::{GROUP, Kind, VERSION};
pub use object::ID_LABEL;
pub use registration::{Address, CONFIGURATION_NAME, configurations};
pub use review::{
    MAX_REVIEW_BYTES, Malformed, Operation, Request, ReviewResponse, UserInfo, messages,
};
pub use rules::{
    GATEWAY_USER, SUBJECT_EXTRA, TENANT_EXTRA, claim_class, fence::openings, may_be_snapshot,
    server_id, snapshot_keys, templates,
};
pub use sandgate_tenancy::policy::Rule;
pub use stamp::add_tenant_label;
pub use violation::Violation;
