"""Child processes that cannot outlive us, and the ports that they listen on."""

import functools
import os
import random
import re
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import httpx

T = TypeVar("T")

# Below the range that the kernel gives to outgoing connections, so that a free port stays free.
_ports = iter(random.sample(range(20000, 30000), 10000))


def free_port() -> int:
    while True:
        port = next(_ports)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def eventually(check: Callable[[], T | None], seconds: float = 30, every: float = 0.02) -> T:
    """Returns the first true result of `check`. A refused connection counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except httpx.TransportError:
            pass
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {check.__qualname__}")
        time.sleep(every)


@functools.cache
def _reaper() -> subprocess.Popen[bytes]:
    """Leads our children's process group, and kills it when we die, even by SIGKILL."""
    script = "read -r _; kill -s KILL 0"
    return subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, process_group=0)


class Process:
    """A program whose output goes to a log file."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self.child = subprocess.Popen(
                command,
                cwd=log.parent,
                env={**os.environ, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=_reaper().pid,
            )

    def wait_until(self, ready: Callable[[], object]) -> None:
        try:
            eventually(lambda: self.child.poll() is not None or ready(), 90)
        except TimeoutError:
            self.stop()
        if self.child.poll() is not None:
            raise RuntimeError(f"did not start; {self.log} ends:\n{self.log.read_text()[-3000:]}")

    def await_log(self, text: str) -> None:
        """A line can come a moment after what it describes."""
        eventually(lambda: text in self.log.read_text(), 5)

    def terminate(self) -> int:
        self.child.terminate()
        return self.child.wait(40)

    def stop(self) -> None:
        self.child.kill()
        self.child.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def resident_kib(process: Process, which: str = "VmRSS") -> int:
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.findall(rf"{which}:\s+(\d+)", status)[0])
