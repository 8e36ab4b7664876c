"""A link opens one port of one sandbox on an origin of its own."""

import time

import httpx
import pytest

from lab.kubelet import EXECD_PORT, POD_CIDR
from lab.pki import Pki
from lab.sandgate import KEY_HEADER
from support import KEYS, client, create, execd, refusal
from team import DOMAIN, link


@pytest.fixture(scope="module")
def id(ann):
    return create(ann)


@pytest.fixture
def visit(team, cleanup):
    """Sends a request for a URL under the preview domain to the second replica."""
    http = cleanup(client(team.replicas[1], verify=team.trust()))

    def visit(url, method="GET", **headers):
        url = httpx.URL(url)
        http.cookies.clear()
        return http.request(method, url.raw_path.decode(), headers={"Host": url.netloc, **headers})

    return visit


def enter(visit, url):
    """The address that the link leads to, and the cookies that it sets."""
    response = visit(url)
    assert (response.status_code, response.headers["Cache-Control"]) == (307, "no-store")
    cookies = (it.partition(";")[0] for it in response.headers.get_list("Set-Cookie"))
    return response.headers["Location"], "; ".join(cookies)


def test_app_gets_its_own_path_cookies_and_authorization_and_never_the_token(team, ann, id, visit):
    url = link(ann, id, EXECD_PORT)
    address, cookies = enter(visit, f"{url}v1/whoami?a=b")
    assert address == f"{url.partition('/.sandgate/')[0]}/v1/whoami?a=b"
    response = visit(address, "POST", Cookie=f"own=1; {cookies}", Authorization="Bearer own")
    seen, headers = response.json(), dict(response.json()["headers"])
    assert (seen["path"], seen["query"], headers["cookie"]) == ("/v1/whoami", "a=b", "own=1")
    assert headers["authorization"] == "Bearer own" and "sandgate" not in response.text
    assert "Content-Security-Policy" not in response.headers
    record = team.replicas[1].record(request_id=response.headers["X-Request-ID"])
    assert (record["name"], record["subject"], record["auth"]) == (
        id,
        "key:a/ns-a/ann",
        "sandbox-token",
    )


def test_nothing_but_its_own_token_opens_a_preview(ann, id, visit):
    address, _ = enter(visit, link(ann, id, EXECD_PORT))
    for other in (link(ann, id, 80), link(ann, create(ann), EXECD_PORT)):
        assert refusal(visit(address, Cookie=enter(visit, other)[1])) == (403, "FORBIDDEN")
    for url, expected in (
        (f"{address}v1/sandboxes", 401),
        (f"{address}health", 401),
        (f"{address}k8s/api", 401),
        (f"https://api.{DOMAIN}/v1/sandboxes", 404),
    ):
        assert visit(url, **{KEY_HEADER: KEYS["a"]}).status_code == expected, url


def test_signed_endpoint_is_a_link_that_ends_when_asked(ann, id, visit):
    path = f"/v1/sandboxes/{id}/endpoints/{EXECD_PORT}"
    signed = ann.get(path, params={"expires": (end := int(time.time()) + 3)}).json()
    url = f"https://{signed['endpoint']}/in"
    address, cookies = enter(visit, url)
    assert visit(address, Cookie=cookies).json()["path"] == "/in"
    assert visit(address, **signed["headers"]).status_code == 200
    time.sleep(end - time.time())
    assert visit(url).status_code == visit(address, Cookie=cookies).status_code == 401
    assert ann.get(path, params={"expires": end}).status_code == 400


def test_on_the_gateways_origin_a_sandbox_changes_nothing_beyond_its_route(ann, id):
    sent = {"set-cookie": "sso=x; Domain=test; Path=/", "clear-site-data": '"*"'}
    headers = ann.get(f"{execd(id)}/reply", params={"status": 200, **sent}).headers
    assert headers["Set-Cookie"] == f"sso=x; Path={execd(id)}" and "Clear-Site-Data" not in headers
    assert headers["Content-Security-Policy"] == "sandbox"


def test_previews_get_their_own_certificate(stack, sandbox, in_front, tmp_path, cleanup):
    wildcard = Pki(tmp_path, name=f"*.{DOMAIN}")
    gateway = {"sandbox_traffic": "direct", "pod_cidrs": [POD_CIDR], "tls": stack.pki.tls_table()}
    gateway |= {"preview_domain": f"*.{DOMAIN.upper()}:443", "preview_tls": wildcard.tls_table()}
    sandgate = in_front(gateway, kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())})
    url = httpx.URL(link(cleanup(client(sandgate, "a", verify=stack.pki.trust())), sandbox, 80))
    assert url.netloc.decode().endswith(f".{DOMAIN}")
    browser = cleanup(client(sandgate, verify=wildcard.trust()))
    named = {"headers": {"Host": url.host}, "extensions": {"sni_hostname": url.host}}
    assert browser.get(url.path, **named).status_code == 307
