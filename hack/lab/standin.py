"""A stand-in for the OpenSandbox controller: marks each BatchSandbox ready, at a fake pod."""

import json
import random
import socket
import ssl
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from .cluster import API, Cluster
from .process import Process

EXECD_PORT = 44772
ENDPOINTS = "sandbox.opensandbox.io/endpoints"
MERGE = {"Content-Type": "application/merge-patch+json"}


class Pod(Process):
    """Serves `pod.app` on execd's port."""

    def __init__(self, directory: Path) -> None:
        # The port is fixed, so two labs need two addresses. Only Linux has them to spare.
        spare = f"127.0.{random.randrange(1, 255)}.{random.randrange(1, 255)}"
        self.address = spare if sys.platform == "linux" else "127.0.0.1"
        listen = [f"--host={self.address}", f"--port={EXECD_PORT}", "--no-access-log"]
        command = [sys.executable, "-m", "uvicorn", "lab.pod:app", *listen]
        super().__init__(command, directory / "pod.log")
        self.wait_until(self._listens)

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((self.address, EXECD_PORT)) == 0


class Controller(Process):
    def __init__(self, directory: Path, cluster: Cluster, pod: Pod | dict[str, Pod]) -> None:
        """`pod` is one for all, or one for each namespace."""
        pods = {
            name: it.address for name, it in (pod if isinstance(pod, dict) else {"*": pod}).items()
        }
        arguments = [
            cluster.url,
            str(cluster.pki.ca),
            cluster.tokens["controller"],
            json.dumps(pods),
        ]
        super().__init__([sys.executable, "-m", __name__, *arguments], directory / "controller.log")


def _run(url: str, ca_file: str, token: str, pods: str) -> None:
    trust = ssl.create_default_context(cafile=ca_file)
    headers = {"Authorization": f"Bearer {token}"}
    api = httpx.Client(base_url=url, verify=trust, headers=headers, timeout=None, trust_env=False)
    tasks = {f"task{state}": 0 for state in ("Pending", "Running", "Succeed", "Failed", "Unknown")}
    status = {"phase": "Succeed", "replicas": 1, "allocated": 1, "ready": 1, **tasks}
    addresses = json.loads(pods)
    # Only what a server made carries an id. Objects that tests write by hand are left alone.
    query = {"watch": "true", "resourceVersion": "0", "labelSelector": "opensandbox.io/id"}
    while True:
        time.sleep(0.1)
        with (
            suppress(httpx.HTTPError),
            api.stream("GET", f"{API}/batchsandboxes", params=query) as events,
        ):
            for event in map(json.loads, events.raise_for_status().iter_lines()):
                if event["type"] != "ADDED":
                    continue
                metadata = event["object"]["metadata"]
                path = f"{API}/namespaces/{metadata['namespace']}/batchsandboxes/{metadata['name']}"
                annotations = {
                    ENDPOINTS: json.dumps([addresses.get(metadata["namespace"]) or addresses["*"]])
                }
                api.patch(path, headers=MERGE, json={"metadata": {"annotations": annotations}})
                api.patch(f"{path}/status", headers=MERGE, json={"status": status})


if __name__ == "__main__":
    _run(*sys.argv[1:])
