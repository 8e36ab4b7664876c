"""Bounded floods of connections that never authenticate, from loopback addresses to one of ours."""

import itertools
import resource
import socket
import ssl
import struct
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

from .process import eventually


def _records(handshake: bytes) -> bytes:
    pieces = (handshake[at : at + 16384] for at in range(0, len(handshake), 16384))
    return b"".join(b"\x16\x03\x01" + struct.pack(">H", len(it)) + it for it in pieces)


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


UNFINISHED_HELLO = _records(b"\x01" + (65_000).to_bytes(3) + bytes(64_000))
UNFINISHED_HEAD = b"GET /v1/sandboxes HTTP/1.1\r\nHost: x\r\nX: " + b"x" * 30_000

# HTTP/2, with a window of no bytes, so that the body of each answer waits.
_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + _frame(4, 0, 0, struct.pack(">HI", 4, 0))
_GET, _POST, _HEAD = (it + b"\x86\x84\x01\x01x" for it in (b"\x82", b"\x83", b"\x02\x04HEAD"))
_FIELDS = b"\x40\x01a\x00" + b"\xbe" * 1900  # One field, and then a byte for each repetition.
_STREAMS = range(1, 400, 2)
UNREAD_ANSWERS = _PREFACE + b"".join(_frame(1, 5, it, _GET) for it in _STREAMS)
# What each of these costs is a hundred times its size.
INFLATING = {
    "unread answers": UNREAD_ANSWERS,
    "finished streams": _PREFACE + b"".join(_frame(1, 5, it, _HEAD) for it in _STREAMS),
    "unfinished fields": _PREFACE + _frame(1, 1, 1, _GET + _FIELDS),
    "small frames": _PREFACE + _frame(1, 4, 1, _POST) + _frame(0, 0, 1, b"x") * 1500,
    "trailers": _PREFACE
    + b"".join(_frame(1, 4, it, _POST) + _frame(1, 5, it, _FIELDS) for it in _STREAMS[:20]),
}


def _lift_descriptor_limit() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Flood(ExitStack):
    """Has opened `count` connections once it is made. It then goes on, and closes its oldest."""

    def __init__(
        self,
        url: str,
        count: int,
        data: bytes = b"",
        sources: Sequence[str] = ("127.0.1.2", "127.0.1.3"),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__()
        _lift_descriptor_limit()
        self.opened, self._port = 0, urlsplit(url).port
        self._count, self._data, self._sources, self._tls = count, data, sources, tls
        self._stop = threading.Event()
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._stop.set)
        eventually(lambda: self.opened >= count, 90)

    def _run(self) -> None:
        held: deque[socket.socket] = deque()
        for source in itertools.cycle(self._sources):
            if self._stop.wait(0.002 if self.opened >= self._count else 0):
                break
            with suppress(OSError):
                held.append(socket.create_connection(("127.0.0.1", self._port), 5, (source, 0)))
                # A reset leaves no port waiting.
                held[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.opened += 1
                if self._tls:
                    held[-1] = self._tls.wrap_socket(held[-1], server_hostname="127.0.0.1")
                held[-1].sendall(self._data)
            if len(held) > self._count:
                held.popleft().close()
        for connection in held:
            connection.close()


class Volley(ExitStack):
    """Opens `count` connections, and only then sends `data` on each."""

    def __init__(self, url: str, count: int, data: bytes, tls: ssl.SSLContext) -> None:
        super().__init__()
        _lift_descriptor_limit()
        address, held = ("127.0.0.1", urlsplit(url).port), []
        for _ in range(count):
            plain = socket.create_connection(address, 5, ("127.0.1.2", 0))
            held.append(self.enter_context(tls.wrap_socket(plain, server_hostname="127.0.0.1")))
        for connection in held:
            with suppress(OSError):
                connection.sendall(data)
