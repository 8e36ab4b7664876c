"""Which requests get through, and who they count as."""

import pytest

from lab.sandgate import KEY_HEADER
from support import KEYS, client, exchange, head, refusal


@pytest.fixture
def anonymous(stack, cleanup):
    return cleanup(client(stack.sandgate))


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ([], "MISSING_API_KEY"),
        ([(KEY_HEADER, "")], "MISSING_API_KEY"),
        ([("Authorization", "Bearer")], "MISSING_API_KEY"),
        ([("Authorization", f"Basic {KEYS['a']}")], "MISSING_API_KEY"),
        ([(KEY_HEADER, KEYS["a"][:-1])], "INVALID_API_KEY"),
        ([(KEY_HEADER, "wrong"), ("Authorization", f"Bearer {KEYS['a']}")], "INVALID_API_KEY"),
        ([(KEY_HEADER, KEYS["a"]), (KEY_HEADER, KEYS["b"])], "INVALID_API_KEY"),
    ],
)
def test_bad_credentials_get_401_and_reach_no_server(start, faulty, cleanup, headers, code):
    http = cleanup(client(start(gateway={}, upstream={"url": faulty.url})))
    for path in ("/v1/sandboxes", "/sandboxes/x/proxy/80/", "/docs", "/openapi.json"):
        assert refusal(http.get(path, headers=headers)) == (401, code)
    assert faulty.requests == []


def test_key_works_as_a_bearer_token(anonymous, sandbox):
    headers = {"Authorization": f"bearer {KEYS['a']}"}
    assert anonymous.get(f"/sandboxes/{sandbox}", headers=headers).json()["id"] == sandbox


@pytest.mark.parametrize("version", ["", "/v1"])
def test_health_version_and_jwks_need_no_key(anonymous, version):
    assert anonymous.get(f"{version}/health").json() == {"status": "healthy"}
    assert anonymous.get(f"{version}/version").json() == {"version": "1.3.1"}
    jwks = anonymous.get(f"{version}/credential-vault/jwks/pool.some.v1")
    assert (jwks.status_code, jwks.json()["message"]) == (404, "unknown kid")


def test_proxy_needs_a_key_even_where_the_server_does_not(anonymous, own_server):
    assert refusal(anonymous.get("/sandboxes/x/proxy/44772/ping")) == (401, "MISSING_API_KEY")


def test_pools_never_reach_the_shared_server(in_front, c, cleanup):
    sandgate = in_front()
    a = cleanup(client(sandgate, "a"))
    for method, path in [("GET", "/pools"), ("POST", "/v1/pools"), ("DELETE", "/v1/pools/x")]:
        assert refusal(a.request(method, path)) == (403, "POOLS_NOT_ISOLATED")
    assert sandgate.record(operation="pool.delete", tenant="a")["rules"] == ["shared-pools"]
    assert c.get("/v1/pools").status_code == 200


def test_unknown_and_odd_paths_reach_no_server(start, faulty):
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    for method, target, status in [
        ("GET", "/docs", 404),
        ("GET", "/v1/%70ools", 404),
        ("GET", "//v1/sandboxes", 404),
        ("OPTIONS", "*", 404),
        ("CONNECT", faulty.url.removeprefix("http://"), 404),
        ("TRACE", "/v1/sandboxes", 405),
        ("GET", "/health/../v1/pools", 400),
        ("GET", "/v1/sandboxes/x/proxy/80/../../../../pools", 400),
        ("GET", "/v1/sandboxes/x/proxy/80/%2e%2e/y", 400),
        ("GET", "/v1/sandboxes/x%2Fproxy%2F80", 400),
    ]:
        answer = exchange(sandgate, head(target, "Connection: close", method=method))
        assert answer.startswith(f"HTTP/1.1 {status} "), (target, answer)
    assert faulty.requests == []


def test_host_cannot_pick_a_server_or_bend_the_path(start, faulty):
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    request = head("/v1/sandboxes", "Connection: close")
    for host in (b"Host: x/health?", b"Host: one\r\nHost: two", b"Accept: */*"):
        assert " 400 " in exchange(sandgate, request.replace(b"Host: gateway", host))
    assert " 200 " in exchange(sandgate, head("http://127.0.0.1:1/sandboxes", "Connection: close"))
    [(_, path, headers)] = faulty.requests
    assert (path, f"http://{headers['Host']}") == ("/sandboxes", faulty.url)


def test_plain_http_on_a_tls_port_is_told_to_use_https(stack, start, faulty, cleanup):
    sandgate = start(gateway={"tls": stack.pki.tls_table()}, upstream={"url": faulty.url})
    http = cleanup(client(sandgate, "a", verify=stack.pki.trust()))
    plain = sandgate.urls["gateway"].replace("https://", "http://")
    for body in (b"", bytes(100_000)):
        refused = http.post(f"{plain}/v1/sandboxes", content=body)
        assert refusal(refused) == (400, "HTTPS_REQUIRED") and "https" in refused.text
    assert sandgate.record(status=400)["rules"] == ["malformed"] and faulty.requests == []
    assert http.get("/v1/sandboxes").status_code == 200
