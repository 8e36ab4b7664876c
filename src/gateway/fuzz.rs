//! What must hold for any request line, token or preview name. See [`crate::fuzz`].

use http::{
    HeaderMap, HeaderValue, Method, Request, Uri,
    header::{COOKIE, LOCATION},
};
use percent_encoding::percent_decode_str;
use sandgate_tenancy::{
    Directory, KeyDigest,
    access::{CredentialSource, Principal},
};
use uuid::Uuid;

use super::{
    api::kubernetes::path::{self, Endpoint},
    authn::{
        Identity,
        sandbox_token::{Confinement, PREFIX, TokenKeys},
    },
    authz::caller::Caller,
    preview::{Preview, PreviewDomain},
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
    let caller = Caller::new(holder_of_a(), directory, Default::default());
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

fn holder_of_a() -> Identity {
    let source = CredentialSource::Key(KeyDigest::of(b"a"));
    Identity::new(Principal { subject: "a".into(), groups: Vec::new(), source }, Auth::ApiKey)
}

fn confinement(sandbox_id: String) -> Confinement {
    Confinement {
        token_id: Uuid::nil(),
        tenant: "a".into(),
        namespace: "ns-a".into(),
        sandbox_id,
        sandbox_uid: Uuid::max(),
        ports: Some(vec![80]),
        expires: None,
        revocations: Some(0),
    }
}

/// The data is no token. As a claim, it comes back as it went in. As a change to a token, it ends it.
pub fn token(data: &[u8], directory: &Directory) {
    let keys = TokenKeys::new(&["0".repeat(32).into()]);
    let opened = |token: &[u8]| keys.verify(token, directory, Default::default())?.confinement;
    assert!(opened(data).is_none() && opened(&[PREFIX.as_bytes(), data].concat()).is_none());

    let opens = confinement(String::from_utf8_lossy(data).into());
    let Some(token) = keys.mint(&opens, &holder_of_a().principal, directory) else { panic!() };
    assert_eq!(opened(token.as_bytes()).as_deref(), Some(&opens));
    let mut changed = token.clone().into_bytes();
    changed.iter_mut().rev().zip(data).for_each(|(byte, change)| *byte ^= change);
    for changed in [changed, [token.as_bytes(), data].concat()] {
        assert_eq!(opened(&changed).is_some(), changed == token.as_bytes());
    }
}

/// A host, a target and cookies, with a space between each. Only one name leads to the token's
/// sandbox, no target leads out of its port or its origin, and our cookie stays with us.
pub fn preview(data: &[u8]) {
    let mut words = data.trim_ascii().splitn(3, |byte| *byte == b' ');
    let [host, target, cookies] = [(); 3].map(|()| words.next().unwrap_or_default());
    let request = Request::get(target).header("host", host).header(COOKIE, cookies).body(());
    let Ok(request) = request else { return };
    let domain = PreviewDomain { name: "preview.test".into(), port: None, scheme: "https" };
    let Ok(host) = super::headers::check(&request, ([127, 0, 0, 1], 1).into()) else { return };
    let (Some(preview), opens) = (Preview::of(&request, &domain), confinement("s".into())) else {
        return;
    };
    if !preview.is_opened_by(&opens) {
        return;
    }
    let name = format!("80-{}.preview.test", "f".repeat(32));
    let is_ours = |host: &[u8]| {
        host.split(|byte| *byte == b':')
            .next()
            .is_some_and(|host| host.eq_ignore_ascii_case(name.as_bytes()))
    };
    assert!(is_ours(host.as_bytes()));
    if let Some(redirect) = preview.redirect() {
        let to = redirect.headers()[LOCATION].as_bytes().strip_prefix(b"https://");
        assert!(to.and_then(|to| to.split(|byte| *byte == b'/').next()).is_some_and(is_ours));
    }
    let uri = preview
        .uri_at_gateway(Some(&Identity { confinement: Some(opens.into()), ..holder_of_a() }));
    if let Ok(target) = route::path::resolve(&Method::GET, uri.path()) {
        assert_eq!(
            (target.route.operation, target.sandbox_and_port()),
            (Operation::Proxy, Some(("s", 80)))
        );
    }
    let mut onward = HeaderMap::new();
    preview.adapt_request(request.headers(), &mut onward, false);
    let sent = onward.get(COOKIE).map_or(&[][..], HeaderValue::as_bytes);
    assert!(
        sent.split(|byte| *byte == b';')
            .all(|pair| !pair.trim_ascii().starts_with(b"__Host-sandgate-"))
    );
}
