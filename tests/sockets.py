"""What the kernel knows of other processes' TCP sockets, so that a test can wait for them."""

import socket
import sys
from pathlib import Path
from typing import NamedTuple


class TcpSocket(NamedTuple):
    local: tuple[str, int]
    remote: tuple[str, int]
    unread_bytes: int
    # False once its process has closed it, though the kernel may still be sending its data.
    held: bool


def tcp_sockets():
    """Those of IPv4."""

    def address(text):
        host, port = (int(part, 16) for part in text.split(":"))
        return socket.inet_ntoa(host.to_bytes(4, sys.byteorder)), port

    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, _, queues, _, _, _, _, inode, *_ = line.split()
        yield TcpSocket(address(local), address(remote), int(queues[9:], 16), inode != "0")


def unread_from(sender):
    """How many bytes from this address have arrived at its peers, and are not read yet."""
    return sum(peer.unread_bytes for peer in tcp_sockets() if peer.remote == sender)


def peer_has_closed(connection):
    """Whether the other end has answered and closed, while the answer waits unread."""
    ours, theirs = connection.getsockname(), connection.getpeername()
    sockets = {(found.local, found.remote): found for found in tcp_sockets()}
    answered = (ours, theirs) in sockets and sockets[ours, theirs].unread_bytes > 0
    return answered and not ((theirs, ours) in sockets and sockets[theirs, ours].held)
