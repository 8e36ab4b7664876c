use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn get(path: &str) -> Result<RouteMatch<'_>, ApiError> {
    resolve(&Method::GET, path)
}

fn at_server(target: &RouteMatch) -> String {
    let asked = [target.version, target.selector, target.tail].concat().parse().unwrap();
    target.uri_at_server(&asked).unwrap().to_string()
}

#[test]
fn a_route_that_the_server_mounts_once_is_served_under_both_names() {
    assert_eq!(at_server(&get("/v1/health").unwrap()), "/health");
    let events = resolve(&Method::POST, "/metrics/events").unwrap();
    assert_eq!(at_server(&events), "/v1/metrics/events");
}

#[test]
fn every_pattern_leaves_room_to_see_a_longer_path() {
    assert_eq!(PATTERNS.iter().map(|(_, parts)| parts.len() + 1).max(), Some(MAX_SEGMENTS));
}

#[test]
fn near_misses_are_unknown() {
    for path in [
        "",
        "*",
        "/",
        "/v1",
        "/v1/",
        "/docs",
        "/openapi.json",
        "/healthz",
        "/health/x",
        "/sandboxes/",
        "//sandboxes",
        "/v1//sandboxes",
        "/v1/v1/sandboxes",
        "/v2/sandboxes",
        "/Sandboxes",
        "/%73andboxes",
        "/sandboxes;x",
        "/sandboxes//proxy/80",
        "/%70ools",
    ] {
        assert_eq!(get(path).unwrap_err(), ApiError::UnknownRoute, "{path}");
    }
}

#[test]
fn odd_parameters_and_dot_segments_are_malformed() {
    let long = format!("/sandboxes/{}", "a".repeat(321));
    for path in [
        "/sandboxes/a%2Fproxy%2F80",
        "/sandboxes/a%20b",
        "/sandboxes/a,b=c",
        "/sandboxes/..",
        &long,
        "/sandboxes/a/proxy/0",
        "/sandboxes/a/proxy/080",
        "/sandboxes/a/proxy/+80",
        "/sandboxes/a/proxy/65536",
        "/sandboxes/a/proxy/80@evil",
        "/health/../pools",
        "/sandboxes/a/proxy/80/./x",
        "/sandboxes/a/proxy/80/%2e%2E/x",
        "/sandboxes/a/proxy/80/x%2f..%2fy",
        "/sandboxes/a/proxy/80/..%5cy",
        "/sandboxes/a/credential-vault/bindings/a%2Fb",
        "/credential-vault/jwks/a%3Fb",
    ] {
        assert!(matches!(get(path), Err(ApiError::Malformed(_))), "{path}");
    }
    assert!(get("/sandboxes/a/credential-vault/bindings/my%20token").is_ok());
    assert!(get("/sandboxes/a/proxy/65535/.git/a..b/...").is_ok());
}

#[test]
fn a_wrong_method_lists_the_right_ones() {
    let error = resolve(&Method::PUT, "/v1/sandboxes/a").unwrap_err();
    assert_eq!(error, ApiError::WrongMethod("GET, DELETE".into()));
}

/// How the server routes: decode, split, and compare with each pattern.
fn route_at_server(method: &str, path: &str) -> Option<&'static str> {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let segments: Vec<_> = decoded.strip_prefix("/v1").unwrap_or(&decoded).split('/').collect();
    let fits = |route: &&Route| {
        let parts: Vec<_> = route.pattern.split('/').collect();
        let longer = route.operation == Operation::Proxy && segments.len() > parts.len();
        route.method == method
            && (longer || segments.len() == parts.len())
            && parts.iter().zip(&segments).all(|(part, got)| part == got || part.starts_with('{'))
    };
    ROUTES.iter().find(fits).map(|route| route.audit_name)
}

/// A route of the table and a valid path for it.
fn valid_request() -> impl Strategy<Value = (&'static Route, String)> {
    let version = prop::sample::select(&["", "/v1"][..]);
    (0..ROUTES.len(), version, "[a-z0-9][a-zA-Z0-9._-]{0,20}", 1..=u16::MAX).prop_map(
        |(index, version, id, port)| {
            let path = ROUTES[index].pattern.replace("{id}", &id).replace("{name}", &id);
            (&ROUTES[index], format!("{version}{}", path.replace("{port}", &port.to_string())))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_row_is_reachable((route, path) in valid_request()) {
        let target = resolve(&route.method.parse().unwrap(), &path).unwrap();
        prop_assert_eq!(target.route.audit_name, route.audit_name);
    }

    #[test]
    fn the_server_picks_the_same_route_or_the_gateway_refuses(
        (route, mut path) in valid_request(),
        insertions in prop::collection::vec((
            any::<prop::sample::Index>(),
            prop::sample::select(&[
                "/", "%2F", "%2f", "/..", "%2e", ".", "%", "%00", "%3F", "\\", ";", "x", "/v1",
                "/pools", "%2Fproxy%2F80", "/proxy/80",
            ][..]),
        ), 1..4),
    ) {
        for (at, text) in insertions {
            path.insert_str(at.index(path.len() + 1), text);
        }
        if let Ok(target) = resolve(&route.method.parse().unwrap(), &path) {
            let picked = route_at_server(route.method, &at_server(&target));
            prop_assert_eq!(picked, Some(target.route.audit_name));
        }
    }

    #[test]
    fn a_sandboxs_own_path_passes_byte_for_byte(
        tail in "(/(\\.{0,2}[a-z;=@:~+]|%2F|%25|%3f|%ff|%zz){0,4}){0,5}",
    ) {
        let path = format!("/v1/sandboxes/a/proxy/80{tail}");
        let target = get(&path).unwrap();
        prop_assert_eq!(target.tail, &tail);
        prop_assert_eq!(at_server(&target), path.as_str());
    }
}
