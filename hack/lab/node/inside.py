"""The first process of the node's namespaces. Starts the cluster, then the suite or a command."""

import os
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from ..process import Process
from ..released import Release, last_release
from . import control_plane, images, isolation, layout, report, worker, workloads

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
# It needs a cluster of its own, which starts with the last release.
UPGRADE_TEST = "tests/node/test_upgrade.py"


def start(bare: bool, release: Release | None) -> None:
    began = time.monotonic()

    def done(what: str) -> None:
        print(f"{time.monotonic() - began:3.0f} s  {what}", file=sys.stderr)

    worker.start_containerd()
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(images.load_all, release)
        control_plane.start()
        workloads.define_opensandbox()
        control_plane.start_controllers()
        worker.start_kubelet()
        worker.start_proxy()
        Process([sys.executable, "-m", "lab.node.policy_standin"], layout.LOGS / "policies.log")
        loading.result()
    workloads.start_dns()
    done("the node is ready")
    if not bare:
        workloads.install_sandgate(release)
        done("sandgate is installed")
    workloads.start_controller()
    workloads.start_server(connected=not bare)
    workloads.wait_for("kube-system", "coredns")
    done("the OpenSandbox server is running")


def main(arguments: list[str]) -> int:
    bare, release = arguments[:1] == ["--bare"], None
    match arguments[bare:]:
        case ["--shell"]:
            command, testing = ["bash", "--norc"], False
        case ["--", program, *rest]:
            command, testing = [program, *rest], False
        case ["--upgrade", *rest] if not bare:
            command, testing, release = [*PYTEST, UPGRADE_TEST, *rest], True, last_release()
        case rest if not bare and not {"--", "--shell", "--bare", "--upgrade"} & set(rest):
            suite = ["-o", "testpaths=tests/node", f"--ignore={UPGRADE_TEST}"]
            command, testing = [*PYTEST, *suite, *rest], True
        case _:
            print("error: see hack/node --help for the arguments", file=sys.stderr)
            return 2
    try:
        start(bare, release)
    except Exception:
        report.print_logs()
        traceback.print_exc()
        return 1
    if not testing:
        print(f"sandgate's image is {images.SANDGATE_REPOSITORY}.", file=sys.stderr)
        print(f"Sandboxes can use {images.BUSYBOX}.", file=sys.stderr)
        if bare:
            print(f"The server's key is {workloads.BARE_KEY}.", file=sys.stderr)
    status = subprocess.call(command, env=os.environ | {"PS1": r"node:\w\$ "})
    if testing and status == 1:
        report.print_logs()
        print("\nerror: tests failed; they are listed above these logs", file=sys.stderr)
    return _as_exit_status(status)


def _as_exit_status(status: int) -> int:
    return 128 - status if status < 0 else status


def reap_until(child: int) -> int:
    """The duty of process 1: containerd's shims are orphans. When it returns, they all end."""
    while True:
        pid, status = os.wait()
        if pid == child:
            return _as_exit_status(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    # On Ctrl-C the process outside ends everything, and a traceback would only be noise.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    isolation.isolate()
    child = os.fork()
    sys.exit(reap_until(child) if child else main(sys.argv[1:]))
