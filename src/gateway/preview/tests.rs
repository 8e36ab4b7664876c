use super::*;
use crate::gateway::testing::{caller, confinement, headers, preview_domain};

const HOST: &str = "80-ffffffffffffffffffffffffffffffff.preview.test";
const TOKEN: &str = "sandgate_sandbox_1_t";
const COOKIE: (&str, &str) = ("cookie", "a=1; __Host-sandgate-token=sandgate_sandbox_1_t");

fn at(method: &str, host: &str, target: &str) -> Option<Preview> {
    let request = Request::builder().method(method).uri(target).header("host", host);
    Preview::of(&request.body(()).unwrap(), &preview_domain())
}

fn preview() -> Preview {
    at("GET", HOST, "/").unwrap()
}

#[test]
fn a_preview_has_one_name_and_no_name_under_the_domain_is_the_gateways() {
    let opens = |host: &str| at("GET", host, "/").map(|preview| preview.opens);
    for host in [HOST, &HOST.to_uppercase(), &format!("{HOST}:8443")] {
        assert_eq!(opens(host), Some(Some((Uuid::max(), 80))), "{host}");
    }
    for host in [&format!("0{HOST}"), &format!("x.{HOST}"), &format!("{HOST}."), "api.preview.test"]
    {
        assert_eq!(opens(host), Some(None), "{host}");
    }
    for host in ["preview.test", "xpreview.test", &format!("{HOST}.example")] {
        assert_eq!(opens(host), None, "{host}");
    }
}

#[test]
fn a_link_has_the_domains_port_or_else_the_callers() {
    let link = |port, dialled| {
        let domain = PreviewDomain { port, ..preview_domain() };
        domain.link(Uuid::max(), 80, "t", &HeaderValue::from_static(dialled))
    };
    let [plain, other] = ["", ":8443"].map(|port| format!("{HOST}{port}/.sandgate/t"));
    assert_eq!([link(None, "gateway"), link(Some(443), "gateway:8443")], [&*plain; 2]);
    assert_eq!([link(None, "[::1]:8443"), link(Some(8443), "gateway")], [&*other; 2]);
}

#[test]
fn a_link_leads_to_the_rest_of_its_path_on_the_same_origin() {
    for (rest, target) in
        [("", "/"), ("?a=b", "/?a=b"), ("/lab?a=b", "/lab?a=b"), ("//x.test", "//x.test")]
    {
        let link = at("GET", HOST, &format!("{LINK}{TOKEN}{rest}")).unwrap();
        assert_eq!(
            link.token(&headers(&[("cookie", "__Host-sandgate-token=old")])),
            Ok(TOKEN.as_bytes())
        );
        assert_eq!(link.redirect().unwrap().headers()[LOCATION], format!("https://{HOST}{target}"));
        let uri = link.uri_at_gateway(Some(&caller("token:ann").identity));
        assert_eq!(uri, *format!("/sandboxes/s/proxy/80{target}"));
    }
    assert!(at("GET", HOST, "/.sandgate/file").unwrap().redirect().is_none());
}

#[test]
fn only_a_minted_token_for_that_port_of_that_sandbox_opens_it() {
    let minted = || Confinement { revocations: Some(0), ..confinement() };
    let tokens = [
        minted(),
        Confinement { ports: None, ..minted() },
        Confinement { ports: Some(vec![81]), ..minted() },
        Confinement { sandbox_uid: Uuid::nil(), ..minted() },
        confinement(),
    ];
    assert_eq!(
        tokens.map(|token| preview().is_opened_by(&token)),
        [true, true, false, false, false]
    );
    let key = headers(&[("open-sandbox-api-key", "admin-a")]);
    assert_eq!(preview().token(&key), Err(ApiError::NoPreviewLink));
}

#[test]
fn another_origin_can_lead_to_a_preview_and_do_nothing_else_with_its_cookie() {
    let (site, mode, own) = ("sec-fetch-site", "sec-fetch-mode", format!("https://{HOST}"));
    for (method, fields, allowed) in [
        ("POST", &[(site, "same-origin"), ("origin", "null")][..], true),
        ("GET", &[(site, "cross-site"), (mode, "navigate")], true),
        ("GET", &[("origin", &own)], true),
        ("POST", &[], true),
        ("POST", &[(site, "same-site"), (mode, "navigate")], false),
        ("GET", &[(site, "same-site"), (mode, "no-cors")], false),
        ("GET", &[("origin", "https://81-other.preview.test")], false),
    ] {
        let (preview, headers) =
            (at(method, HOST, "/").unwrap(), headers(&[fields, &[COOKIE]].concat()));
        let expected = if allowed { Ok(TOKEN.as_bytes()) } else { Err(ApiError::CrossOrigin) };
        assert_eq!(preview.token(&headers), expected, "{method} {fields:?}");
    }
}

#[test]
fn the_app_gets_its_own_credentials_and_none_of_ours() {
    let (own, page) = (format!("https://{HOST}"), format!("https://{HOST}/lab"));
    let ours = format!("Bearer {TOKEN}");
    let callers = headers(&[
        COOKIE,
        ("cookie", "__Host-sandgate-first-party=1; b=2"),
        ("authorization", "token own"),
        ("authorization", &ours),
        ("origin", &own),
        ("referer", &page),
    ]);
    let sent = |websocket| {
        let mut onward = headers(&[("origin", &own), ("x-forwarded-host", HOST)]);
        preview().adapt_request(&callers, &mut onward, websocket);
        onward
    };
    let always = [
        ("host", "localhost:80"),
        ("cookie", "a=1; b=2"),
        ("authorization", "token own"),
        ("referer", "http://localhost:80/lab"),
    ];
    assert_eq!(sent(false), headers(&[&always[..], &[("x-forwarded-host", HOST)]].concat()));
    assert_eq!(sent(true), headers(&[&always[..], &[("origin", "http://localhost:80")]].concat()));
}

#[test]
fn the_apps_cookies_and_redirects_stay_on_its_origin() {
    let adapted = |cookies: &str, name: &str, value: &str| {
        let mut response = headers(&[(name, value)]);
        preview().adapt_response(&headers(&[COOKIE, ("cookie", cookies)]), &mut response);
        response.get(name).map(|value| value.to_str().unwrap().to_owned())
    };
    let (top, cookie) =
        ("__Host-sandgate-first-party=1", "domain=1; DOMAIN =preview.test; SameSite=Lax; HttpOnly");
    assert_eq!(adapted(top, "set-cookie", cookie).unwrap(), "domain=1; SameSite=Lax; HttpOnly");
    assert_eq!(
        adapted("", "set-cookie", cookie).unwrap(),
        "domain=1; HttpOnly; Secure; SameSite=None; Partitioned"
    );
    assert_eq!(adapted(top, "set-cookie", "__Host-sandgate-token=x; Path=/; Secure"), None);
    for (to, expected) in [
        ("http://localhost:80/in", &*format!("https://{HOST}/in")),
        ("http://localhost:8080/in", "http://localhost:8080/in"),
        ("/in", "/in"),
    ] {
        assert_eq!(adapted(top, "location", to).unwrap(), expected);
    }
}
