//! Loads the tenants, from the tenants file and from cluster resources, and changes those resources.

pub mod admission_state;
mod file;
pub mod keys;
pub mod registry;
mod reload;
pub mod replicas;
pub mod resources;
mod upstream_secret;

pub use self::{file::TenantsFile, reload::keep_current, upstream_secret::UpstreamSecret};
