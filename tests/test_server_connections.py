"""All tenants share the connections to a server, and none can spoil one for another."""

import select
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from lab.process import eventually
from support import client, connect, exchange, head, read_all, statuses

WRITE_BY_B = head("/v1/sandboxes/none/pause", "Connection: close", method="POST", name="b")
OK, UNFINISHED = b"HTTP/1.1 200 OK\r\n", b"Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n"


def answer(listener, data):
    """Takes the next call, and leaves its connection open."""
    pod = listener.accept()[0]
    pod.settimeout(10)
    pod.recv(1 << 16)
    pod.sendall(data)
    return pod


def test_call_that_crashes_in_the_server_fails_no_other_tenants_write(sandbox, in_front):
    """The server overflows on this date. It answers 500, and then hangs up."""
    body = b'{"expiresAt": "0001-01-01T00:00:00+23:00"}'
    fields = "Content-Type: application/json", f"Content-Length: {len(body)}"
    crash = head(f"/v1/sandboxes/{sandbox}/renew-expiration", *fields, method="POST") + body
    assert statuses(exchange(in_front(), crash + WRITE_BY_B)) == ["500", "404"]


@pytest.mark.parametrize("route", ["proxy/18080/", "networkpolicy", "credential-vault"])
def test_sandbox_that_stays_on_after_its_answer_holds_nothing(
    sandbox, address, in_front, route, cleanup
):
    """The server passes the length on, and then waits for the last chunk."""
    sandgate = in_front()
    a, b = (cleanup(client(sandgate, name)) for name in "ab")
    sidecar = cleanup(socket.create_server((address, 18080)))
    sidecar.settimeout(10)
    asking = cleanup(ThreadPoolExecutor()).submit(a.get, f"/v1/sandboxes/{sandbox}/{route}")
    with answer(sidecar, OK + b"Content-Length: 2\r\n" + UNFINISHED) as pod:
        assert asking.result().text == "{}"
        assert b.get("/v1/sandboxes", timeout=10).status_code == 200
        assert read_all(pod) == ""


def test_sandbox_that_cuts_its_answer_fails_no_other_tenants_write(app, in_front, cleanup):
    """The server ends such an answer as if it were whole, and then hangs up."""
    listener, path = app
    caller = cleanup(connect(in_front().urls["gateway"]))
    # Together, so that the second is sent on before the gateway can hear of the hang-up.
    caller.sendall(head(path) + WRITE_BY_B)
    answer(listener, OK + UNFINISHED).close()
    assert statuses(read_all(caller)) == ["200", "404"]


def test_sandbox_that_cuts_its_answer_gets_no_uncounted_call(app, in_front, cleanup):
    """The server would start on a call that waits on that connection, and only then hang up."""
    listener, path = app
    caller = cleanup(connect(in_front().urls["gateway"]))
    caller.sendall(head(path) + head(path, "Connection: close"))
    with answer(listener, OK + b"Content-Length: 2\r\n" + UNFINISHED):
        time.sleep(0.5)
    answer(listener, b"HTTP/1.1 204 No Content\r\n\r\n").close()
    listener.settimeout(1)
    with pytest.raises(TimeoutError):
        listener.accept()
    assert statuses(read_all(caller)) == ["200", "204"]


@pytest.mark.parametrize("calls", ["to a sandbox", "that fail", "that are given up"])
def test_calls_use_up_no_ports(start, faulty, cleanup, calls):
    """A connection that was closed in the usual way would keep its port for a minute."""
    ports, status = set(), 500 if calls == "that fail" else 200

    def behave(request):
        ports.add(request.client_address[1])
        # As the real server, it writes nothing to a peer that has left.
        if calls == "that are given up" and select.select([request.connection], [], [], 1)[0]:
            return request.hang_up()
        request.answer(status)

    faulty.behave = behave
    a = cleanup(client(start(gateway={}, upstream={"url": faulty.url}), "a"))
    path = "/sandboxes/x/" + ("proxy/1" if calls == "to a sandbox" else "pause")
    for body in [b"", bytes(10_000)] * 10:
        if calls == "that are given up":
            with pytest.raises(httpx.ReadTimeout):
                a.post(path, content=body, timeout=0.1)
        else:
            assert a.post(path, content=body).status_code == status
    ends = {f"0100007F:{port:04X} 0100007F:{faulty.server_port:04X}" for port in ports}
    assert len(ends) > 10

    def are_gone():
        table = Path("/proc/net/tcp").read_text()
        return not any(it in table for it in ends)

    eventually(are_gone, 5)
