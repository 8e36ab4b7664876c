"""A stand-in for the scheduler and the kubelet, for the pods of BatchSandboxes and Pools.

Each pod gets a loopback address of its own, which only Linux has to spare. There `lab.pod` answers
on execd's port, and in a pooled pod `lab.executor` on the task port. Pods that a test makes by hand
are not started, and a pod with the annotation `lab.kube.IGNORE` stays as it is, even when deleted.
"""

import json
import random
import threading
from collections import defaultdict, deque
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from . import podstatus
from .cluster import USERS, Cluster
from .controller.names import ALLOC_STATUS, ENDPOINTS
from .controller.pods import for_index, listed
from .kube import (
    IGNORE,
    PODS,
    POOLS,
    SANDBOXES,
    Client,
    Key,
    Object,
    annotations,
    controller_of,
    is_deleting,
    key_of,
)
from .process import eventually
from .rights import NODE
from .runtime import EXECD_PORT as EXECD_PORT
from .runtime import Runtime
from .workqueue import WorkQueue, file_logger

POD_CIDR = "127.0.0.0/16"


class Kubelet(ExitStack):
    """Its methods take a sandbox's namespace and name, and `index` for a pod beyond the first."""

    def __init__(self, directory: Path, cluster: Cluster) -> None:
        super().__init__()
        self._cluster, self._lock = cluster, threading.Lock()
        self._runtime = self.enter_context(Runtime(directory))
        self._api = Client(cluster.kubeconfig("kubelet"))
        self.callback(self._api.close)
        # The uid and address of each pod that runs.
        self._running: dict[Key, tuple[str, str]] = {}
        # The uid of the pod that last got each address, and when its containers started.
        self._holders: dict[str, tuple[str, datetime]] = {}
        self._chosen: dict[str, deque[tuple[str, bool]]] = defaultdict(deque)
        queue = WorkQueue(file_logger(directory / "kubelet.log"))
        self.callback(queue.close)
        self._api.watch([PODS], lambda pod: queue.add(key_of(pod)))
        queue.start(self._reconcile)

    def pod(self, namespace: str, sandbox: str, index: int = 0) -> Object:
        """Waits until the pod has started and the sandbox's annotation and status show it."""

        def published() -> Object | None:
            stored = self._cluster.http.get(SANDBOXES.path(namespace, sandbox)).raise_for_status()
            found = stored.json()
            pooled = listed(found, ALLOC_STATUS)[index:] if found["spec"].get("poolRef") else []
            pod = self._api.get(Key(PODS, namespace, pooled[0] if pooled else f"{sandbox}-{index}"))
            endpoints = json.loads(annotations(found).get(ENDPOINTS, "[]"))
            if not pod or pod["status"].get("podIP") not in endpoints:
                return None
            ready = found.get("status", {}).get("ready")
            return pod if ready or podstatus.has_finished(pod) else None

        return eventually(published)

    def address(self, namespace: str, sandbox: str, index: int = 0) -> str:
        return str(self.pod(namespace, sandbox, index)["status"]["podIP"])

    def finish(self, namespace: str, sandbox: str, index: int = 0, exit_code: int = 0) -> str:
        """As when the entrypoint exits. Returns the address, which stays in the pod's status."""
        pod = self.pod(namespace, sandbox, index)
        with self._lock:
            self._terminate(pod, exit_code)
        return str(pod["status"]["podIP"])

    def next_address(self, namespace: str, address: str, serve: bool = True) -> None:
        """Gives `address` to the next pod that starts in `namespace`.

        Without `serve`, nothing listens for the pod, so that a test's own server can. A pod that
        still has the address stops answering but keeps its status, as on a node that was lost.
        """
        self._chosen[namespace].append((_loopback(address), serve))

    def move(
        self,
        namespace: str,
        sandbox: str,
        address: str | None = None,
        index: int = 0,
        serve: bool = True,
    ) -> str:
        """Restarts a running pod at `address` or at a new one. Returns the address that it left."""
        pod = self.pod(namespace, sandbox, index)
        with self._lock:
            if key_of(pod) not in self._running:
                raise LookupError(f"the pod of {namespace}/{sandbox} is not running")
            self._start(pod, address and _loopback(address), serve)
        self.pod(namespace, sandbox, index)
        return str(pod["status"]["podIP"])

    def _reconcile(self, key: Key) -> None:
        with self._lock:
            pod = self._api.get(key)
            if key in self._running and self._running[key][0] != (pod and pod["metadata"]["uid"]):
                self._stop(key)
            if pod is None or IGNORE in annotations(pod):
                return
            owner = controller_of(pod)
            if is_deleting(pod):
                if key in self._running and not podstatus.has_finished(pod):
                    self._terminate(pod, 137)
                self._api.delete(pod, gracePeriodSeconds=0)
            elif podstatus.has_finished(pod):
                self._stop(key)
            elif owner and owner.resource in (SANDBOXES, POOLS) and "podIP" not in pod["status"]:
                self._admit(pod)

    def _admit(self, pod: Object) -> None:
        key = key_of(pod)
        if not pod["spec"].get("nodeName"):
            binding = {"metadata": {"name": key.name}, "target": {"kind": "Node", "name": NODE}}
            # It fails if a real scheduler was first, which does as well.
            self._api.http.post(key.path("binding"), json=binding)
        chosen = self._chosen[key.namespace]
        self._start(pod, *(chosen[0] if (used := bool(chosen)) else (None, True)))
        if used:
            chosen.popleft()

    def _start(self, pod: Object, address: str | None, serve: bool) -> None:
        key, uid = key_of(pod), pod["metadata"]["uid"]
        self._stop(key)
        if address is None:
            address = next(it for it in iter(self._unused, None) if self._listen(pod, it, serve))
        else:
            self._runtime.stop_pod(address)
            if not self._listen(pod, address, serve):
                raise RuntimeError(f"{address} is in use; pass serve=False")
        # Start times are whole seconds, and those at one address must tell who came last.
        started = datetime.now(UTC)
        if address in self._holders:
            started = max(started, self._holders[address][1] + timedelta(seconds=1))
        self._running[key], self._holders[address] = (uid, address), (uid, started)
        self._report(pod, podstatus.running(pod, address, started))

    def _unused(self) -> str:
        while True:
            address = f"127.0.{random.randrange(2, 255)}.{random.randrange(1, 255)}"
            if address not in self._holders:
                return address

    def _listen(self, pod: Object, address: str, serve: bool) -> bool:
        key, owner = key_of(pod), controller_of(pod)
        pooled = owner is not None and owner.resource == POOLS
        return not serve or self._runtime.start_pod(address, key.namespace, key.name, pooled)

    def _terminate(self, pod: Object, exit_code: int) -> None:
        self._stop(key_of(pod))
        self._report(pod, podstatus.terminated(pod, exit_code))

    def _stop(self, key: Key) -> None:
        if key in self._running:
            uid, address = self._running.pop(key)
            if self._holders[address][0] == uid:
                self._runtime.stop_pod(address)

    def _report(self, pod: Object, status: Object) -> None:
        """The uid keeps it from reaching a newer pod of the same name."""
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._api.patch(pod, patch, "status")


def add_running_pod(cluster: Cluster, sandbox: Object, address: str) -> Object:
    """For a cluster with no stand-ins: writes a stored sandbox's first pod, and serves nothing."""
    written = for_index(sandbox, 0)
    path, controller = PODS.path(written["metadata"]["namespace"]), USERS["controller"]
    made = cluster.http.post(path, json=written, headers={"Impersonate-User": controller})
    pod = made.raise_for_status().json()
    pod["status"] |= podstatus.running(pod, address, datetime.now(UTC))
    return dict(cluster.http.put(key_of(pod).path("status"), json=pod).raise_for_status().json())


def _loopback(address: str) -> str:
    if not IPv4Address(address).is_loopback:
        raise ValueError(f"{address} is not a loopback address")
    return address
