//! The APIs behind the pipeline. Each serves requests that have been authorized and counted.

pub mod kubernetes;
pub mod lifecycle;
pub mod management;
pub mod policy;
mod pools;
pub mod proxy;
mod reach;
pub mod tokens;

use std::sync::Arc;

pub struct Apis {
    pub lifecycle: lifecycle::Lifecycle,
    pub proxy: proxy::Proxy,
    /// Absent with no cluster, or without derived keys.
    pub tokens: Option<Arc<tokens::Tokens>>,
    /// It serves the shared server's pools too. Absent with no cluster, or if it is turned off.
    pub kubernetes: Option<kubernetes::Kubernetes>,
    /// Absent unless tenants are cluster resources.
    pub management: Option<management::Management>,
}
