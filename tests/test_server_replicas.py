"""Two real servers behind one name."""

import signal
import socket
import uuid
from urllib.parse import urlencode, urlsplit

import pytest

from lab.opensandbox import Server
from lab.process import eventually, free_port
from sockets import unread_from
from support import client, connect, exchange, head, statuses

HOSTS = ["127.0.0.2", "127.0.0.3"]
TOO_MANY_FIELDS = {f"x-{number}": "1" for number in range(110)}


@pytest.fixture
def servers(stack, tmp_path, cleanup):
    settings = {"port": free_port(), "tenants_file": stack.published}
    return [cleanup(Server(tmp_path, stack.cluster, host=host, **settings)) for host in HOSTS]


@pytest.fixture
def before_both(servers, in_front, tmp_path):
    (tmp_path / "hosts").write_text("".join(f"{host} servers.test\n" for host in HOSTS))
    # In a mount namespace of its own, sandgate resolves the name from our file.
    script = f'mount --bind {tmp_path}/hosts /etc/hosts && exec "$@"'
    under = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]

    def before_both(interval=3600, **upstream):
        url = servers[0].url.replace(HOSTS[0], "servers.test")
        upstream |= {"url": url, "check_interval_seconds": interval}
        sandgate = in_front(upstream=upstream, under=under)
        eventually(lambda: sandgate.log.read_text().count("requires a key") == 2)
        return sandgate

    return before_both


def ten_calls(http, servers):
    """Returns how many each server got."""
    path = f"/v1/snapshots?sandboxId={uuid.uuid4()}"
    for _ in range(10):
        http.get(path, timeout=10).raise_for_status()

    def counts():
        return [it.log.read_text().count(path) for it in servers]

    eventually(lambda: sum(counts()) == 10, 5)
    return counts()


def test_all_get_traffic_and_a_dead_one_is_skipped(servers, before_both, proxy, cleanup):
    a = cleanup(client(before_both(), "a"))
    assert ten_calls(a, servers) == [5, 5]
    servers[0].stop()
    # By the time that the gateway answers this, it has seen its connections to that server close.
    a.get("/v1/whoami").raise_for_status()
    assert [a.put(proxy, content=iter([b"abc"])).json()["size"] for _ in range(4)] == [3] * 4


def test_dead_one_counts_as_unusable(servers, before_both):
    sandgate = before_both(interval=1)

    def gauges():
        found = sandgate.metrics()
        return [found[f'sandgate_server_replicas{{state="{it}"}}'] for it in ("usable", "unusable")]

    eventually(lambda: gauges() == [2, 0], 10)
    servers[0].stop()
    eventually(lambda: gauges() == [1, 1], 10)


def test_unreadable_answer_of_a_sandbox_takes_none_out_of_use(servers, before_both, proxy, cleanup):
    a = cleanup(client(before_both(), "a"))
    assert a.get(f"{proxy}/reply", params={"status": "200"} | TOO_MANY_FIELDS).status_code == 502
    eventually(lambda: ten_calls(a, servers) == [5, 5], 10)


def test_one_that_is_being_checked_goes_before_one_that_is_silent(
    servers, before_both, proxy, cleanup
):
    sandgate = before_both()
    servers[0].stop()
    assert ten_calls(cleanup(client(sandgate, "a")), servers) == [0, 10]
    eventually(lambda: "cannot check" in sandgate.log.read_text())
    cleanup(socket.create_server((HOSTS[0], urlsplit(servers[0].url).port)))
    unreadable = head(f"{proxy}/reply?status=200&{urlencode(TOO_MANY_FIELDS)}")
    # An odd number, so that b's call meets each replica's turn.
    calls = head("/health") + unreadable + head("/v1/snapshots", "Connection: close", name="b")
    for _ in range(4):
        assert statuses(exchange(sandgate, calls)) == ["200", "502", "200"]


def test_while_one_is_checked_it_gets_no_call_and_shares_stay(
    app, proxy, servers, before_both, cleanup
):
    """The server hangs between its bad answer and the check that follows."""
    sandgate = before_both(proxy_capacity=2)
    listener, path = app
    caller = cleanup(connect(sandgate.urls["gateway"]))
    caller.sendall(head(path))
    pod = cleanup(listener.accept()[0])
    fields = "".join(f"{name}: {value}\r\n" for name, value in TOO_MANY_FIELDS.items())
    try:
        sandgate.child.send_signal(signal.SIGSTOP)
        pod.sendall(f"HTTP/1.1 204 No Content\r\n{fields}\r\n".encode())
        [hung] = eventually(lambda: [it for it in servers if path in it.log.read_text()])
        # It logs just before it sends.
        server_address = urlsplit(hung.url)
        eventually(lambda: unread_from((server_address.hostname, server_address.port)), 5)
        hung.child.send_signal(signal.SIGSTOP)
        sandgate.child.send_signal(signal.SIGCONT)
        assert caller.recv(12) == b"HTTP/1.1 502"

        assert sorted(ten_calls(cleanup(client(sandgate, "b")), servers)) == [0, 10]
        # The share of one server alone would be one stream.
        for _ in range(2):
            stream = cleanup(connect(sandgate.urls["gateway"]))
            stream.sendall(head(f"{proxy}/events?pause=60"))
            assert stream.recv(12) == b"HTTP/1.1 200"
    finally:
        for process in (sandgate, *servers):
            process.child.send_signal(signal.SIGCONT)
