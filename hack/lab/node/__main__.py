"""Runs `inside` in namespaces and cgroups of its own, and removes the cgroups when it has ended.

Nothing else needs removing: the node's processes, mounts, files and network go with its namespaces.
"""

import signal
import subprocess
import sys

from . import cgroups

UNSHARE = "unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc"
# Waits until it is in the cgroups, which become the root of its cgroup namespace.
LAUNCH = f'kill -s STOP $$; exec {UNSHARE} "$@"'


def main(arguments: list[str]) -> int:
    stops = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
    received: list[int] = []
    child: subprocess.Popen[bytes] | None = None

    def stop(number: int, _: object) -> None:
        received.append(number)
        if child:
            child.kill()

    for number in stops:
        signal.signal(number, stop)
    inside = [sys.executable, "-m", "lab.node.inside", *arguments]
    with cgroups.Cgroups() as groups:
        child = subprocess.Popen(["setpriv", "--pdeathsig=KILL", "sh", "-c", LAUNCH, "-", *inside])
        try:
            if not received:
                groups.start(child)
                child.wait()
        finally:
            child.kill()
            status = child.wait()
    return 128 + received[0] if received else status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
