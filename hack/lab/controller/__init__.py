"""A stand-in for the OpenSandbox controller: `python -m lab.controller KUBECONFIG`.

It talks only to the API server and to pods, so it works with any kubelet. It reconciles every
BatchSandbox, Pool and SandboxSnapshot as upstream does, with the same kinds of write and with
these of its faults:

- A finished pod's address stays in the endpoints annotation.
- A snapshot's image name has no namespace, and a resume trusts any snapshot named `<name>-pause`.
- Calls to a pod's task executor follow redirects.
- The pool finalizer goes in a patch that also changes an annotation.

To edit an object undisturbed, give it the annotation `lab.kube.IGNORE`.

It leaves out:

- Go's decoder. An object with a wrong type fails alone, whereas it stops upstream's informer for
  everyone. Field names are case-sensitive, and a typed write keeps a pod's unknown fields.
- Directives such as `$patch` in shard patches, and the merging of lists by a key other than `name`.
- Of pools: eviction, the `Restart` recycling (treated as `Delete`), `maxUnavailable`, and the
  profiles by which `poolRef: "*"` chooses (it takes the first pool).
- Asking pods which task they have after a restart, and the Job that follows a failed commit.
- Events, metrics and leader election.
"""

import sys
from pathlib import Path

from ..process import Process

STARTED = "watching"


class Controller(Process):
    def __init__(self, directory: Path, kubeconfig: Path, *options: str) -> None:
        """`options` are for the command, such as `--snapshot-registry`."""
        log = directory / "controller.log"
        earlier = log.read_text().count(STARTED) if log.exists() else 0
        super().__init__([sys.executable, "-m", __name__, kubeconfig, *options], log)
        self.wait_until(lambda: log.read_text().count(STARTED) > earlier)
