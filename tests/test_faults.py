"""Servers and callers that are down, slow or out of bounds."""

import signal
import socket
import threading
import time

import httpx
import pytest

from lab.process import eventually, free_port
from sockets import peer_has_closed
from support import bare_create, client, connect, exchange, head, read_all, refusal

PROXY = "/sandboxes/x/proxy/80"


@pytest.fixture
def impatient(start, faulty):
    gateway = {"header_timeout_seconds": 1, "client_timeout_seconds": 1}
    upstream = {"url": faulty.url, "request_timeout_seconds": 1, "long_timeout_seconds": 3}
    return start(gateway=gateway, upstream=upstream)


@pytest.fixture
def http(impatient, cleanup):
    return cleanup(client(impatient, "a"))


def test_server_that_is_down_gives_502_and_leaves_sandgate_ready(start, cleanup):
    sandgate = start(gateway={}, upstream={"url": f"http://127.0.0.1:{free_port()}"})
    answer = cleanup(client(sandgate, "a")).post("/v1/sandboxes", json={})
    assert refusal(answer) == (502, "UPSTREAM_UNREACHABLE")
    assert "127.0.0.1" not in answer.text
    assert sandgate.probe("/readyz") == 200


def test_diagnostics_name_the_request_its_operation_and_its_tenant(impatient, faulty, http):
    faulty.behave = lambda request: request.hang_up()
    assert http.delete("/v1/sandboxes/x", headers={"X-Request-ID": "r-7"}).status_code == 502
    impatient.await_log("a request to the server failed")
    [line] = (it for it in impatient.log.read_text().splitlines() if "server failed" in it)
    assert 'request{id="r-7" operation="sandbox.delete" tenant="a"}' in line


def test_frozen_server_gives_504(stack, in_front, cleanup):
    a = cleanup(client(in_front(upstream={"request_timeout_seconds": 1}), "a"))
    eventually(lambda: a.get("/v1/sandboxes").status_code == 200)
    stack.server.child.send_signal(signal.SIGSTOP)
    try:
        assert refusal(a.get("/v1/sandboxes")) == (504, "UPSTREAM_TIMEOUT")
    finally:
        stack.server.child.send_signal(signal.SIGCONT)
    eventually(lambda: a.get("/v1/sandboxes").status_code == 200)


def test_create_may_take_longer_than_other_calls(faulty, http):
    faulty.behave = lambda request: (time.sleep(1.7), request.answer(202))
    assert http.post("/v1/sandboxes", json={}).status_code == 202
    assert refusal(http.delete("/v1/sandboxes/x")) == (504, "UPSTREAM_TIMEOUT")
    assert len(faulty.requests) == 2


def test_sandbox_that_never_answers_an_upload_gives_504(faulty, http):
    faulty.behave = lambda request: time.sleep(10)
    assert refusal(http.post(PROXY, content=b"data")) == (504, "UPSTREAM_TIMEOUT")


def test_upload_may_take_longer_than_any_timeout(faulty, http):
    faulty.behave = lambda request: request.answer(200, {"size": len(request.body)})
    drip = (time.sleep(0.4) or b"x" for _ in range(10))
    assert http.post(PROXY, content=drip, headers={"Content-Length": "10"}).json() == {"size": 10}


def test_get_of_unknown_length_is_limited(a, proxy):
    def get(size, **headers):
        return a.request("GET", proxy, content=iter([bytes(size)]), headers=headers)

    assert get(16384).json()["size"] == 16384
    assert refusal(get(16385)) == (413, "BODY_TOO_LARGE")
    assert get(16385, **{"Content-Length": "16385"}).json()["size"] == 16385


def test_get_of_unknown_length_that_stalls_gets_408(impatient, cleanup):
    callers = [cleanup(connect(impatient.urls["gateway"])) for _ in range(10)]
    for caller in callers:
        caller.sendall(head(PROXY, "Transfer-Encoding: chunked") + b"1\r\nx\r\n")
    assert {caller.recv(12) for caller in callers} == {b"HTTP/1.1 408"}


def test_get_survives_a_connection_closed_as_it_is_reused(faulty, http):
    faulty.behave = lambda request: request.hang_up() if request.served else request.answer(200)
    for _ in range(6):
        assert http.get("/v1/sandboxes/x").status_code == 200
    assert len(faulty.requests) > 6


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/v1/sandboxes", b"{}"),
        ("POST", "/v1/sandboxes/x/pause", None),
        ("DELETE", "/v1/sandboxes/x", None),
        ("PUT", PROXY, b"data"),
        ("POST", PROXY, None),
    ],
)
def test_write_is_never_replayed(faulty, http, method, path, body):
    http.get("/v1/sandboxes/x")
    faulty.behave = lambda request: request.hang_up()
    assert refusal(http.request(method, path, content=body)) == (502, "UPSTREAM_FAILED")
    assert [request[0] for request in faulty.requests] == ["GET", method]


def test_answer_that_is_cut_short_does_not_look_whole(impatient, faulty, http):
    def half(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n")
        request.hang_up()

    faulty.behave = half
    with pytest.raises(httpx.RemoteProtocolError):
        http.get(PROXY)
    with pytest.raises(ConnectionResetError):
        exchange(impatient, head(PROXY).replace(b"HTTP/1.1", b"HTTP/1.0"))


def test_http_1_0_caller_gets_all_of_an_answer_with_no_length(impatient, faulty):
    def whole(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 500_000)
        request.hang_up()

    faulty.behave = whole
    with connect(impatient.urls["gateway"]) as connection:
        connection.sendall(head(PROXY).replace(b"HTTP/1.1", b"HTTP/1.0"))
        # Most of the answer is then still in the gateway's socket.
        eventually(lambda: peer_has_closed(connection), 10)
        assert read_all(connection).endswith("\r\n\r\n" + "x" * 500_000)


def test_upload_reaches_a_slow_server_that_answered_early(start, faulty, cleanup):
    tails = []

    def read_slowly(request):
        request.answer(202)
        tail = b""
        while not tail.endswith(b"0\r\n\r\n") and (more := request.rfile.read1(1 << 16)):
            tail = (tail + more)[-5:]
            time.sleep(0.005)
        tails.append(tail)

    faulty.behave = read_slowly
    a = cleanup(client(start(gateway={}, upstream={"url": faulty.url}), "a"))
    assert a.put(PROXY, content=iter([bytes(8 << 20)])).status_code == 202
    assert eventually(lambda: tails, 10) == [b"0\r\n\r\n"]


def test_server_that_refuses_our_key_during_an_upload_gives_503(impatient, faulty):
    def refuse(request):
        message = b"Authentication credentials are invalid. Check your API key and try again."
        body = b'{"code":"INVALID_API_KEY","message":"%b"}' % message
        request.wfile.write(b"HTTP/1.1 401 No\r\nContent-Length: %d\r\n\r\n" % len(body))
        time.sleep(0.1)
        request.wfile.write(body)

    faulty.behave = refuse
    request = head(PROXY, "Transfer-Encoding: chunked", method="PUT") + b"1\r\nx\r\n"
    assert "TENANT_NOT_READY" in exchange(impatient, request)


def test_header_limit(impatient, faulty, http):
    assert http.get("/v1/sandboxes", headers={"X-Big": "x" * 31_000}).status_code == 200
    over = http.get("/v1/sandboxes", headers={"X-Big": "x" * 33_000})
    assert refusal(over) == (431, "HEADERS_TOO_LARGE")
    assert "32768 bytes" in over.text
    assert " 431 " in exchange(impatient, head("/v1/sandboxes", f"X-Big: {'x' * 1_000_000}"))
    eventually(lambda: len(impatient.records(status=431, rules=["limit"])) == 2, 5)
    assert len(faulty.requests) == 1


def test_body_limit(faulty, http):
    assert http.post("/v1/sandboxes", content=b"{}".ljust(1 << 20)).status_code == 200
    endless = (bytes(1 << 16) for _ in range(1000))
    for body in (bytes((1 << 20) + 1), bytes(30 << 20), endless):
        assert refusal(http.post("/v1/sandboxes", content=body)) == (413, "BODY_TOO_LARGE")
    assert len(faulty.requests) == 1


@pytest.mark.parametrize(("path", "status"), [("/v1/pools", 403), ("/unknown", 404)])
def test_refusal_that_leaves_a_body_unread_announces_the_close(impatient, path, status):
    answer = exchange(impatient, head(path, "Content-Length: 2", method="POST"))
    assert answer.startswith(f"HTTP/1.1 {status} ") and "connection: close" in answer


@pytest.mark.parametrize("path", ["/v1/sandboxes", PROXY])
def test_body_that_was_read_keeps_the_connection(http, path):
    assert "connection" not in http.post(path, content=b"{}").raise_for_status().headers


def test_conflicting_framing_smuggles_nothing(impatient, faulty):
    smuggled = head("/v1/sandboxes/smuggled")
    both = [f"Content-Length: {5 + len(smuggled)}", "Transfer-Encoding: chunked"]
    answer = exchange(
        impatient, head("/v1/sandboxes/s/pause", *both, method="POST") + b"0\r\n\r\n" + smuggled
    )
    assert answer.count("HTTP/1.1 ") == 1
    for lines in (
        ["Content-Length: 0", f"Content-Length: {len(smuggled)}"],
        ["Transfer-Encoding: gzip, chunked", "Connection: close"],
    ):
        assert " 400 " in exchange(impatient, head(PROXY, *lines, method="POST") + smuggled)
    unframed = [f"Content-Length: {len(smuggled)}", "Connection: close, Content-Length"]
    assert " 200 " in exchange(impatient, head(PROXY, *unframed) + smuggled)
    assert [path for _, path, _ in faulty.requests] == ["/v1/sandboxes/s/pause", PROXY]


@pytest.mark.parametrize(
    "data",
    [
        b"GET /v1/sandboxes HTTP/1.1\r\nHost: unfinished",
        head("/v1/sandboxes", "Content-Length: 9", method="POST") + b"half",
        head(PROXY, "Content-Length: 9", method="POST") + b"half",
    ],
    ids=["head", "api body", "upload"],
)
def test_slow_caller_gets_408(impatient, faulty, data):
    faulty.behave = lambda request: request.hang_up()
    answer = exchange(impatient, data)
    assert answer.startswith("HTTP/1.1 408 ") and "REQUEST_TIMEOUT" in answer
    assert impatient.record(status=408)["rules"] == ["limit"]


def test_silent_caller_is_dropped_but_an_idle_one_is_kept(impatient):
    with connect(impatient.urls["gateway"]) as idle:
        idle.sendall(head("/v1/sandboxes"))
        assert exchange(impatient, b"") == ""
        time.sleep(1)
        idle.sendall(head("/v1/sandboxes", "Connection: close"))
        assert read_all(idle).count("HTTP/1.1 200 ") == 2


def test_caller_that_stops_reading_frees_the_server(impatient, faulty):
    freed = threading.Event()

    def flood(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with pytest.raises(ConnectionError):
            for _ in range(256):
                request.wfile.write(bytes(1 << 20))
        freed.set()

    faulty.behave = flood
    with connect(impatient.urls["gateway"]) as connection:
        connection.sendall(head(PROXY))
        assert freed.wait(10)


def test_write_is_recorded_when_its_caller_hangs_up(start, faulty):
    hung_up = threading.Semaphore(0)
    faulty.behave = lambda request: (
        hung_up.acquire(timeout=20),
        request.answer(202, {"id": "made"}),
    )
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    for count, request in enumerate((bare_create(), head("/v1/sandboxes/s/pause", method="POST"))):
        with connect(sandgate.urls["gateway"]) as connection:
            connection.sendall(request)
            eventually(lambda: len(faulty.requests) > count)  # noqa: B023
            connection.shutdown(socket.SHUT_WR)
            read_all(connection)
        hung_up.release()
    assert sandgate.record(operation="sandbox.create")["name"] == "made"
    record = sandgate.record(operation="sandbox.pause")
    assert (record["decision"], record.get("status")) == ("allow", None)
