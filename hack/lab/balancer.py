"""A stand-in for kube-proxy: passes each connection to one of the replicas that are ready."""

import asyncio
import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit


class Balancer:
    def __init__(self, host: str, port: int, ready: Callable[[], list[str]]) -> None:
        """`ready` gives the URLs of the replicas."""
        self.ready, self.turns = ready, itertools.count()
        self.loop = asyncio.new_event_loop()
        self.server = self.loop.run_until_complete(asyncio.start_server(self._relay, host, port))
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        urls = self.ready()
        with suppress(OSError, ZeroDivisionError):
            url = urlsplit(urls[next(self.turns) % len(urls)])
            back_reader, back_writer = await asyncio.open_connection(url.hostname, url.port)
            await asyncio.gather(_copy(reader, back_writer), _copy(back_reader, writer))
        writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.call_soon_threadsafe(self.server.close)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
