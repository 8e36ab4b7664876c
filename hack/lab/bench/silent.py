"""A pod that starts each stream or WebSocket with one message, and then says nothing."""

import socket
import sys

EVENTS = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"d\r\ndata: first\n\n\r\n"
)
WEBSOCKET = (
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    b"\x81\x05first"
)

if __name__ == "__main__":
    listener, held = socket.create_server(("127.0.0.1", int(sys.argv[1]))), []
    while True:
        connection, _ = listener.accept()
        if request := connection.recv(4096):
            connection.sendall(WEBSOCKET if b"websocket" in request else EVENTS)
        held.append(connection)
