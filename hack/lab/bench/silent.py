"""Pods that start a stream or WebSocket with one message, and then say nothing.

Each takes one stream, and they must be called in order: only the next one listens, which halves
the number of descriptors.
"""

import itertools
import socket
import sys

from .fixtures import pod_address

EVENTS = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"d\r\ndata: first\n\n\r\n"
)
BURST = EVENTS.replace(b"d\r\ndata", b"20000\r\n" + b":" * 0x20000 + b"\r\nd\r\ndata")
WEBSOCKET = (
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    b"\x81\x05first"
)

if __name__ == "__main__":
    port, held = int(sys.argv[1]), []
    listeners = (socket.create_server((pod_address(n), port)) for n in itertools.count())
    listener = next(listeners)
    while True:
        connection, _ = listener.accept()
        if request := connection.recv(4096):
            listener.close()
            listener = next(listeners)
            events = BURST if b"x-burst" in request.lower() else EVENTS
            connection.sendall(WEBSOCKET if b"websocket" in request else events)
        held.append(connection)
