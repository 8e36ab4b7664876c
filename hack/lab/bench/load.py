"""Load from wrk, and what it costs the process under test."""

import json
import os
import re
import signal
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx

from ..process import Process, eventually

CORES = sorted(os.sched_getaffinity(0))
SUBJECT_CORE = ["taskset", "--cpu-list", str(CORES[0])]
LOAD_CORE = ["taskset", "--cpu-list", str(CORES[-1])]
CONNECTIONS = 64

Figures = dict[str, dict[str, list[float]]]
"""For each piece of work and each subject, a sample from each round."""


@dataclass
class Plan:
    directory: Path
    rounds: int
    seconds: int
    scale: float

    def home(self, name: str) -> Path:
        (self.directory / name).mkdir()
        return self.directory / name

    def scaled(self, count: int) -> int:
        return max(2, int(count * self.scale))


@dataclass
class Call:
    path: str
    headers: Mapping[str, str]
    body: str | None = None

    @property
    def method(self) -> str:
        return "GET" if self.body is None else "POST"

    def send(self, http: httpx.Client, url: str) -> httpx.Response:
        return http.request(self.method, url + self.path, headers=self.headers, content=self.body)


@dataclass
class Subject:
    """A process, and the calls that wrk makes to it in turn."""

    process: Process
    url: str
    calls: Sequence[Call]
    log: Path
    """Gains a line for each request, and so counts them."""
    micros: list[float] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)

    def doing(self, calls: Sequence[Call]) -> "Subject":
        return Subject(self.process, self.url, calls, self.log)


def require(holds: object, what: object) -> None:
    if not holds:
        raise RuntimeError(f"wrong answer: {what}")


def interleave(plan: Plan, subjects: Mapping[str, Subject], turn: float = 0.1) -> None:
    """The subjects take short turns, since a shared machine's speed changes by the second."""
    turns = range(round(plan.seconds / turn))
    starts = {it.log: it.log.stat().st_size for it in subjects.values()}
    with ExitStack() as stack:
        loads = [stack.enter_context(_Load(plan.directory, it)) for it in subjects.values()]
        # Warms up, and makes the connections, as clients keep theirs.
        eventually(lambda: min([load.run(turn)[0] for load in loads]), 120)
        for number in range(plan.rounds + 1):
            taken = [[load.run(turn) for load in loads] for _ in turns]
            for subject, own in zip(subjects.values(), zip(*taken, strict=True), strict=True):
                count, nanos, seconds = map(sum, zip(*own, strict=True))
                if number:
                    subject.micros.append(nanos / count / 1000)
                    subject.rates.append(count / seconds)
        answered = [(load.subject.log, load.finish()) for load in loads]
    # Over the whole run, since subjects can share a log and a line can come after its turn.
    for log, start in starts.items():
        counts, lines = [count for it, count in answered if it == log], _lines(log, start)
        # wrk leaves its last answers unread.
        close = abs(lines - sum(counts)) <= 2 * CONNECTIONS * len(counts) + sum(counts) / 100
        require(close, f"{log} has {lines} lines for {sum(counts)} answers")
    for name, subject in subjects.items():
        micros, rate = statistics.median(subject.micros), statistics.median(subject.rates)
        print(f"  {name}: {micros:.1f} µs of CPU each, {rate:.0f} a second", flush=True)


class _Load(ExitStack):
    """A wrk that is stopped between its turns."""

    def __init__(self, directory: Path, subject: Subject) -> None:
        super().__init__()
        self.subject = subject
        with NamedTemporaryFile("w", dir=directory, suffix=".lua", delete=False) as script:
            script.write(_script(subject.calls))
        wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", "-d1h", "--timeout=60", f"-s{script.name}"]
        self.wrk = subprocess.Popen([*LOAD_CORE, *wrk, subject.url], stdout=subprocess.PIPE)
        self.enter_context(self.wrk)
        self.callback(self.wrk.kill)
        self.wrk.send_signal(signal.SIGSTOP)

    def run(self, seconds: float) -> tuple[int, int, float]:
        """The requests that were served, their nanoseconds of CPU, and the time until the last."""
        log, process = self.subject.log, self.subject.process
        start, before, began = log.stat().st_size, cpu_nanos(process), time.monotonic()
        self.wrk.send_signal(signal.SIGCONT)
        time.sleep(seconds)
        self.wrk.send_signal(signal.SIGSTOP)
        took = self._settle(seconds / 5) - began
        spent = cpu_nanos(process) - before
        return _lines(log, start), spent, took

    def _settle(self, quiet: float) -> float:
        """Waits for the requests under way, and returns when the last was logged."""
        size, grew = self.subject.log.stat().st_size, time.monotonic()
        while time.monotonic() - grew < quiet:
            time.sleep(quiet / 4)
            if size < (size := self.subject.log.stat().st_size):
                grew = time.monotonic()
        return grew

    def finish(self) -> int:
        """Returns the number of answers, each of which must have been a success."""
        self.wrk.send_signal(signal.SIGCONT)
        # Only its main thread can end it, and gets the signal only once it runs.
        status = Path(f"/proc/{self.wrk.pid}/status")
        eventually(lambda: "(sleeping)" in status.read_text())
        self.wrk.send_signal(signal.SIGINT)
        report = self.wrk.communicate(timeout=60)[0].decode()
        require("Non-2xx" not in report and "Socket errors" not in report, report)
        self._settle(0.2)
        return int(re.findall(r"(\d+) requests in", report)[0])


def _lines(log: Path, start: int) -> int:
    with log.open("rb") as file:
        file.seek(start)
        return sum(part.count(b"\n") for part in iter(lambda: file.read(1 << 20), b""))


def _script(calls: Sequence[Call]) -> str:
    def formatted(call: Call) -> str:
        headers = ", ".join(f'["{name}"] = "{value}"' for name, value in call.headers.items())
        body = "nil" if call.body is None else json.dumps(call.body)
        return f'wrk.format("{call.method}", "{call.path}", {{{headers}}}, {body})'

    return f"""
        local calls, turn = {{}}, 0
        function init() calls = {{ {", ".join(map(formatted, calls))} }} end
        function request() turn = turn % #calls + 1; return calls[turn] end
    """


def cpu_nanos(process: Process) -> int:
    """User and kernel time of all its threads, from the clock that `clock_getcpuclockid` names."""
    return time.clock_gettime_ns(~process.child.pid << 3 | 2)
