"""Traffic to sandboxes, through the real server's proxy."""

import hashlib
import json
import re
import threading
import time

import httpx
import psutil
import pytest
from opensandbox.sync.sandbox import SandboxSync

from lab.opensandbox import sdk_config
from lab.sandgate import KEY_HEADER, Sandgate, write_tenants
from support import KEYS, client, connect, create, exchange, head, refusal, shout, tenant


def test_path_and_query_pass_byte_for_byte(stack, proxy):
    path, query = "/a%2Fb//%7Ex/..c/%25;d=e/", "x=1&x=%20+&flag&y=%ff&z=../.."
    answer = exchange(stack.sandgate, head(f"{proxy}{path}?{query}", "Connection: close"))
    seen = json.loads(answer.partition("\r\n\r\n")[2])
    assert (seen["path"], seen["query"]) == (path, query)


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "PATCH", "DELETE"])
@pytest.mark.parametrize("chunked", [False, True])
def test_bodies_arrive_whole(a, proxy, method, chunked):
    seen = a.request(method, proxy, content=iter([b"ab", b"c"]) if chunked else b"abc").json()
    assert (seen["method"], seen["sha256"]) == (method, hashlib.sha256(b"abc").hexdigest())


def test_no_credential_reaches_a_sandbox(stack, a, c, proxy):
    extra = {"Authorization": "Bearer secret-token", "Cookie": "secret=1", "X-App": "kept"}
    derived = re.findall(r'"([0-9a-f]{64})"', stack.published.read_text())
    own = f"/v1/sandboxes/{create(c)}/proxy/44772"
    with shout(stack.sandgate, proxy) as socket:
        handshake = socket.recv()
    echoes = [a.get(proxy, headers=extra).text, c.get(own, headers=extra).text]
    assert all("kept" in echo for echo in echoes)
    for seen in (*echoes, handshake):
        assert not any(secret in seen for secret in ("secret", *derived))


def test_key_is_withheld_from_a_proxy_that_does_not_need_it(start, faulty, tmp_path, cleanup):
    """Servers as old as 0.1.4 pass the key header on to the sandbox."""
    faulty.open_proxy = True
    own = {"url": faulty.url, "api_key": "secret-own"}
    write_tenants(tmp_path / "tenants.toml", [tenant("a", upstream=own)])
    a = cleanup(client(start(gateway={}), "a"))
    a.get("/sandboxes/x/proxy/80")
    a.get("/sandboxes/x")
    assert [headers[KEY_HEADER] for _, _, headers in faulty.requests] == [None, "secret-own"]


def test_forged_and_hop_by_hop_headers_are_stripped_before_ours_are_added(start, faulty):
    faulty.behave = lambda request: request.answer(
        200, Connection="X-Private", **{"X-Private": "1"}
    )
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    forged = ["X-Hop", "Impersonate-User", "Impersonate-Extra-Tenant", "X-Remote-User", "Forwarded"]
    forged += ["X-Forwarded-For", "X_Forwarded_For", "X-Real-IP", "Keep-Alive", "TE", "Upgrade"]
    forged += ["Proxy-Authorization", "Authorization", "Cookie", "OpenSandbox-Ingress-To"]
    lines = [f"{name}: forged" for name in forged]
    lines += [f"Connection: close, X-Hop, {KEY_HEADER}, X-Forwarded-For", "X-Request-ID: r-1"]
    answer = exchange(sandgate, head("/sandboxes/x/proxy/80", *lines, "X-App: 1", "X-App: 2"))
    assert "x-private" not in answer.lower()
    [(_, _, headers)] = faulty.requests
    assert sorted(headers.items()) == [
        ("host", faulty.url.removeprefix("http://")),
        ("open-sandbox-api-key", KEYS["a"]),
        ("x-app", "1"),
        ("x-app", "2"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-host", "gateway"),
        ("x-forwarded-proto", "http"),
        ("x-request-id", "r-1"),
    ]


def test_redirect_stays_under_the_sandbox_and_is_not_followed(a, c, proxy):
    for http, prefix in ((a, proxy), (c, f"/sandboxes/{create(c)}/proxy/44772")):
        answer = http.get(f"{prefix}/reply?status=302&location=/login")
        assert (answer.status_code, answer.headers["Location"]) == (302, f"{prefix}/login")


def test_sandboxs_own_401_passes(a, proxy):
    body = json.dumps({"code": "INVALID_API_KEY", "message": "the application's own"})
    answer = a.get(f"{proxy}/reply", params={"status": 401, "body": body})
    assert (answer.status_code, answer.text) == (401, body)


def test_endpoints(a, sandbox, address):
    path = f"/sandboxes/{sandbox}/endpoints/80"
    proxied = a.get(f"{path}?use_server_proxy=true", headers={"Host": "gate.example:8443"})
    assert proxied.json()["endpoint"] == f"gate.example:8443/sandboxes/{sandbox}/proxy/80"
    assert a.get(path).json()["endpoint"] == f"{address}:80"


def test_events_arrive_as_they_happen(a, proxy):
    with a.stream("GET", f"{proxy}/events?pause=3600") as events:
        assert next(events.iter_lines()) == "data: first"


def test_quiet_streams_outlast_every_timeout(in_front, proxy, cleanup):
    sandgate = in_front(
        gateway={"header_timeout_seconds": 1, "client_timeout_seconds": 1},
        upstream={"request_timeout_seconds": 1, "long_timeout_seconds": 1},
    )
    with shout(sandgate, proxy) as socket:
        socket.recv()
        events = cleanup(client(sandgate, "a")).get(f"{proxy}/events?pause=3")
        assert events.text == "data: first\n\ndata: second\n\n"
        socket.send("still here")
        assert socket.recv() == "STILL HERE"


def test_websocket(stack, proxy, c):
    for prefix, name in ((proxy, "a"), (f"/sandboxes/{create(c)}/proxy/44772", "c")):
        with shout(stack.sandgate, prefix, name, subprotocols=["tty"]) as socket:
            socket.recv()
            socket.send("x" * 300_000)
            assert (socket.subprotocol, socket.recv()) == ("tty", "X" * 300_000)


def test_websocket_with_firefoxs_connection_header(stack, proxy):
    handshake = ["Connection: keep-alive, Upgrade", "Upgrade: WebSocket"]
    handshake += ["Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]
    with connect(stack.sandgate.urls["gateway"]) as connection:
        connection.sendall(head(f"{proxy}/shout", *handshake))
        seen = connection.recv(4096)
        assert seen.startswith(b"HTTP/1.1 101 ")
        connection.sendall(b"\x81\x84\0\0\0\0ping")
        while b"\x81\x04PING" not in seen:
            more = connection.recv(4096)
            assert more
            seen += more


def test_large_transfers_take_constant_memory(in_front, proxy, cleanup):
    sandgate = in_front()
    a, process, mib, peak = (
        cleanup(client(sandgate, "a")),
        psutil.Process(sandgate.child.pid),
        300,
        0,
    )

    def measured(chunks):
        nonlocal peak
        for chunk in chunks:
            peak = max(peak, process.memory_info().rss)
            yield chunk

    a.post(proxy, content=b"warm")
    before = process.memory_info().rss
    upload = measured(bytes(1 << 20) for _ in range(mib))
    assert a.post(proxy, content=upload).json()["size"] == mib << 20
    with a.stream("GET", f"{proxy}/download?mib={mib}") as download:
        time.sleep(1)  # A reader slower than the sender must hold it back.
        assert sum(map(len, measured(download.iter_raw()))) == mib << 20
    assert peak - before < 16 << 20


@pytest.mark.parametrize("http2", [False, True])
def test_tls_towards_callers(stack, in_front, proxy, cleanup, http2):
    sandgate = in_front(gateway={"tls": stack.pki.tls_table()})
    a = cleanup(client(sandgate, "a", verify=stack.pki.trust(), http2=http2))
    made = create(a)
    endpoint = a.get(f"/v1/sandboxes/{made}/endpoints/80?use_server_proxy=true")
    assert endpoint.http_version == ("HTTP/2" if http2 else "HTTP/1.1")
    assert f"https://{endpoint.json()['endpoint']}".startswith(sandgate.urls["gateway"])
    assert a.put(proxy, content=iter([bytes(3 << 20)])).json()["size"] == 3 << 20
    assert len(a.get(f"{proxy}/download?mib=3").content) == 3 << 20
    with shout(sandgate, proxy, ssl=stack.pki.trust()) as socket:
        assert "host" in socket.recv()


def test_sdk_over_tls(stack, in_front, monkeypatch):
    url = in_front(gateway={"tls": stack.pki.tls_table()}).urls["gateway"]
    monkeypatch.setenv("SSL_CERT_FILE", str(stack.pki.ca))
    sandbox = SandboxSync.create("python:3.11", connection_config=sdk_config(url, KEYS["a"]))
    assert sandbox.is_healthy()
    sandbox.close()


def test_http2_caller_that_stops_reading_frees_the_server(start, faulty, cleanup):
    released = threading.Event()

    def endless(request):
        request.send_response(200)
        request.end_headers()
        try:
            while True:
                request.wfile.write(bytes(1 << 16))
        finally:
            released.set()

    faulty.behave = endless
    sandgate = start(gateway={"client_timeout_seconds": 1}, upstream={"url": faulty.url})
    a = cleanup(client(sandgate, "a", http1=False, http2=True))
    with a.stream("GET", "/v1/sandboxes/s/proxy/80/") as answer:
        assert released.wait(10)
        with pytest.raises(httpx.RemoteProtocolError):
            answer.read()


def test_http2_without_tls(stack, sandbox, cleanup):
    a = cleanup(client(stack.sandgate, "a", http1=False, http2=True))
    answer = a.get(f"/v1/sandboxes/{sandbox}")
    assert (answer.http_version, answer.json()["id"]) == ("HTTP/2", sandbox)


def test_tls_towards_servers(stack, in_front, sandbox, tmp_path, cleanup):
    """The server has no TLS of its own, so another gateway provides it."""
    url = in_front(gateway={"tls": stack.pki.tls_table()}).urls["gateway"]
    for name, trust, status in (("ca", {"ca_file": str(stack.pki.ca)}, 200), ("system", {}, 502)):
        (tmp_path / name).mkdir()
        tenants = {"file": "../tenants.toml"}
        outer = Sandgate(
            tmp_path / name, gateway={}, upstream={"url": url, **trust}, tenants=tenants
        )
        answer = cleanup(client(cleanup(outer), "a")).get(f"/v1/sandboxes/{sandbox}")
        assert answer.status_code == status
    assert refusal(answer) == (502, "UPSTREAM_UNREACHABLE")
    outer.await_log("UnknownIssuer")
