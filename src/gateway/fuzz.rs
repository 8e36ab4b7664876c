//! What must hold for any request line. See [`crate::fuzz`].

use http::{Method, Uri};
use percent_encoding::percent_decode_str;
use sandgate_tenancy::{
    Directory, KeyDigest,
    access::{CredentialSource, Principal},
};

use super::{
    api::kubernetes::path::{self, Endpoint},
    authn::Identity,
    authz::caller::Caller,
    route::{self, Operation},
};
use crate::audit::Auth;

/// `directory` has the key `a`, for the namespace `ns-a`.
pub fn request_line(method: &Method, uri: &Uri, directory: &Directory) {
    if path::is_ours(uri.path()) {
        kubernetes(method, uri, directory)
    } else {
        lifecycle(method, uri)
    }
}

fn segments(path: &str) -> Vec<Vec<u8>> {
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    decoded.split(|byte| b"/\\".contains(byte)).skip(1).map(Vec::from).collect()
}

fn has_dots(path: &str) -> bool {
    segments(path).iter().any(|segment| matches!(&segment[..], b"." | b".."))
}

/// A server that decodes the path first finds the same route, and a pod gets a path and no host.
fn lifecycle(method: &Method, uri: &Uri) {
    let Ok(target) = route::path::resolve(method, uri.path()) else { return };
    assert_eq!([target.version, target.selector, target.tail].concat(), uri.path());
    let (wanted, found) = (segments(target.route.pattern), segments(target.selector));
    assert_eq!(wanted.len(), found.len());
    assert!(
        wanted.iter().zip(&found).all(|(part, segment)| part == segment || part.starts_with(b"{"))
    );
    assert!(target.route.operation == Operation::Proxy || target.tail.is_empty());
    for sent in [target.uri_at_server(uri), target.uri_at_pod(uri)].into_iter().flatten() {
        assert!(sent.authority().is_none() && !sent.path().starts_with("//"));
        assert!(!has_dots(sent.path()));
    }
}

/// Whatever the path says, objects are asked for in the caller's namespace.
fn kubernetes(method: &Method, uri: &Uri, directory: &Directory) {
    let Ok(target) = path::resolve(method, uri.path()) else { return };
    let source = CredentialSource::Key(KeyDigest::of(b"a"));
    let principal = Principal { subject: "a".into(), groups: Vec::new(), source };
    let caller = Caller::new(Identity::new(principal, Auth::ApiKey), directory, Default::default());
    let sent = target.at_api_server(uri.query(), &caller, &caller.accesses[0].tenant);
    let (path, query) = sent.split_once('?').unwrap_or((&sent, ""));
    assert!(!has_dots(path) && !path.contains('%'));
    let parts: Vec<_> = path.trim_end_matches('/').split('/').skip(1).collect();
    match parts[..] {
        ["api", "v1", "namespaces"] => {
            let pairs = form_urlencoded::parse(query.as_bytes());
            let selectors: Vec<_> = pairs.filter(|(name, _)| name == "labelSelector").collect();
            assert!(
                matches!(&selectors[..], [(_, selector)] if selector.starts_with("kubernetes.io/metadata.name in (ns-a)"))
            );
        }
        ["api", _, "namespaces", "ns-a", ..] | ["apis", _, _, "namespaces", "ns-a", _, ..] => {}
        _ => {
            assert!(matches!(target.endpoint, Endpoint::Discovery(_)) && method == Method::GET);
            assert!(parts.len() <= 2 + usize::from(parts[0] == "apis") || parts[0] == "openapi");
        }
    }
}
