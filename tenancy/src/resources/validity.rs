//! Whether a Tenant or Project would be in force, as far as that depends on what is written in it.

use serde::Deserialize;
use serde_json::Value;

use super::{
    NotReady, Object, ProjectSpec, Space, TenantSpec,
    resolve::invalid,
    settings::{overridden, quota},
    spec::UpstreamSpec,
};
use crate::{Directory, Origin};

/// `object` is as the API server stores it.
pub fn check_validity(object: &Value, directory: &Directory) -> Result<(), NotReady> {
    let unreadable = |error| invalid(format!("a value cannot be read: {error}"));
    if object["kind"] == "Project" {
        let project = Object::<ProjectSpec>::deserialize(object).map_err(unreadable)?;
        return settings(&project.spec.space, directory);
    }
    let Object { metadata, spec, .. } =
        Object::<TenantSpec>::deserialize(object).map_err(unreadable)?;
    settings(&spec.space, directory)?;
    let Some(upstream) = &spec.upstream else { return Ok(()) };
    let origin = upstream_origin(upstream)?;
    let (own, others): (Vec<_>, Vec<_>) =
        directory.tenants().iter().partition(|tenant| tenant.name.as_str() == metadata.name);
    let mut servers = others.iter().filter_map(|tenant| Some(&tenant.own_server.as_ref()?.origin));
    if directory.shared_server.as_ref() == Some(&origin) || servers.any(|server| *server == origin)
    {
        Err(server_taken())
    } else if !directory.has_server_key.contains(&metadata.name) {
        Err(missing_server_key())
    } else if own.iter().any(|tenant| tenant.project.is_some()) {
        Err(one_namespace_only())
    } else {
        Ok(())
    }
}

pub fn upstream_origin(upstream: &UpstreamSpec) -> Result<Origin, NotReady> {
    upstream.url.parse().map_err(|_| invalid("upstream.url must be http[s]://host[:port]"))
}

pub fn server_taken() -> NotReady {
    NotReady::new("ServerTaken", "upstream.url is the shared server, or another tenant's")
}

pub fn missing_server_key() -> NotReady {
    invalid("the key for upstream is missing from `[tenants] server_keys`")
}

pub fn one_namespace_only() -> NotReady {
    invalid("a tenant's own server has only one namespace, so it can have no projects")
}

fn settings(space: &Space, directory: &Directory) -> Result<(), NotReady> {
    overridden(&directory.default_policy, &space.policy)?;
    overridden(&directory.default_limits, &space.limits)?;
    quota(space).map(drop)
}
