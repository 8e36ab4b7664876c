//! Who the tenants are, which namespace each owns, and which keys are theirs.
//!
//! This crate does no I/O. It turns the text of a tenants file into an immutable [`Directory`].

pub mod access;
mod digest;
mod directory;
pub mod file;
mod invitation;
mod key;
mod limits;
mod maker;
mod names;
mod origin;
pub mod policy;
mod problem;
pub mod resources;
mod settings;
mod token;

pub use digest::PolicyDigest;
pub use directory::{Credential, Directory, NamespaceAccess, OwnServer, Project, TenantNamespace};
pub use invitation::{Invitation, Precedence, acceptance_annotation};
pub use key::KeyDigest;
pub use limits::Limits;
pub use maker::{MAKER_LABEL, Maker, REVOCATIONS_ANNOTATION, SCOPE_LABEL};
pub use names::{InvalidName, Namespace, TenantName};
pub use origin::{InvalidOrigin, Origin};
pub use policy::Policy;
pub use problem::{Problem, Problems, Source};
pub use settings::Settings;
pub use token::is_token;

/// The label that names a sandbox's tenant.
pub const TENANT_LABEL: &str = "opensandbox.io/tenant";
