"""Reconciles Pools: keeps their pods, lends them to sandboxes and takes them back."""

import hashlib
from collections import defaultdict

from ..kube import (
    IGNORE,
    PODS,
    SANDBOXES,
    Client,
    Object,
    annotations,
    finalizers,
    is_deleting,
    is_owned_by,
    is_ready,
    labels,
    name_of,
)
from . import names, typed
from .pods import from_template, listed

Allocation = dict[str, str]
"""The name of the sandbox that has each pod."""

RETRY_SECONDS = 5


class PoolReconciler:
    def __init__(self, api: Client) -> None:
        self._api = api
        # By namespace and pool. The annotations are read into it only at the start.
        self._allocations: dict[tuple[str, str], Allocation] = defaultdict(dict)
        for sandbox in api.select(SANDBOXES, "", lambda it: it.get("spec", {}).get("poolRef")):
            pool = sandbox["metadata"]["namespace"], sandbox["spec"]["poolRef"]
            held = {*listed(sandbox, names.ALLOC_STATUS)} - {*listed(sandbox, names.ALLOC_RELEASED)}
            self._allocations[pool] |= dict.fromkeys(held, name_of(sandbox))

    def reconcile(self, pool: Object) -> float | None:
        if is_deleting(pool) or "spec" not in pool:
            return None
        api, namespace = self._api, pool["metadata"]["namespace"]
        allocation = self._allocations[namespace, name_of(pool)]
        owned = api.select(
            PODS, namespace, lambda it: is_owned_by(it, pool) and not is_deleting(it)
        )
        pods = {name_of(pod): pod for pod in owned}
        sandboxes = api.select(SANDBOXES, namespace, lambda sandbox: _draws_on(sandbox, pool))

        orphans = [
            pod for pod, holder in allocation.items() if holder not in map(name_of, sandboxes)
        ]
        for name in self._recycle(pool, pods, orphans):
            del allocation[name]
        lacking = 0
        for sandbox in sandboxes:
            if IGNORE not in annotations(sandbox):
                self._release(pool, pods, allocation, sandbox)
                lacking += self._allocate(pods, allocation, sandbox)

        template = typed.compact(typed.pod_template(pool["spec"].get("template")))
        revision = hashlib.sha256(template.encode()).hexdigest()[:16]
        idle = [pod for name, pod in pods.items() if name not in allocation]
        self._scale(pool, revision, len(pods), idle, lacking)
        observed = {
            "observedGeneration": pool["metadata"]["generation"],
            "revision": revision,
            "total": len(pods),
            "allocated": len(allocation),
            "available": sum(map(is_ready, idle)),
        }
        if updated := sum(
            labels(pod).get(names.POOL_REVISION) == revision for pod in pods.values()
        ):
            observed["updated"] = updated
        if observed != pool.get("status"):
            api.update(pool | {"status": observed}, "status")
        return RETRY_SECONDS if lacking else None

    def _allocate(self, pods: dict[str, Object], allocation: Allocation, sandbox: Object) -> int:
        """Returns how many pods the sandbox still lacks."""
        held = listed(sandbox, names.ALLOC_STATUS)
        wanted = 0 if is_deleting(sandbox) else max(sandbox["spec"]["replicas"] - len(held), 0)
        free = [name for name, pod in pods.items() if name not in allocation and is_ready(pod)]
        if given := free[:wanted]:
            metadata = _listing(names.ALLOC_STATUS, held + given)
            if names.POOL_FINALIZER not in finalizers(sandbox):
                metadata["finalizers"] = [*finalizers(sandbox), names.POOL_FINALIZER]
            self._api.patch(sandbox, {"metadata": metadata})
            allocation |= dict.fromkeys(given, name_of(sandbox))
        return wanted - len(given)

    def _release(
        self, pool: Object, pods: dict[str, Object], allocation: Allocation, sandbox: Object
    ) -> None:
        """`alloc-release` may name any pod of the pool, also one that another sandbox has."""
        held, released = listed(sandbox, names.ALLOC_STATUS), listed(sandbox, names.ALLOC_RELEASED)
        asked = held if is_deleting(sandbox) else listed(sandbox, names.ALLOC_RELEASE)
        recycled = self._recycle(pool, pods, [name for name in asked if name not in released])
        if not recycled:
            return
        metadata = _listing(names.ALLOC_RELEASED, released + recycled)
        if is_deleting(sandbox) and {*held} <= {*released, *recycled}:
            metadata["finalizers"] = [
                it for it in finalizers(sandbox) if it != names.POOL_FINALIZER
            ]
        self._api.patch(sandbox, {"metadata": metadata})
        for name in recycled:
            allocation.pop(name, None)

    def _recycle(self, pool: Object, pods: dict[str, Object], returned: list[str]) -> list[str]:
        """Returns those that are done. One that is deleted now is done in the next round."""
        if pool["spec"].get("recycleStrategy", {}).get("type") == "Noop":
            return returned
        for name in pods.keys() & returned:
            self._api.delete(pods[name])
        return [name for name in returned if name not in pods]

    def _scale(
        self, pool: Object, revision: str, total: int, idle: list[Object], lacking: int
    ) -> None:
        if outdated := [pod for pod in idle if labels(pod).get(names.POOL_REVISION) != revision]:
            self._api.delete(outdated[0])
            return
        # Pods that are starting are for the sandboxes that wait, and only the rest are the buffer.
        capacity, buffer = pool["spec"]["capacitySpec"], max(len(idle) - lacking, 0)
        if not capacity["bufferMin"] <= buffer <= capacity["bufferMax"]:
            buffer = (capacity["bufferMin"] + capacity["bufferMax"]) // 2
        wanted = max(total - len(idle) + lacking + buffer, capacity["poolMin"])
        for _ in range(min(wanted, capacity["poolMax"]) - total):
            pod = from_template(pool)
            own = {names.POOL_NAME: name_of(pool), names.POOL_REVISION: revision}
            pod["metadata"]["labels"] |= own
            self._api.create(pod)
        oldest_first = sorted(idle, key=lambda pod: pod["metadata"]["creationTimestamp"])
        for pod in oldest_first[: max(total - wanted, 0)]:
            self._api.delete(pod)


def _draws_on(sandbox: Object, pool: Object) -> bool:
    spec = sandbox.get("spec", {})
    return spec.get("poolRef") == name_of(pool) and spec.get("template") is None


def _listing(annotation: str, pods: list[str]) -> Object:
    return {"annotations": {annotation: typed.compact({"pods": pods})}}
