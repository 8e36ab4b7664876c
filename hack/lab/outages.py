"""Surroundings that stop without saying so."""

import asyncio
import os
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from .cluster import Cluster
from .process import free_port


class ApiServerLink(ExitStack):
    """A way to the API server that can lose packets, as when a NAT entry or a node is gone."""

    def __init__(self, cluster: Cluster, kubeconfig: Path) -> None:
        super().__init__()
        self._target, port = cluster.port, free_port()
        self.kubeconfig = kubeconfig.with_name(f"link-{port}.kubeconfig")
        through = kubeconfig.read_text().replace(cluster.url, f"https://127.0.0.1:{port}")
        self.kubeconfig.write_text(through)
        self._era, self._down = 0, False
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1", port))
        threading.Thread(target=loop.run_forever, daemon=True).start()
        self.callback(loop.call_soon_threadsafe, server.close)

    def cut(self) -> None:
        """Connections that are open, or are opened before `restore`, stay silent for good."""
        self._down = True
        self._era += 1

    def restore(self) -> None:
        self._down = False

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        era = -1 if self._down else self._era

        async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            with suppress(OSError):
                while data := await source.read(1 << 16):
                    if era == self._era:
                        sink.write(data)
                        await sink.drain()
            if era == self._era or sink is not writer:
                sink.close()

        with suppress(OSError):
            back_reader, back_writer = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(copy(reader, back_writer), copy(back_reader, writer))
        writer.close()


class StalledReader(ExitStack):
    """A full pipe that nobody reads. A command `under` this has its output and errors go there."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        path = directory / f"stalled-{free_port()}"
        os.mkfifo(path)
        pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        self.callback(os.close, pipe)
        with suppress(BlockingIOError):
            while True:
                os.write(pipe, b"\n" * 4096)
        self.under = ["sh", "-c", 'exec "$@" >"$0" 2>&1', str(path)]
