use sandgate_tenancy::access::Role;
use secrecy::ExposeSecret;

use super::*;
use crate::{
    directory::UpstreamSecret,
    gateway::{
        route::ROUTES,
        testing::{self, OWN_SERVER, SHARED_SERVER},
        upstream::replica::KeyUse,
    },
};

const LIST: &str = "GET /v1/sandboxes";
const PROXY: &str = "GET /v1/sandboxes/s/proxy/80/";

/// Runs the pipeline's three decisions. `name` is a key, a user, or empty for no credential.
fn decide<T>(
    state: &GatewayState,
    name: &str,
    line: &str,
    fields: &[(&str, &str)],
    look: impl FnOnce(Authorized) -> T,
) -> Result<T, ApiError> {
    let (method, path) = line.split_once(' ').unwrap();
    let headers = testing::headers(&[&[("open-sandbox-api-key", name)], fields].concat());
    let caller = if name.is_empty() {
        Err(ApiError::MissingKey)
    } else {
        testing::caller(name).unless_ended()
    };
    let target = Target::resolve(&method.parse().unwrap(), path);
    let access = choose_namespace(Api::of(path), &caller, &target, &headers);
    authorize(Api::of(path), &caller, &target, &access, &headers, state).map(look)
}

fn secret() -> UpstreamSecret {
    UpstreamSecret::new(&"0".repeat(32)).unwrap()
}

fn namespace(name: &str, line: &str, fields: &[(&str, &str)]) -> Result<String, ApiError> {
    decide(&testing::state(Some(&secret())), name, line, fields, |authorized| match authorized {
        Authorized::Lifecycle(ForwardPermit { grant: Some(grant), .. })
        | Authorized::Kubernetes(_, _, grant) => grant.tenant.namespace.to_string(),
        _ => panic!("{line} is for no namespace"),
    })
}

/// The server that the request goes to, and the key that goes with it.
fn forwarded(
    state: &GatewayState,
    name: &str,
    line: &str,
    seen: KeyUse,
) -> Result<(String, Option<String>), ApiError> {
    decide(state, name, line, &[], |authorized| {
        let (Authorized::Lifecycle(permit) | Authorized::Proxy(permit, _)) = authorized else {
            panic!("{line} goes to no server")
        };
        let key = permit.server_key(seen)?.map(|key| key.to_str().unwrap().to_owned());
        Ok((permit.server.origin.to_string(), key))
    })?
}

fn at(server: &str, key: Option<&str>) -> Result<(String, Option<String>), ApiError> {
    let origin: sandgate_tenancy::Origin = server.parse().unwrap();
    Ok((origin.to_string(), key.map(Into::into)))
}

#[tokio::test]
async fn each_route_needs_its_role_and_only_four_need_no_credential() {
    let (state, mut public) = (testing::state(Some(&secret())), Vec::new());
    for route in ROUTES.iter().filter(|route| route.audit_name != "default.set") {
        let path =
            route.pattern.replace("{port}", "80").replace("{id}", "x").replace("{name}", "x");
        let line = format!("{} /v1{path}", route.method);
        for role in [Role::View, Role::Edit, Role::Admin] {
            let expected = if role < route.role { Err(ApiError::Role(route.role)) } else { Ok(()) };
            let found = decide(&state, &format!("{role}-a"), &line, &[], |_| ());
            assert_eq!(found, expected, "{line} as {role}");
        }
        match decide(&state, "", &line, &[], |_| ()) {
            Ok(()) => public.push(route.audit_name),
            Err(error) => assert_eq!(error, ApiError::MissingKey, "{line}"),
        }
    }
    assert_eq!(public, ["login", "health", "version", "jwks.get"]);
}

#[tokio::test]
async fn the_role_view_changes_nothing_and_opens_no_sandbox() {
    let state = testing::state(Some(&secret()));
    let sandboxes = "/k8s/apis/sandbox.opensandbox.io/v1alpha1/namespaces/ns-a/batchsandboxes";
    for line in [
        "POST /v1/sandboxes",
        "DELETE /v1/sandboxes/s",
        "GET /v1/sandboxes/s/endpoints/80",
        "GET /v1/sandboxes/s/diagnostics/events",
        PROXY,
        &format!("POST {sandboxes}"),
        &format!("DELETE {sandboxes}/s"),
    ] {
        let [view, edit] = ["view-a", "edit-a"].map(|key| decide(&state, key, line, &[], |_| ()));
        assert_eq!((view, edit), (Err(ApiError::Role(Role::Edit)), Ok(())), "{line}");
    }
}

#[tokio::test]
async fn a_client_with_no_credential_does_not_learn_which_routes_exist() {
    let state = testing::state(None);
    for (line, error) in [
        ("GET /v1/nothing", ApiError::UnknownRoute),
        ("GET /k8s/api/v1/namespaces/ns-a/secrets", ApiError::NotServed),
    ] {
        assert_eq!(decide(&state, "", line, &[], |_| ()), Err(ApiError::MissingKey));
        assert_eq!(decide(&state, "admin-a", line, &[], |_| ()), Err(error));
    }
}

#[tokio::test]
async fn headers_only_choose_among_the_callers_own_namespaces() {
    let (tenant, in_namespace) = ("x-sandgate-tenant", "x-sandgate-namespace");
    assert_eq!(namespace("admin-a", LIST, &[]).unwrap(), "ns-a");
    assert_eq!(namespace("ann", LIST, &[(tenant, "a")]).unwrap(), "ns-a");
    assert_eq!(namespace("bob", LIST, &[(tenant, "b")]).unwrap(), "ns-b");
    assert_eq!(namespace("bob", LIST, &[(in_namespace, "ns-a")]).unwrap(), "ns-a");
    assert!(matches!(namespace("bob", LIST, &[]), Err(ApiError::Ambiguous(_))));
    assert_eq!(namespace("eve", LIST, &[(tenant, "a")]), Err(ApiError::NoTenant));
    for (name, fields) in [
        ("admin-a", &[(tenant, "b")][..]),
        ("admin-a", &[(tenant, "nobody")]),
        ("ann", &[(in_namespace, "ns-b")]),
        ("ann", &[("x-sandgate-project", "web")]),
        ("bob", &[(tenant, "a"), (tenant, "b")]),
        ("bob", &[(tenant, "a"), (in_namespace, "ns-b")]),
    ] {
        assert_eq!(namespace(name, LIST, fields), Err(ApiError::ForeignTenant), "{fields:?}");
    }
}

#[tokio::test]
async fn a_kubernetes_path_only_chooses_among_the_callers_own_namespaces() {
    let pods = |name: &str| format!("GET /k8s/api/v1/namespaces/{name}/pods");
    for own in ["ns-a", "default", "opensandbox"] {
        assert_eq!(namespace("ann", &pods(own), &[]).unwrap(), "ns-a");
    }
    assert_eq!(namespace("ann", "GET /k8s/api/v1/pods", &[]).unwrap(), "ns-a");
    assert_eq!(namespace("bob", "GET /k8s/@ns-b/api/v1/pods", &[]).unwrap(), "ns-b");
    for line in [&pods("ns-b"), &pods("nowhere"), "GET /k8s/@ns-b/api/v1/pods"] {
        assert_eq!(namespace("ann", line, &[]), Err(ApiError::ForeignTenant), "{line}");
    }
}

#[tokio::test]
async fn a_role_in_one_tenant_counts_for_nothing_in_another() {
    let create = |tenant| namespace("bob", "POST /v1/sandboxes", &[("x-sandgate-tenant", tenant)]);
    assert_eq!([create("a"), create("b")], [Err(ApiError::Role(Role::Edit)), Ok("ns-b".into())]);
}

#[tokio::test]
async fn the_namespace_decides_the_server_and_its_key() {
    let (derived, plain) = (testing::state(Some(&secret())), testing::state(None));
    let list = |state, name| forwarded(state, name, LIST, KeyUse::Everywhere);
    let key_of_a = secret().key_for(&testing::tenant_a());
    for name in ["admin-a", "view-a", "ann"] {
        assert_eq!(list(&derived, name), at(SHARED_SERVER, Some(key_of_a.expose_secret())));
    }
    assert_eq!(list(&derived, "admin-c"), at(OWN_SERVER, Some("server-c")));
    assert_eq!(list(&plain, "admin-a"), at(SHARED_SERVER, Some("admin-a")));
    for name in ["view-a", "ann"] {
        assert_eq!(list(&plain, name), Err(ApiError::NoServerKey));
    }
    let health = forwarded(&derived, "admin-c", "GET /health", KeyUse::Everywhere);
    assert_eq!(health, at(OWN_SERVER, None));
}

#[tokio::test]
async fn no_key_goes_where_the_server_does_not_check_it() {
    let state = testing::state(None);
    for (name, seen) in
        [("admin-a", KeyUse::ApiOnly), ("admin-a", KeyUse::Nowhere), ("admin-c", KeyUse::Nowhere)]
    {
        assert_eq!(forwarded(&state, name, LIST, seen), Err(ApiError::UnsafeServer));
    }
    let own = |line| forwarded(&state, "admin-c", line, KeyUse::ApiOnly);
    assert_eq!([own(LIST), own(PROXY)], [at(OWN_SERVER, Some("server-c")), at(OWN_SERVER, None)]);
}

#[tokio::test]
async fn a_pool_request_never_goes_to_the_shared_server() {
    let state = testing::state(None);
    let is_ours = |name| {
        decide(&state, name, "GET /v1/pools", &[], |found| matches!(found, Authorized::Pool(..)))
    };
    assert_eq!([is_ours("admin-a"), is_ours("admin-c")], [Ok(true), Ok(false)]);
}

#[tokio::test]
async fn a_tenant_that_the_operator_granted_stays_the_default() {
    let (line, choice) = ("PUT /v1/default-tenant", [("x-sandgate-tenant", "b")]);
    let found = decide(&testing::state(None), "bob", line, &choice, |_| ());
    assert_eq!(found, Err(ApiError::FixedDefault));
}

#[tokio::test]
async fn a_sandbox_token_opens_its_own_port_and_no_other_route() {
    let state = testing::state(Some(&secret()));
    let with_token = |line: &str| decide(&state, "token:admin-a", line, &[], |_| ());
    for route in ROUTES.iter().filter(|route| !route.operation.is_public()) {
        for (id, port) in [("s", "80"), ("s", "81"), ("sibling", "80")] {
            let path =
                route.pattern.replace("{port}", port).replace("{id}", id).replace("{name}", "x");
            let is_open = route.operation == Operation::Proxy && (id, port) == ("s", "80");
            let expected = if is_open { Ok(()) } else { Err(ApiError::Confined) };
            assert_eq!(with_token(&format!("{} /v1{path}", route.method)), expected, "{path}");
        }
    }
    for line in ["GET /k8s/api", "GET /k8s/api/v1/namespaces/ns-a/pods"] {
        assert_eq!(with_token(line), Err(ApiError::Confined), "{line}");
    }
}

#[tokio::test]
async fn a_sandbox_token_needs_a_maker_who_may_still_edit_in_that_namespace() {
    let state = testing::state(Some(&secret()));
    assert_eq!(decide(&state, "token:ann", PROXY, &[], |_| ()), Ok(()));
    for maker in ["token:view-a", "token:admin-b", "token:bob", "token:eve"] {
        let found = decide(&state, maker, PROXY, &[("x-sandgate-tenant", "b")], |_| ());
        assert!(matches!(found, Err(ApiError::InvalidToken(_))), "{maker}");
    }
}

#[tokio::test]
async fn a_sandbox_token_is_never_taken_for_the_key_that_a_server_knows() {
    let found = forwarded(&testing::state(None), "token:admin-a", PROXY, KeyUse::Everywhere);
    assert_eq!(found, Err(ApiError::NoServerKey));
}

#[tokio::test]
async fn a_role_counts_only_in_the_scope_that_it_was_given_for() {
    let state = testing::state(Some(&secret()));
    let granted = |name, line| {
        decide(&state, name, line, &[], |authorized| match authorized {
            Authorized::Lifecycle(ForwardPermit { grant: Some(grant), .. })
            | Authorized::Proxy(_, grant)
            | Authorized::Kubernetes(_, _, grant) => (grant.role, grant.owner.is_some()),
            _ => panic!("{line} has no grant"),
        })
    };
    for read in [LIST, "GET /k8s/api/v1/pods"] {
        assert_eq!(
            [granted("cy", read), granted("dee", read)],
            [Ok((Role::View, false)), Ok((Role::Edit, true))]
        );
    }
    for (name, is_own) in [("cy", true), ("dee", true), ("token:cy", true), ("ann", false)] {
        assert_eq!(granted(name, PROXY), Ok((Role::Edit, is_own)), "{name}");
    }
    assert!(granted("cy", "GET /v1/templates").is_ok());
    assert!(matches!(granted("dee", "GET /v1/templates"), Err(ApiError::Scope(_))));
}
