"""Load from wrk, and what it costs the process under test."""

import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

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


def require(holds: object, what: object) -> None:
    if not holds:
        raise RuntimeError(f"wrong answer: {what}")


def interleave(plan: Plan, subjects: Mapping[str, Subject]) -> None:
    """Each round runs every subject once. The first only warms them up."""
    for number in range(plan.rounds + 1):
        for subject in subjects.values():
            micros, rate = _run(plan.directory, subject, plan.seconds if number else 1)
            if number:
                subject.micros.append(micros)
                subject.rates.append(rate)
    for name, subject in subjects.items():
        micros, rate = statistics.median(subject.micros), statistics.median(subject.rates)
        print(f"  {name}: {micros:.1f} µs of CPU each, {rate:.0f} a second", flush=True)


def _run(directory: Path, subject: Subject, seconds: int) -> tuple[float, float]:
    script = directory / "load.lua"
    script.write_text(_script(subject.calls))
    wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds + 1}", "--timeout=20", f"-s{script}"]
    log, process = subject.log, subject.process
    time.sleep(0.1)
    os.truncate(log, 0)
    with subprocess.Popen(
        [*LOAD_CORE, *wrk, subject.url], stdout=subprocess.PIPE, text=True
    ) as load:
        # Counted from when the connections are made, as clients keep theirs.
        eventually(lambda: log.stat().st_size)
        time.sleep(0.6)
        first, before, began = log.stat().st_size, _cpu_nanos(process), time.monotonic()
        time.sleep(seconds)
        last, spent, took = (
            log.stat().st_size,
            _cpu_nanos(process) - before,
            time.monotonic() - began,
        )
        report = load.communicate()[0]
    require("Non-2xx" not in report and "Socket errors" not in report, report)
    time.sleep(0.1)
    lines, answered = log.read_bytes(), int(re.findall(r"(\d+) requests in", report)[0])
    # One line for each request, and a few for those that wrk left unread.
    extra = lines.count(b"\n") - answered
    require(0 <= extra <= 4 * CONNECTIONS, f"{log} has {extra} more lines than there were answers")
    count = lines.count(b"\n", first, last)
    return spent / count / 1000, count / took


def _script(calls: Sequence[Call]) -> str:
    def formatted(call: Call) -> str:
        headers = ", ".join(f'["{name}"] = "{value}"' for name, value in call.headers.items())
        method, body = ("GET", "nil") if call.body is None else ("POST", json.dumps(call.body))
        return f'wrk.format("{method}", "{call.path}", {{{headers}}}, {body})'

    return f"""
        local calls, turn = {{}}, 0
        function init() calls = {{ {", ".join(map(formatted, calls))} }} end
        function request() turn = turn % #calls + 1; return calls[turn] end
    """


def _cpu_nanos(process: Process) -> int:
    """User and kernel time of all its threads."""
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 10**9 // os.sysconf("SC_CLK_TCK")


def resident_kib(process: Process, which: str = "VmRSS") -> int:
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.findall(rf"{which}:\s+(\d+)", status)[0])
