"""Sandbox traffic that goes straight to the pod, compared with the same through the real server."""

import json
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from opensandbox.sync.sandbox import SandboxSync
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as websocket

from lab.controller.names import ENDPOINTS
from lab.opensandbox import sdk_config
from lab.process import eventually, free_port
from lab.sandgate import KEY_HEADER, run, write_tenants
from sockets import unread_from
from support import (
    KEYS,
    UNDISTURBED,
    FaultyServer,
    client,
    collection,
    connect,
    create,
    exchange,
    head,
    manifest,
    read_all,
    refusal,
    shout,
    tenant,
)

TOKEN = "OpenSandbox-Secure-Access"
SECURED = {"opensandbox.io/secure-access-token": "right"}
# Loopback too, but not in the range of the pods.
OUTSIDE = "127.1.0.1"


@pytest.fixture
def http(direct, cleanup):
    return cleanup(client(direct, "a"))


def went_direct(sandgate, answer):
    return sandgate.record(request_id=answer.headers["X-Request-ID"]).get("direct", False)


def comparable(answer):
    """Without what says which way it came, and what the server adds by itself."""
    top, _, body = answer.partition("\r\n\r\n")
    status, *lines = top.split("\r\n")
    fields = sorted(
        (name.lower(), value) for name, _, value in (it.partition(": ") for it in lines)
    )
    if ("transfer-encoding", "chunked") in fields:
        body = "".join(re.split(r"(?:^|\r\n)[0-9A-Fa-f]+\r\n", body))[:-2]
    own = {"date", "deprecation", "server", "vary", "content-length", "transfer-encoding"}
    fields = [it for it in fields if it[0] not in own]
    if '"sha256"' in body:
        body = json.loads(body)
        own = {"connection", "x-forwarded-host", "accept", "accept-encoding", "user-agent"}
        body["headers"] = sorted(it for it in body["headers"] if it[0] not in own)
    elif '"code"' in body:
        body = json.loads(body)["code"]
    return status.split()[1], fields, body


HEADERS = [
    *(f"{name}: x" for name in ("Authorization", "Cookie", TOKEN, "Forwarded", "X-Real-IP", "TE")),
    *("OpenSandbox-Access-Renew: skip", "OpenSandbox-Skip-Activity: 1", "Proxy-Authorization: x"),
    *("X-Forwarded-For: 192.0.2.1", "X-Forwarded-Port: 1", "Connection: X-Hop", "X-Hop: 1"),
    *("X-EXECD-ACCESS-TOKEN: kept", "OPENSANDBOX-EGRESS-AUTH: kept", "Range: bytes=0-1"),
]
PATHS = ["", "/", "//a", "/a//b/", "/a%2Fb/%7E%25;c=d", "/%2Fa", "/%ff", "/a?", "?x", "/caf%C3%A9"]
PATHS += ["/a?x=1&x=%20+&flag&y=%ff&z=../..", "/download?mib=1", "/events?pause=0"]
REPLIES = [f"302&location={to}" for to in ("/in", "in", "//example.com/", "http://example.com/a")]
REPLIES += ["302&location=/v1/sandboxes/{id}/proxy/44772/again", "204", "304", "404&body=none"]
REPLIES += ["500&body=x&x-app=1&keep-alive=x&proxy-authenticate=x", "401&www-authenticate=Basic"]
CASES = [("GET", path, [], b"") for path in PATHS + [f"/reply?status={it}" for it in REPLIES]]
CASES += [("GET", "/", HEADERS, b""), ("POST", "/", [], b"")]
for verb in ("GET", "POST", "PUT", "PATCH", "DELETE"):
    CASES += [(verb, "/", ["Content-Length: 3", "Content-Type: a/b"], b"abc")]
    CASES += [(verb, "/", ["Transfer-Encoding: chunked"], b"3\r\nabc\r\n0\r\n\r\n")]


@pytest.mark.parametrize("version", ["/v1", ""])
def test_both_ways_give_the_same_answers(stack, direct, annotate, sandbox, version):
    annotate(sandbox, {})
    cases = [(44772, *case) for case in CASES] + [(free_port(), "GET", "/", [], b"")]
    for port, method, path, lines, body in cases:
        id, target = uuid.uuid4().hex, f"{version}/sandboxes/{sandbox}/proxy/{port}{path}"
        lines = [*lines, "Connection: close", f"X-Request-ID: {id}"]
        request = head(target.format(id=sandbox), *lines, method=method) + body
        ours, theirs = (comparable(exchange(it, request)) for it in (direct, stack.sandgate))
        assert ours == theirs, target
        assert direct.record(request_id=id)["direct"]


def outcome(sandgate, path, headers):
    url = f"ws{sandgate.urls['gateway'].removeprefix('http')}{path}"
    headers = {KEY_HEADER: KEYS["a"], "Cookie": "secret", **headers}
    with websocket(url, additional_headers=headers, subprotocols=["tty"], proxy=None) as socket:
        try:
            handshake = socket.recv()
        except ConnectionClosed as closed:
            return closed.rcvd.code
        socket.send("x" * 100_000)
        return socket.subprotocol, socket.recv(), "secret" in handshake, "right" in handshake


def test_secure_access_and_websockets_are_the_same_both_ways(stack, direct, annotate, a, http):
    proxy = annotate(id := create(a), SECURED)
    for headers, status in (({}, 401), ({TOKEN: "wrong"}, 401), ({TOKEN: "right"}, 200)):
        ours, theirs = (it.get(proxy, headers=headers) for it in (http, a))
        assert ours.status_code == theirs.status_code == status and "right" not in ours.text
        assert status == 200 or ours.json() == theirs.json()
    denied = {"name": id, "rules": ["secure-access"], "decision": "deny"}
    eventually(lambda: len(direct.records(**denied)) == 2, 5)

    right, closed = {TOKEN: "right"}, proxy.replace("44772", str(free_port()))
    for path, headers, expected in (
        (f"{proxy}/shout", right, ("tty", "X" * 100_000, False, False)),
        (f"{proxy}/shout", {}, 1008),
        (f"{proxy}/no-websocket-here", right, 1008),
        (f"{closed}/shout", right, 1011),
    ):
        assert outcome(direct, path, headers) == outcome(stack.sandgate, path, headers) == expected
    assert direct.record(status=101, rules=["secure-access"])["decision"] == "deny"


def test_only_the_callers_namespace_is_searched(stack, direct, proxy, sandbox, http, cleanup):
    b = cleanup(client(direct, "b"))
    assert went_direct(direct, http.get(proxy))
    nobodys = str(uuid.uuid4())
    foreign, missing = b.get(proxy), b.get(proxy.replace(sandbox, nobodys))
    assert (foreign.status_code, foreign.text.replace(sandbox, nobodys)) == (404, missing.text)
    assert http.get(proxy.replace(sandbox, sandbox.upper())).status_code == 404
    assert direct.record(name=sandbox, tenant="b")["rules"] == ["foreign-sandbox"]


def test_address_outside_the_ranges_is_never_dialled(stack, direct, annotate, a, http, faulty):
    id = create(a)
    port = faulty.server_port

    def call(annotations):
        annotate(id, annotations)
        return http.get(f"/v1/sandboxes/{id}/proxy/{port}/")

    for address, expected in (("127.0.0.1", 200), (OUTSIDE, 502), ("127.0.0.1", 200)):
        stack.kubelet.move("ns-a", id, address, serve=False)
        assert call({}).status_code == expected
    answer = call(UNDISTURBED | {ENDPOINTS: '["localhost"]'})
    assert refusal(answer) == (502, "ADDRESS_NOT_ALLOWED") and len(faulty.requests) == 2
    eventually(lambda: len(direct.records(name=id, rules=["pod-range"])) == 2)


def test_nothing_passes_the_servers_proxy(stack, direct, annotate, a, http):
    idling = annotate(create(a), {"sandbox.opensandbox.io/idle-policy": "{}"})
    paused = annotate(create(a), UNDISTURBED | {ENDPOINTS: "[]"})
    # With no id label, it is not in the watch.
    stack.cluster.create(collection("ns-a"), manifest("by-hand"))
    stack.kubelet.pod("ns-a", "by-hand")
    unseen, missing = annotate("by-hand", {}), f"/v1/sandboxes/{uuid.uuid4()}/proxy/44772"
    from_template = "/v1/sandboxes/fsb-0123456789ab/proxy/44772"
    for path, status in ((idling, 200), (unseen, 200), (paused, 404), (missing, 404)):
        ours = http.get(f"{path}/ours")
        assert ours.status_code == a.get(f"{path}/theirs").status_code == status
        assert status == 200 or ours.json()["code"] == a.get(path).json()["code"]
    assert http.get(f"{from_template}/ours").status_code == 404
    log = stack.server.log.read_text()
    assert "/44772/theirs" in log and "/44772/ours" not in log


def test_renewal_on_access(stack, a, http):
    def end(id):
        return datetime.fromisoformat(a.get(f"/v1/sandboxes/{id}").json()["expiresAt"])

    renews = {"extensions": {"access.renew.extend.seconds": "1800"}}
    skipped, longer = create(a, **renews), create(a, timeout=7200, **renews)
    plain, renewed = create(a), create(a, **renews)
    before = {id: end(id) for id in (skipped, longer, plain)}
    for id in (skipped, longer, plain, renewed):
        headers = {"OpenSandbox-Access-Renew": "skip"} if id == skipped else {}
        for _ in range(3):
            http.get(f"/v1/sandboxes/{id}/proxy/44772/", headers=headers).raise_for_status()
    eventually(lambda: end(renewed) - datetime.now(UTC) > timedelta(minutes=29))
    assert {id: end(id) for id in before} == before
    assert stack.server.log.read_text().count(f"{renewed}/renew-expiration") == 1


def test_sdk_streams_and_revocation(direct, http, proxy):
    config = sdk_config(direct.urls["gateway"], KEYS["a"])
    made = SandboxSync.create("python:3.11", connection_config=config)
    eventually(lambda: made.is_healthy() and direct.records(name=made.id, direct=True))
    made.close()
    assert http.put(proxy, content=iter([bytes(1 << 20)] * 50)).json()["size"] == 50 << 20
    assert len(http.get(f"{proxy}/download?mib=50").content) == 50 << 20

    tenants = direct.tenants_file.read_text()
    with shout(direct, proxy) as socket, http.stream("GET", f"{proxy}/events?pause=3600") as events:
        lines = events.iter_raw()
        assert socket.recv() and next(lines) == b"data: first\n\n"
        write_tenants(direct.tenants_file, [tenant("b")])
        with pytest.raises(ConnectionClosed):
            socket.recv(2)
        with pytest.raises(Exception, match="incomplete chunked read"):
            next(lines)
    direct.tenants_file.write_text(tenants)
    eventually(lambda: http.get(proxy).is_success)


@pytest.fixture(scope="module")
def mocked(annotate, a):
    """The id of a sandbox for a mock to play."""
    annotate(id := create(a), {})
    return id


@pytest.fixture
def mock(stack, mocked, cleanup):
    """It listens at that sandbox's address."""
    return cleanup(FaultyServer(stack.kubelet.address("ns-a", mocked)))


@pytest.fixture
def path(mocked, mock):
    return f"/v1/sandboxes/{mocked}/proxy/{mock.server_port}/"


def raw(data):
    return lambda request: (request.wfile.write(data), request.hang_up())


@pytest.mark.parametrize("http2", [False, True])
def test_head_and_options_reach_the_sandbox(direct, mock, path, cleanup, http2):
    http = cleanup(client(direct, "a", http1=not http2, http2=http2))
    # This mock sends the body even for a HEAD, as careless servers do.
    mock.behave = lambda request: request.answer(200, {"method": request.command}, Allow="GET")
    headed, options = http.head(path), http.options(path)
    length = len(json.dumps({"method": "HEAD"}))
    assert (headed.headers["Content-Length"], headed.content) == (str(length), b"")
    assert (options.headers["Allow"], options.json()) == ("GET", {"method": "OPTIONS"})
    refused = http.head("/health")
    assert (refused.status_code, refused.content) == (405, b"")
    assert int(refused.headers["Content-Length"]) > 0
    assert http.get("/health").status_code == 200


def await_early_answer(mock):
    """Until the mock has sent it and the gateway has read it."""
    assert mock.sent_early.wait(10)
    eventually(lambda: not unread_from(mock.server_address), 10)


def test_upload_arrives_whole_after_an_early_answer(direct, mock, path):
    sizes = []
    mock.behave = lambda request: sizes.append(len(request.body))
    for size in (2000, 20_000_000):
        for framing in (
            "Content-Length: 0\r\n\r\n",
            "Content-Length: 2\r\n\r\nok",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nX-Trailer: 1\r\n\r\n",
        ):
            mock.early = f"HTTP/1.1 202 Accepted\r\n{framing}".encode()
            mock.sent_early.clear()
            with connect(direct.urls["gateway"]) as connection:
                lines = f"Content-Length: {size}", "Connection: close"
                connection.sendall(head(path, *lines, method="PUT") + bytes(1000))
                eventually(lambda: not unread_from(connection.getsockname()), 10)
                # The gateway reads a small body whole before it calls the sandbox.
                if size > 16 << 10:
                    await_early_answer(mock)
                connection.sendall(bytes(size - 1000))
                answer = read_all(connection)
            assert answer.startswith("HTTP/1.1 202") and answer.endswith(framing[-4:])
            assert eventually(lambda: sizes and [sizes.pop()]) == [size]


def test_upload_goes_on_while_an_early_answer_waits_for_its_caller(http, mock, path):
    size = 24 << 20

    def both_at_once(request):
        answer = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % size + bytes(size)
        with ThreadPoolExecutor() as pool:
            pool.submit(request.wfile.write, answer)
            while request.rfile.readline() not in (b"0\r\n", b""):
                pass
        request.hang_up()

    mock.behave = both_at_once
    # httpx reads only after it has sent.
    assert len(http.post(path, content=iter([bytes(size)]), timeout=20).content) == size


def test_upload_that_breaks_after_an_early_answer_is_no_success(direct, mock, path):
    mock.early, mock.behave = b"HTTP/1.1 204 No Content\r\n\r\n", lambda _: time.sleep(5)
    with connect(direct.urls["gateway"]) as connection:
        connection.sendall(head(path, "Transfer-Encoding: chunked", method="PUT") + b"1\r\nx\r\n")
        await_early_answer(mock)
        connection.sendall(b"no size\r\n")
        assert read_all(connection).startswith("HTTP/1.1 400")


def test_answer_that_breaks_off_arrives_as_far_as_it_came(direct, mock, path):
    for framing in (b"Content-Length: 20\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n4\r\n"):
        mock.behave = raw(b"HTTP/1.1 200 OK\r\n" + framing + b"last")
        assert all(exchange(direct, head(path)).rstrip().endswith("last") for _ in range(8))


@pytest.mark.parametrize(
    "framed",
    [
        b"Content-Length: 2, 2\r\n\r\nok",
        b"Content-Length: 2\r\nContent-Length: 2\r\n\r\nok",
        b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    ],
)
def test_answer_framed_twice_reaches_the_caller_framed_once(direct, mock, path, framed):
    mock.behave = raw(b"HTTP/1.1 200 OK\r\n" + framed)
    answer = exchange(direct, head(path, "Connection: close"))
    framing = re.findall(r"(?i)(?:content-length|transfer-encoding): (.*)\r", answer)
    assert (framing, answer.split("\r\n\r\n", 1)[1]) in [
        (["2"], "ok"),
        (["chunked"], "2\r\nok\r\n0\r\n\r\n"),
    ]


def test_get_is_repeated_only_on_a_reused_connection(direct, http, mock, path):
    mock.behave = raw(b"")
    assert (http.get(path).status_code, len(mock.requests)) == (502, 1)
    mock.behave = lambda request: request.hang_up() if request.served else request.answer(200)
    assert ([http.get(path).status_code for _ in range(2)], len(mock.requests)) == ([200] * 2, 4)
    http.get(path)
    mock.behave, before = raw(b""), len(mock.requests)
    assert (outcome(direct, path, {}), len(mock.requests)) == (1011, before + 1)


def test_sandbox_that_misbehaves_gets_a_502_and_no_write_twice(http, mock, path):
    for data in (
        b"",
        b"nonsense\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * (1 << 20),
    ):
        mock.behave, before = raw(data), len(mock.requests)
        assert refusal(http.post(path, content=b"x")) == (502, "BACKEND_RESPONSE_FAILED")
        assert len(mock.requests) == before + 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('sandbox_traffic = "direct"', "add `[kubernetes]`"),
        ('sandbox_traffic = "pods"', "`server` or `direct`"),
        ('pod_cidrs = ["10.0.0.0/8"]', 'set `sandbox_traffic = "direct"`'),
        ('pod_cidrs = ["10.0.0.1"]', 'write it like "10.244.0.0/16"'),
        ('pod_cidrs = ["10.244.0.0/8"]', "bits beyond the prefix"),
        ('pod_cidrs = ["::ffff:10.0.0.0/104"]', "an IPv4 range"),
    ],
)
def test_mistakes_in_the_configuration(tmp_path, lines, message):
    (config := tmp_path / "sandgate.toml").write_text(f'[gateway]\nlisten = "127.0.0.1:1"\n{lines}')
    checked = run("check", "--config", config)
    assert checked.returncode == 1 and message in checked.stderr and ":3" in checked.stderr
