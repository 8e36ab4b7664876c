"""Load from wrk, and what it costs the process under test."""

import json
import os
import re
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..process import Process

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
    log: Path | None = None
    """Must gain a line for each request."""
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
    wrk = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}", "--timeout=20", f"-s{script}"]
    logged, before = _size(subject.log), _cpu_nanos(subject.process)
    report = subprocess.check_output([*LOAD_CORE, *wrk, subject.url], text=True)
    spent = _cpu_nanos(subject.process) - before
    require("Non-2xx" not in report and "Socket errors" not in report, report)
    count = int(re.findall(r"(\d+) requests in", report)[0])
    if subject.log:
        with subject.log.open("rb") as log:
            log.seek(logged)
            lines = sum(part.count(b"\n") for part in iter(lambda: log.read(1 << 20), b""))
        # A log that is buffered may still owe its last moment.
        require(lines >= count * 0.9, f"{subject.log} has {lines} lines for {count} requests")
        os.truncate(subject.log, 0)
    return spent / count / 1000, float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])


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


def _size(path: Path | None) -> int:
    return path.stat().st_size if path else 0


def _cpu_nanos(process: Process) -> int:
    """User and kernel time of all its threads."""
    fields = Path(f"/proc/{process.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * 10**9 // os.sysconf("SC_CLK_TCK")


def resident_kib(process: Process, which: str = "VmRSS") -> int:
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(re.findall(rf"{which}:\s+(\d+)", status)[0])
