"""HTTP/2 callers, who decide for each stream how much they take and when."""

import itertools
import threading
import time
from contextlib import suppress

import pytest
from h2.connection import H2Connection
from h2.events import DataReceived, ResponseReceived, StreamEnded, StreamReset
from h2.settings import SettingCodes

from lab.process import eventually, resident_kib
from lab.sandgate import KEY_HEADER, write_tenants
from support import KEYS, client, connect, tenant

# The gateway streams the first one's answer, and holds the second one's whole.
PROXY, ENDPOINT = "/sandboxes/x/proxy/1", "/sandboxes/x/endpoints/1"


class Caller:
    """Tenant a. Each stream gets `window` bytes, and more only from `read_slowly`."""

    def __init__(self, sandgate, window):
        self.socket, self.h2, self.taken = connect(sandgate.urls["gateway"]), H2Connection(), 0
        self.h2.initiate_connection()
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.h2.increment_flow_control_window(1 << 30)
        self.events = self._events()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def get(self, path):
        self.stream = self.h2.get_next_available_stream_id()
        line = {":method": "GET", ":scheme": "http", ":authority": "x", ":path": path}
        self.h2.send_headers(self.stream, [*line.items(), (KEY_HEADER, KEYS["a"])], end_stream=True)
        self.socket.sendall(self.h2.data_to_send())

    def wait_for(self, *kinds):
        return next(event for event in self.events if isinstance(event, kinds))

    def read_slowly(self, pause):
        """Makes room for more, `pause` after each piece. Returns how the stream ended."""
        while type(event := self.wait_for(DataReceived, StreamEnded, StreamReset)) is DataReceived:
            time.sleep(pause)
            self.h2.acknowledge_received_data(event.flow_controlled_length, self.stream)
            self.socket.sendall(self.h2.data_to_send())
        return type(event)

    def _events(self):
        while data := self.socket.recv(1 << 16):
            for event in self.h2.receive_data(data):
                self.taken += len(event.data) if isinstance(event, DataReceived) else 0
                yield event
        pytest.fail("the connection closed")


def sized(size):
    """Each answer has a header value that no other has."""
    numbers, answer = itertools.count(), b"HTTP/1.1 200 OK\r\nN: %d\r\nContent-Length: %d\r\n\r\n"
    return lambda request: request.wfile.write(answer % (next(numbers), size) + bytes(size))


@pytest.mark.parametrize("window", [0, 1])
@pytest.mark.parametrize("path", [PROXY, ENDPOINT])
def test_answer_that_is_left_unread_counts_until_it_is_dropped(
    start, faulty, cleanup, tmp_path, path, window
):
    faulty.behave = sized(30_000)
    write_tenants(tmp_path / "tenants.toml", [tenant("a", limits={"max_in_flight": 1})])
    sandgate = start(gateway={"client_timeout_seconds": 3}, upstream={"url": faulty.url})
    a, caller = cleanup(client(sandgate, "a")), cleanup(Caller(sandgate, window))
    caller.get(path)
    caller.wait_for(ResponseReceived)
    assert a.get(PROXY).status_code == 429
    caller.wait_for(StreamReset)
    assert a.get(PROXY).status_code == 200


@pytest.mark.parametrize("path", [PROXY, ENDPOINT])
def test_steady_reader_may_take_longer_than_the_timeout(start, faulty, cleanup, path):
    faulty.behave = sized(100_000)
    sandgate = start(gateway={"client_timeout_seconds": 2}, upstream={"url": faulty.url})
    caller = cleanup(Caller(sandgate, window=4096))
    caller.get(path)
    assert (caller.read_slowly(0.2), caller.taken) == (StreamEnded, 100_000)


def test_slow_reader_gets_all_that_came_before_a_cut(start, faulty, cleanup):
    def cut(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n" + bytes(20_000))
        request.hang_up()

    faulty.behave = cut
    caller = cleanup(Caller(start(gateway={}, upstream={"url": faulty.url}), window=4096))
    caller.get(PROXY)
    assert (caller.read_slowly(0.2), caller.taken) == (StreamReset, 20_000)


def test_idle_connection_keeps_nothing_of_its_answers(start, faulty, cleanup):
    faulty.behave = sized(60_000)
    sandgate = start(gateway={}, upstream={"url": faulty.url})

    def leave_one_idle():
        caller = cleanup(Caller(sandgate, window=1 << 16))
        for _ in range(40):
            caller.get(PROXY)
            caller.wait_for(StreamEnded)
        assert caller.taken == 40 * 60_000

    leave_one_idle()
    before = resident_kib(sandgate, "RssAnon")
    for _ in range(10):
        leave_one_idle()
    assert resident_kib(sandgate, "RssAnon") - before < 8 << 10


def test_tiny_chunks_do_not_pile_up(start, faulty, cleanup):
    upstream, ended = {"url": faulty.url}, threading.Event()
    sandgate = start(gateway={"client_timeout_seconds": 2}, upstream=upstream)

    def flood(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        with suppress(OSError):
            for _ in range(1000):
                request.wfile.write(b"1\r\nx\r\n" * 10_000)
        ended.set()
        request.hang_up()

    faulty.behave, before = flood, resident_kib(sandgate, "RssAnon")
    caller = cleanup(Caller(sandgate, window=1 << 30))
    caller.get(PROXY)
    eventually(lambda: faulty.requests)
    while not ended.wait(0.05):
        assert resident_kib(sandgate, "RssAnon") - before < 8 << 10


def test_refusal_waits_for_a_small_body_so_that_the_stream_needs_no_reset(start, faulty, cleanup):
    """curl 7 loses a response whose stream is reset."""
    caller = cleanup(Caller(start(gateway={}, upstream={"url": faulty.url}), 1 << 16))
    line = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": "/v1/sandboxes"}
    caller.h2.send_headers(1, [*line.items(), ("content-length", "2")])
    caller.socket.sendall(caller.h2.data_to_send())
    time.sleep(0.03)
    caller.h2.send_data(1, b"{}", end_stream=True)
    caller.socket.sendall(caller.h2.data_to_send())
    caller.get("/v1/whoami")
    seen = b""
    caller.socket.settimeout(1)
    with suppress(TimeoutError):
        while more := caller.socket.recv(1 << 16):
            seen += more
    reset_of_stream_1 = bytes([0, 0, 4, 3, 0, 0, 0, 0, 1])
    assert b"MISSING_API_KEY" in seen and reset_of_stream_1 not in seen
