//! What the leader does: provisions tenants, publishes the server's tenants file, keeps the
//! certificates and the webhook's registration current, and scans.

pub mod authority;
pub mod leader;
pub mod path_token;
pub mod publish;
mod registration;
pub mod scan;
pub mod state_secret;
pub mod tenants;
