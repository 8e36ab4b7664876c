"""Runs the programs that set the node up and drive it."""

import json
import subprocess
from pathlib import Path
from typing import Any


class CommandError(RuntimeError):
    """A program exited with an error. The message has its standard error."""


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=240)
    if done.returncode:
        raise CommandError(f"{' '.join(map(str, command))}: {done.stderr.strip()}")
    return done.stdout


def kubectl(*arguments: str, stdin: str = "") -> str:
    return run("kubectl", *arguments, stdin=stdin)


def apply(*objects: dict[str, Any]) -> None:
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(listed))
