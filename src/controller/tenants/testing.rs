//! Fixtures for the tenant controller's unit tests.

use sandgate_tenancy::resources::DesiredNamespace;

/// A Tenant with default settings, whose uid is `uid-` and its name.
pub fn desired(name: &str) -> DesiredNamespace {
    DesiredNamespace {
        uid: format!("uid-{name}"),
        object_name: name.into(),
        tenant: name.parse().unwrap(),
        tenant_uid: format!("uid-{name}"),
        project: None,
        space: Default::default(),
        policy: Default::default(),
        limits: Default::default(),
        quota: Default::default(),
        inherit: Default::default(),
        connected: false,
        held: None,
    }
}
