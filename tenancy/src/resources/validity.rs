//! Whether a Tenant or Project would be in force, as far as that depends on what is written in it.

use serde::Deserialize;
use serde_json::Value;

use super::{
    Object, ProjectSpec, Space, TenantSpec, Trouble,
    resolve::invalid,
    settings::{overridden, quota},
};
use crate::Directory;

/// `object` is as the API server stores it.
pub fn check_validity(object: &Value, directory: &Directory) -> Result<(), Trouble> {
    let unreadable = |error| invalid(format!("a value cannot be read: {error}"));
    if object["kind"] == "Project" {
        let project = Object::<ProjectSpec>::deserialize(object).map_err(unreadable)?;
        return settings(&project.spec.space, directory);
    }
    let Object { metadata, spec, .. } =
        Object::<TenantSpec>::deserialize(object).map_err(unreadable)?;
    settings(&spec.space, directory)?;
    let Some(upstream) = &spec.upstream else { return Ok(()) };
    let origin = upstream.origin();
    let origin = origin.ok_or_else(|| invalid("upstream.url must be http[s]://host[:port]"))?;
    let (own, others): (Vec<_>, Vec<_>) =
        directory.tenants().iter().partition(|it| it.name.as_str() == metadata.name);
    let mut servers = others.iter().filter_map(|it| Some(&it.own_server.as_ref()?.origin));
    if directory.shared_server.as_ref() == Some(&origin) || servers.any(|it| *it == origin) {
        Err(invalid("upstream.url is the shared server, or another tenant's"))
    } else if !directory.has_server_key.contains(&metadata.name) {
        Err(invalid("the key for upstream is missing from `[tenants] server_keys`; add it first"))
    } else if own.iter().any(|it| it.project.is_some()) {
        Err(invalid("a tenant's own server has only one namespace; delete its projects first"))
    } else {
        Ok(())
    }
}

fn settings(space: &Space, directory: &Directory) -> Result<(), Trouble> {
    overridden(&directory.default_policy, &space.policy)?;
    overridden(&directory.default_limits, &space.limits)?;
    quota(space).map(drop)
}
