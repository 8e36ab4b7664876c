"""Limits, the sharing of servers, and what metrics say about them."""

import collections
import select
import signal
import socket
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

from lab.opensandbox import Server
from lab.process import eventually
from lab.sandgate import KEY_HEADER, write_tenants
from support import client, connect, create, head, read_all, refusal, shout, tenant


def hold(sandgate, path, streams, name="a"):
    """Opens a stream, leaves it open, and returns its status."""
    connection = streams.enter_context(connect(sandgate.urls["gateway"]))
    connection.sendall(head(path, name=name))
    return int(connection.recv(12, socket.MSG_WAITALL)[9:])


def test_b_is_answered_while_a_holds_150_streams(in_front, proxy, cleanup):
    sandgate = in_front()
    a, b = (cleanup(client(sandgate, name)) for name in "ab")
    other = f"/v1/sandboxes/{create(b)}/proxy/44772/"
    with ExitStack() as streams:
        held = collections.Counter(
            hold(sandgate, f"{proxy}/events?pause=60", streams) for _ in range(150)
        )
        assert held == {200: 72, 429: 78}
        assert b.get(other, timeout=1).status_code == 200
        assert a.get("/v1/sandboxes").status_code == 200
        refused = a.get(proxy)
        assert (refusal(refused), refused.headers["Retry-After"]) == (
            (429, "TOO_MANY_REQUESTS"),
            "1",
        )
    eventually(lambda: a.get(proxy).status_code == 200, 5)


@pytest.mark.parametrize("way", ["hang-up", "timeout", "unread upload", "open stream"])
def test_call_that_is_given_up_counts_while_the_server_waits(app, proxy, in_front, cleanup, way):
    """With one place, the tenant's next call shows whether the first still has it."""
    upstream = {"proxy_capacity": 1, "long_timeout_seconds": 2}
    sandgate = in_front(gateway={"client_timeout_seconds": 1}, upstream=upstream)
    a = cleanup(client(sandgate, "a"))
    silent, path = app
    with silent:
        if way == "hang-up":
            with pytest.raises(httpx.ReadTimeout):
                a.get(path, timeout=1)
        elif way == "open stream":
            # All of the promised length, but not the end of the stream.
            with client(sandgate, "a", http1=False, http2=True) as caller:
                body = (bytes(20_000) if first else time.sleep(2) or b"" for first in (True, False))
                with suppress(httpx.TransportError):
                    caller.put(path, content=body, headers={"Content-Length": "20000"})
        else:
            body = bytes(50 << 20 if way == "unread upload" else 0)
            with suppress(httpx.TransportError):
                assert a.put(path, content=body).status_code == 504
        time.sleep(0.5)
        assert a.get(f"{proxy}/").status_code == 429
    eventually(lambda: a.get(f"{proxy}/").status_code == 200, 10)


def test_upload_that_breaks_off_is_cut_at_the_sandbox_and_still_counts(
    app, in_front, proxy, cleanup
):
    sandgate = in_front(upstream={"proxy_capacity": 1})
    listener, path = app
    with connect(sandgate.urls["gateway"]) as connection:
        connection.sendall(head(path, "Transfer-Encoding: chunked", method="PUT") + b"1\r\nx\r\n")
        pod = cleanup(listener.accept()[0])
    pod.settimeout(10)
    assert "\r\n0\r\n" not in read_all(pod)
    time.sleep(0.5)
    assert cleanup(client(sandgate, "a")).get(proxy).status_code == 429


def test_api_call_that_a_tenant_gives_up_counts_until_the_server_answers(stack, in_front, cleanup):
    sandgate = in_front(upstream={"api_capacity": 1})
    a, stranger = cleanup(client(sandgate, "a")), cleanup(client(sandgate))
    a.get("/v1/sandboxes").raise_for_status()
    stack.server.child.send_signal(signal.SIGSTOP)
    try:
        # The second gets the one place only if the first has not kept it.
        with pytest.raises(httpx.ReadTimeout):
            stranger.get("/health", timeout=1)
        eventually(lambda: sandgate.metrics()['sandgate_connections{listener="gateway"}'] == 1, 5)
        with pytest.raises(httpx.ReadTimeout):
            a.get("/v1/sandboxes", timeout=1)
        time.sleep(0.5)
        assert a.get("/v1/sandboxes", timeout=5).status_code == 429
    finally:
        stack.server.child.send_signal(signal.SIGCONT)
    eventually(lambda: a.get("/v1/sandboxes").status_code == 200, 10)


@pytest.mark.parametrize("framing", ["Transfer-Encoding: chunked", "Content-Length: 20000"])
def test_get_that_breaks_off_leaves_an_older_server_waiting_for_nothing(
    stack, app, proxy, in_front, tmp_path, cleanup, framing
):
    """Server 0.2.3 does not pass a GET's body on, and so would not notice."""
    older = cleanup(Server(tmp_path, stack.cluster, version="0.2.3", tenants_file=stack.published))
    sandgate = in_front(upstream={"url": older.url})
    cleanup(client(sandgate, "a")).get(f"{proxy}/").raise_for_status()
    listener, path = app
    listener.settimeout(1)
    with connect(sandgate.urls["gateway"]) as connection:
        connection.sendall(head(path, framing) + b"1\r\nx\r\n")
        # Until the call reaches the sandbox, which the chunked one must not.
        select.select([listener], [], [], 0.5 if "chunked" in framing else 10)
    if "chunked" in framing:
        with pytest.raises(TimeoutError):
            listener.accept()
    else:
        pod = cleanup(listener.accept()[0])
        pod.settimeout(10)
        assert read_all(pod).endswith("\r\n\r\n")


def test_rate_is_the_tenants_own_and_survives_a_reload(start, faulty, tmp_path, cleanup):
    slow = tenant("a", limits={"requests_per_second": 1, "burst_seconds": 4})
    write_tenants(tmp_path / "tenants.toml", [slow, tenant("b")])
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    a, b = (cleanup(client(sandgate, name)) for name in "ab")
    statuses = [a.get("/v1/sandboxes").status_code for _ in range(20)]
    assert statuses[:5] == [200] * 5 and statuses.count(429) >= 10
    assert {b.get("/v1/sandboxes").status_code for _ in range(20)} == {200}
    write_tenants(sandgate.tenants_file, [tenant("b"), slow])
    sandgate.record(operation="reload")
    assert 429 in [a.get("/v1/sandboxes").status_code for _ in range(4)]
    assert sandgate.metrics()['sandgate_limits_hit_total{limit="rate"}'] > 10


def test_streams_and_websockets_count_as_in_flight(in_front, proxy, tmp_path, cleanup):
    write_tenants(tmp_path / "tenants.toml", [tenant("a", limits={"max_in_flight": 2})])
    sandgate = in_front()
    a = cleanup(client(sandgate, "a"))
    with ExitStack() as streams:
        assert hold(sandgate, f"{proxy}/events?pause=60", streams) == 200
        with shout(sandgate, proxy):
            assert "max_in_flight" in a.get("/v1/sandboxes").json()["message"]
        eventually(lambda: a.get("/v1/sandboxes").status_code == 200, 5)


def test_wrong_keys_are_limited_without_locking_out_right_ones(start, faulty, cleanup):
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    guesser = cleanup(client(sandgate))
    eventually(
        lambda: (
            429
            in [
                guesser.get("/v1/sandboxes", headers={KEY_HEADER: "x"}).status_code
                for _ in range(50)
            ]
        )
    )
    assert cleanup(client(sandgate, "a")).get("/v1/sandboxes").status_code == 200
    assert guesser.get("/health").status_code == 200


def test_connections_in_use_are_capped_in_all_and_by_address(start, faulty, cleanup):
    faulty.behave = lambda _: time.sleep(20)
    sandgate = start(gateway={"max_connections": 6}, upstream={"url": faulty.url})
    port = int(sandgate.urls["gateway"].rpartition(":")[2])

    def is_served(source):
        before = len(faulty.requests)
        connection = cleanup(socket.create_connection(("127.0.0.1", port), 5, (source, 0)))
        connection.sendall(head("/v1/sandboxes"))
        eventually(
            lambda: len(faulty.requests) > before or select.select([connection], [], [], 0)[0]
        )
        return len(faulty.requests) > before

    assert [is_served("127.0.0.2") for _ in range(4)] == [True, True, True, False]
    assert [is_served(f"127.0.0.{host}") for host in range(3, 7)] == [True, True, True, False]
    assert sandgate.metrics()['sandgate_connections{listener="gateway"}'] == 6


def test_metrics_and_trace_context(in_front, proxy, cleanup):
    sandgate = in_front()
    a = cleanup(client(sandgate, "a"))
    trace = {
        "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01",
        "tracestate": "v=1",
        "x-request-id": "r-1",
    }
    assert trace.items() <= dict(a.get(proxy, headers=trace).json()["headers"]).items()
    series = len(sandgate.metrics())
    for number in range(20):
        a.get(f"{proxy}/{number}")
    metrics = sandgate.metrics()
    labels = 'source="gateway",operation="proxy.get"'
    assert metrics[f'sandgate_requests_total{{{labels},decision="allow",status="200"}}'] == 21
    assert metrics[f"sandgate_request_duration_seconds_count{{{labels}}}"] == 21
    assert len(metrics) == series


def test_large_bodies_are_rationed_and_public_routes_take_none(start, faulty, cleanup):
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    for _ in range(70):
        connection = cleanup(connect(sandgate.urls["gateway"]))
        connection.sendall(head("/v1/sandboxes/s/pause", "Content-Length: 1000000", method="POST"))
    a, b = (cleanup(client(sandgate, name)) for name in "ab")
    eventually(lambda: sandgate.metrics()['sandgate_limits_hit_total{limit="bodies"}'] == 24, 5)
    assert a.post("/v1/sandboxes", json={}).status_code == 200
    assert b.post("/v1/sandboxes", content=b"{}".ljust(100_000)).status_code == 200
    assert cleanup(client(sandgate)).request("GET", "/version", content=b"x").status_code == 400
