//! What a path under `/k8s` asks for. Anything that is not listed here is refused.

use http::Method;
use sandgate_tenancy::{TenantNamespace, access::Role, is_token};
use sandgate_webhook::{GROUP, Kind};

use crate::gateway::{authz::caller::Caller, error::ApiError, route::Effect};

const PREFIX: &str = "/k8s";

/// A group, a resource, and the role that may write it.
const RESOURCES: [(&str, &str, Option<Role>); 7] = [
    (GROUP, Kind::BatchSandbox.plural(), Some(Role::Edit)),
    (GROUP, Kind::SandboxSnapshot.plural(), Some(Role::Edit)),
    (GROUP, Kind::Pool.plural(), Some(Role::Admin)),
    ("", "pods", None),
    ("", "events", None),
    ("events.k8s.io", "events", None),
    ("", "resourcequotas", None),
];

#[derive(Debug)]
pub struct KubernetesTarget<'a> {
    pub endpoint: Endpoint<'a>,
    /// From a path that starts `/k8s/@namespace`, as the contexts of `sandgate kubeconfig` do.
    context: Option<&'a str>,
    /// Absent for all namespaces.
    namespace: Option<&'a str>,
    pub role: Role,
    pub effect: Effect,
    pub audit_name: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    /// The same for everyone: versions, groups and schemas.
    Discovery(&'a str),
    Namespaces,
    Objects {
        group: &'static str,
        version: &'a str,
        resource: &'static str,
        name: Option<&'a str>,
        log: bool,
    },
}

pub fn is_ours(path: &str) -> bool {
    path.strip_prefix(PREFIX).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Clients fall back on these names, so they stand for the caller's namespace, unless it really has
/// one of them.
pub fn is_alias(namespace: &str, caller: &Caller) -> bool {
    matches!(namespace, "default" | "opensandbox") && !caller.has(namespace)
}

pub fn resolve<'a>(method: &Method, path: &'a str) -> Result<KubernetesTarget<'a>, ApiError> {
    let path = path.strip_prefix(PREFIX).unwrap_or(path);
    let (context, path) = match path.strip_prefix("/@") {
        Some(rest) => {
            let (context, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (Some(context), path)
        }
        None => (None, path),
    };
    // The Python client ends discovery paths with a slash.
    let segments: Vec<_> = path.strip_suffix('/').unwrap_or(path).split('/').skip(1).collect();
    let is_plain = |segment: &str| segment.len() <= 320 && is_token(segment.as_bytes(), b"-_.:");
    if segments.iter().any(|segment| matches!(*segment, "." | "..") || !is_plain(segment)) {
        return Err(ApiError::Malformed(
            "The path has an escape, an odd character or a dot segment.",
        ));
    }
    let (endpoint, namespace, writer) = match segments[..] {
        ["version" | "api" | "apis"]
        | ["api", "v1"]
        | ["apis", _]
        | ["apis", _, _]
        | ["openapi", "v2" | "v3", ..] => (Endpoint::Discovery(path), None, None),
        ["api", "v1", "namespaces"] => (Endpoint::Namespaces, None, None),
        ["api", "v1", "namespaces", name] => (Endpoint::Namespaces, Some(name), None),
        ["api", version @ "v1", ref rest @ ..] => objects("", version, rest)?,
        ["apis", group, version, ref rest @ ..] => objects(group, version, rest)?,
        _ => return Err(ApiError::NotServed),
    };
    let (audit_name, role, effect) = match (method.as_str(), writer) {
        ("GET", _) if matches!(endpoint, Endpoint::Discovery(_)) => {
            ("k8s.discover", Role::View, Effect::Read)
        }
        ("GET", _) => ("k8s.read", Role::View, Effect::Read),
        ("POST", Some(role)) => ("k8s.create", role, Effect::Write),
        ("PUT", Some(role)) => ("k8s.update", role, Effect::Write),
        ("PATCH", Some(role)) => ("k8s.patch", role, Effect::Write),
        ("DELETE", Some(role)) => ("k8s.delete", role, Effect::CleanUp),
        _ => return Err(ApiError::NotServed),
    };
    Ok(KubernetesTarget { endpoint, context, namespace, role, effect, audit_name })
}

fn objects<'a>(
    group: &str,
    version: &'a str,
    rest: &[&'a str],
) -> Result<(Endpoint<'a>, Option<&'a str>, Option<Role>), ApiError> {
    let (namespace, resource, name, log) = match *rest {
        [resource] => (None, resource, None, false),
        ["namespaces", namespace, resource] => (Some(namespace), resource, None, false),
        ["namespaces", namespace, resource, name] => (Some(namespace), resource, Some(name), false),
        ["namespaces", namespace, "pods", name, "log"] => {
            (Some(namespace), "pods", Some(name), true)
        }
        _ => return Err(ApiError::NotServed),
    };
    let known = RESOURCES.into_iter().find(|known| (known.0, known.1) == (group, resource));
    let (group, resource, writer) = known.ok_or(ApiError::NotServed)?;
    Ok((Endpoint::Objects { group, version, resource, name, log }, namespace, writer))
}

impl KubernetesTarget<'_> {
    /// The namespace that the path picks, if it picks one.
    pub fn picks(&self, caller: &Caller) -> Option<&str> {
        self.namespace.filter(|name| !is_alias(name, caller)).or(self.context)
    }

    /// Whether any of the caller's namespaces will do.
    pub fn is_for_no_namespace(&self) -> bool {
        !matches!(self.endpoint, Endpoint::Objects { .. }) && self.namespace.is_none()
    }

    /// Whether the response is one document, and so is held whole to be redacted. A watch is many.
    ///
    /// As for the API server, the first `watch` counts, and any value but `0` and `false` turns it on.
    pub fn is_held_whole(&self, query: Option<&str>) -> bool {
        let mut parameters = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
        // Go's `EqualFold` also takes the long s for an `s`, as capitals do.
        let is_on = |value: &str| !matches!(&*value.to_uppercase(), "0" | "FALSE");
        let watches =
            parameters.find(|(name, _)| name == "watch").is_some_and(|watch| is_on(&watch.1));
        matches!(self.endpoint, Endpoint::Objects { name, log: false, .. } if name.is_some() || !watches)
    }

    pub fn at_api_server(
        &self,
        query: Option<&str>,
        caller: &Caller,
        tenant: &TenantNamespace,
    ) -> String {
        let namespace = &tenant.namespace;
        let path = match self.endpoint {
            Endpoint::Discovery(path) => path.to_owned(),
            Endpoint::Namespaces if self.namespace.is_some() => {
                format!("/api/v1/namespaces/{namespace}")
            }
            Endpoint::Namespaces => return own_namespaces(query, caller),
            Endpoint::Objects { group, version, resource, name, log } => {
                let root =
                    if group.is_empty() { "/api".to_owned() } else { format!("/apis/{group}") };
                let name = name.map(|name| format!("/{name}")).unwrap_or_default();
                format!(
                    "{root}/{version}/namespaces/{namespace}/{resource}{name}{}",
                    if log { "/log" } else { "" }
                )
            }
        };
        query.map_or(path.clone(), |query| format!("{path}?{query}"))
    }
}

fn own_namespaces(query: Option<&str>, caller: &Caller) -> String {
    let names: Vec<_> =
        caller.accesses.iter().map(|access| access.tenant.namespace.as_str()).collect();
    let selector = format!("kubernetes.io/metadata.name in ({})", names.join(","));
    format!("/api/v1/namespaces?{}", with_selector(query, selector))
}

/// A collection's query, written anew with one selector that has ours first. A comma means "and", and
/// selectors have no "or", so nothing after it can widen the list.
pub fn with_selector(query: Option<&str>, mut selector: String) -> String {
    let mut ours = form_urlencoded::Serializer::new(String::new());
    for (name, value) in form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        match &*name {
            "labelSelector" if !value.is_empty() => selector = format!("{selector},{value}"),
            // A token for the next page would tell of somebody else's object, so there is one page.
            "labelSelector" | "limit" | "continue" => {}
            _ => drop(ours.append_pair(&name, &value)),
        }
    }
    ours.append_pair("labelSelector", &selector).finish()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use sandgate_tenancy::{
        KeyDigest, Source,
        access::{CredentialSource, Principal},
        file,
    };

    use super::*;
    use crate::{audit::Auth, gateway::authn::Identity};

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_is_served_is_in_the_callers_namespace(
            root in "(/@ns-[ab])?(/api/v1|/apis/sandbox\\.opensandbox\\.io/v1alpha1)",
            rest in "(/namespaces/(ns-a|ns-b|default))?(/(pods|pools|secrets|x|log|status|watch|proxy|namespaces|ns-b|\\.\\.|%2e%2e|)){0,3}",
        ) {
            let text = "tenants = [{ name = 'a', namespace = 'ns-a', api_keys = ['k'] }]";
            let directory = file::parse(&Source::new("", text), &Default::default()).unwrap().directory;
            let principal = Principal { subject: "".into(), groups: vec![], source: CredentialSource::Key(KeyDigest::of(b"k")) };
            let caller = Caller::new(Identity::new(principal, Auth::ApiKey), &directory, Default::default());
            let path = format!("/k8s{root}{rest}");
            if let Ok(target @ KubernetesTarget { endpoint: Endpoint::Objects { .. }, .. }) = resolve(&Method::GET, &path)
                && let Ok(access) = caller.choose(&Default::default(), target.picks(&caller))
            {
                let sent = target.at_api_server(None, &caller, &access.tenant);
                let (_, inside) = sent.split_once("/namespaces/ns-a/").unwrap();
                let parts: Vec<_> = inside.split('/').collect();
                prop_assert!(matches!(parts[..], ["pods" | "pools"] | ["pods" | "pools", _] | ["pods", _, "log"]), "{sent}");
                prop_assert!(!sent.contains("..") && !sent.contains('%'));
            }
        }
    }
}
