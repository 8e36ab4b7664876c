"""A stand-in for Kubernetes' garbage collector, for OpenSandbox's kinds, Pods and Jobs.

It follows only controller references, and does no orphaning.
"""

from contextlib import ExitStack
from pathlib import Path

from .kube import (
    RESOURCES,
    Client,
    Key,
    Object,
    controller_of,
    finalizers,
    is_deleting,
    is_owned_by,
    key_of,
)
from .workqueue import WorkQueue, file_logger

FOREGROUND = "foregroundDeletion"


class GarbageCollector(ExitStack):
    def __init__(self, directory: Path, kubeconfig: Path) -> None:
        super().__init__()
        self._api = Client(kubeconfig)
        self.callback(self._api.close)
        self._queue = WorkQueue(file_logger(directory / "collector.log"))
        self.callback(self._queue.close)
        self._api.watch(list(RESOURCES.values()), self._changed)
        self._queue.start(self._reconcile)

    def _changed(self, obj: Object) -> None:
        for key in filter(None, (key_of(obj), controller_of(obj))):
            self._queue.add(key)

    def _reconcile(self, key: Key) -> None:
        """Collects what the object at `key` controls, or what an earlier one there did."""
        api, owner = self._api, self._api.get(key)
        dependents = [
            dependent
            for resource in RESOURCES.values()
            for dependent in api.select(
                resource, key.namespace, lambda it: controller_of(it) == key
            )
        ]
        if any(not (owner and is_owned_by(it, owner)) for it in dependents):
            # The watch of the owner may be behind that of its dependents.
            owner = api.fetch(key)
        foreground = owner is not None and is_deleting(owner) and FOREGROUND in finalizers(owner)
        for dependent in dependents:
            orphaned = not (owner and is_owned_by(dependent, owner))
            if (foreground or orphaned) and not is_deleting(dependent):
                api.delete(dependent, propagationPolicy="Background")
        if owner and foreground and not dependents:
            metadata = {
                "resourceVersion": owner["metadata"]["resourceVersion"],
                "finalizers": [it for it in finalizers(owner) if it != FOREGROUND],
            }
            api.patch(owner, {"metadata": metadata})
