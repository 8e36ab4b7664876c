"""Prints what helps to explain a failure, since the logs go with the node."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from . import layout
from .commands import CommandError, kubectl

# Probes, and a harmless complaint of the API server's about conda-forge's old etcd.
NOISE = re.compile("GET /health |sandgate-key-check|Error getting keys")
# What containerd puts before each line, and colours.
DECORATION = re.compile(r"^\S+ std(out|err) [FP] |\x1b\[\d+m", re.MULTILINE)


def print_logs() -> None:
    for log in sorted(layout.LOGS.glob("*.log")):
        _print_end(log.name, log.read_text(errors="replace"), 8)
    for log in sorted(Path("/var/log/pods").glob("*-system_*/*/*.log")):
        pod = log.parents[1].name.split("_")[1]
        _print_end(f"pod {pod}, {log.name}", log.read_text(errors="replace"), 15)
    warnings = ("events", "--types=Warning")
    for query in (warnings, ("get", "pods", "--output=wide")):
        with suppress(CommandError, subprocess.TimeoutExpired):
            text = kubectl(*query, "--all-namespaces", "--request-timeout=5s")
            _print_end(f"kubectl {' '.join(query)}", text, 25)


def _print_end(title: str, text: str, count: int) -> None:
    text = DECORATION.sub("", text)
    if lines := [line for line in text.splitlines() if not NOISE.search(line)][-count:]:
        print(f"\n--- {title}", *(line[:600] for line in lines), sep="\n", file=sys.stderr)
