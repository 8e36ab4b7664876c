"""Reconciles BatchSandboxes."""

import time
from datetime import datetime

from ..kube import POOLS, Client, Object, annotations, finalizers, is_deleting, name_of
from . import names, status, tasks, typed
from .pause import PauseResume
from .pods import for_index, index_of, listed, pods_of

TASK_POLL_SECONDS = 3


class SandboxReconciler:
    def __init__(self, api: Client, pull_secret: str) -> None:
        self._api, self._scheduler = api, tasks.TaskScheduler()
        self._pause = PauseResume(api, self._scheduler, pull_secret)

    def reconcile(self, sandbox: Object) -> float | None:
        if "spec" not in sandbox:
            return None
        remaining = None
        if (expiry := sandbox["spec"].get("expireTime")) and not is_deleting(sandbox):
            remaining = datetime.fromisoformat(expiry).timestamp() - time.time()
            if remaining <= 0:
                self._api.delete(sandbox)
                return None
        delays = [delay for delay in (remaining, self._sync(sandbox)) if delay is not None]
        return min(delays, default=None)

    def _sync(self, sandbox: Object) -> float | None:
        api, has_tasks = self._api, sandbox["spec"].get("taskTemplate") is not None
        if sandbox["spec"].get("poolRef") == "*":
            return self._choose_pool(sandbox)
        if is_deleting(sandbox) and not has_tasks:
            return None
        if (
            has_tasks
            and not is_deleting(sandbox)
            and names.TASK_FINALIZER not in finalizers(sandbox)
        ):
            typed.set_finalizer(api, sandbox, names.TASK_FINALIZER, True)
            return 0
        if self._pause.step(sandbox):
            return 1

        pods, paused = pods_of(api, sandbox), sandbox.get("status", {}).get("phase") == "Paused"
        if not paused and not sandbox["spec"].get("poolRef"):
            self._create_missing(sandbox, pods)
        observed = status.observe(sandbox, pods)
        # A paused sandbox is skipped even when deleted, so that it keeps its task finalizer.
        if has_tasks and not paused:
            scheduled = self._scheduler.schedule(sandbox, pods, stop=is_deleting(sandbox))
            sandbox = self._release(sandbox, [it.pod for it in scheduled if it.released and it.pod])
            if is_deleting(sandbox) and all(task.released for task in scheduled):
                typed.set_finalizer(api, sandbox, names.TASK_FINALIZER, False)
                self._scheduler.forget(sandbox)
                return None
            observed |= tasks.counts(scheduled)
        self._publish(sandbox, pods, observed)
        return TASK_POLL_SECONDS if has_tasks and not paused else None

    def _choose_pool(self, sandbox: Object) -> float:
        if pools := self._api.select(POOLS, sandbox["metadata"]["namespace"]):
            self._api.patch(sandbox, {"spec": {"poolRef": name_of(pools[0])}})
        return 1

    def _create_missing(self, sandbox: Object, pods: list[Object]) -> None:
        """No pod is deleted when `replicas` falls, and none that has finished is replaced."""
        existing = set(map(index_of, pods))
        for index in range(sandbox["spec"]["replicas"]):
            if index not in existing:
                self._api.create(for_index(sandbox, index))

    def _release(self, sandbox: Object, pods: list[str]) -> Object:
        """Asks the pool to take them back."""
        earlier = set(listed(sandbox, names.ALLOC_RELEASE))
        if earlier.issuperset(pods):
            return sandbox
        release = {names.ALLOC_RELEASE: typed.compact({"pods": sorted(earlier.union(pods))})}
        metadata = {"creationTimestamp": None, "annotations": release}
        return self._api.patch(sandbox, {"metadata": metadata})

    def _publish(self, sandbox: Object, pods: list[Object], observed: Object) -> None:
        endpoints = typed.compact([status.address(pod) for pod in pods])
        if endpoints != annotations(sandbox).get(names.ENDPOINTS, "[]"):
            self._api.patch(sandbox, {"metadata": {"annotations": {names.ENDPOINTS: endpoints}}})
        before = sandbox.get("status", {})
        awaits_first_pod = not pods and "phase" not in before and sandbox["spec"]["replicas"] > 0
        if observed != before and not awaits_first_pod:
            self._api.patch(sandbox, {"status": observed}, "status")
        if observed["phase"] == "Succeed":
            self._pause.discard_snapshot(sandbox)
