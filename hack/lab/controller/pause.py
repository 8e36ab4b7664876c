"""Pausing a sandbox into a snapshot, and resuming it from there."""

from ..kube import (
    SNAPSHOTS,
    Client,
    Key,
    Object,
    annotations,
    controller_reference,
    finalizers,
    is_ready,
    labels,
    name_of,
)
from . import names, status, typed
from .pods import candidates, pods_of
from .tasks import TaskScheduler


class PauseResume:
    def __init__(self, api: Client, scheduler: TaskScheduler, pull_secret: str) -> None:
        self._api, self._scheduler, self._pull_secret = api, scheduler, pull_secret

    def step(self, sandbox: Object) -> bool:
        """Keeps `sandbox` current. Returns whether its pods and status must wait for now."""
        now, pause = sandbox.get("status", {}), sandbox["spec"].get("pause")
        if now.get("phase") == "Resuming":
            self._resume(sandbox)
            return False
        if now.get("phase") == "Pausing":
            self._continue_pause(sandbox)
        elif pause is None or sandbox["metadata"]["generation"] <= now.get(
            "pauseObservedGeneration", 0
        ):
            return False
        elif pause:
            self._begin_pause(sandbox)
        else:
            self._enter(sandbox, "Resuming", ResumeFailed=None)
        return True

    def discard_snapshot(self, sandbox: Object) -> None:
        if (snapshot := self._snapshot(sandbox)) and _phase(snapshot) == "Succeed":
            self._api.delete(snapshot)

    def _snapshot(self, sandbox: Object) -> Object | None:
        """By its name alone, whoever made it and whichever sandbox it is of."""
        name = f"{name_of(sandbox)}-pause"
        return self._api.get(Key(SNAPSHOTS, sandbox["metadata"]["namespace"], name))

    def _enter(self, sandbox: Object, phase: str, **reasons: str | None) -> None:
        """`reasons` set or remove conditions."""
        wanted = status.current(sandbox)
        wanted["pauseObservedGeneration"] = sandbox["metadata"]["generation"]
        status.set_phase(wanted, phase)
        for condition, reason in reasons.items():
            status.set_condition(wanted, condition, reason)
        sandbox |= self._api.update(sandbox | {"status": wanted}, "status")

    def _begin_pause(self, sandbox: Object) -> None:
        if sandbox["spec"]["replicas"] != 1:
            self._enter(sandbox, _phase(sandbox) or "Succeed", PauseFailed="UnsupportedReplicas")
        elif (earlier := self._snapshot(sandbox)) and _phase(earlier) in ("Succeed", "Failed"):
            self._api.delete(earlier)
        else:
            self._enter(sandbox, "Pausing", PauseFailed=None)

    def _continue_pause(self, sandbox: Object) -> None:
        snapshot, pods = self._snapshot(sandbox), pods_of(self._api, sandbox)
        if snapshot is None:
            self._take_snapshot(sandbox, pods)
        elif _phase(snapshot) == "Succeed":
            if sandbox["spec"].get("poolRef"):
                self._leave_pool(sandbox, pods[0])
            else:
                for pod in pods:
                    self._api.delete(pod)
            self._scheduler.forget(sandbox)
            self._enter(sandbox, "Paused")
        elif _phase(snapshot) == "Failed":
            phase, reason = ("Succeed", "SnapshotFailed") if pods else ("Failed", "PodNotFound")
            self._enter(sandbox, phase, PauseFailed=reason)

    def _take_snapshot(self, sandbox: Object, pods: list[Object]) -> None:
        if sandbox["spec"].get("taskTemplate") is not None:
            stopping = self._scheduler.schedule(sandbox, pods, stop=True)
            if not all(task.released for task in stopping):
                return
        metadata = {
            "namespace": sandbox["metadata"]["namespace"],
            "name": f"{name_of(sandbox)}-pause",
            "ownerReferences": [controller_reference(sandbox)],
        }
        types = {"apiVersion": SNAPSHOTS.api_version, "kind": SNAPSHOTS.kind}
        self._api.create({**types, "metadata": metadata, "spec": {"sandboxName": name_of(sandbox)}})

    def _leave_pool(self, sandbox: Object, pod: Object) -> None:
        """The pod becomes the sandbox's template. Its `alloc-status` annotation stays behind."""
        own = (names.POOL_NAME, names.POOL_REVISION, names.SANDBOX_NAME, names.POD_INDEX)
        kept = {label: value for label, value in labels(pod).items() if label not in own}
        template = {
            "metadata": {"labels": kept, "annotations": annotations(pod)},
            "spec": pod["spec"] | {"nodeName": None},
        }
        metadata = {
            "finalizers": [it for it in finalizers(sandbox) if it != names.POOL_FINALIZER],
            "annotations": {names.ALLOC_RELEASE: None},
        }
        spec = {"poolRef": None, "template": typed.pod_template(template)}
        sandbox |= self._api.patch(sandbox, {"metadata": metadata, "spec": spec})

    def _resume(self, sandbox: Object) -> None:
        snapshot = self._snapshot(sandbox)
        if snapshot and _phase(snapshot) == "Succeed":
            self._use_images(sandbox, snapshot)
        elif snapshot:
            self._enter(sandbox, "Paused", ResumeFailed="SnapshotNotReady")
        elif any(map(is_ready, candidates(self._api, sandbox))):
            self._enter(sandbox, "Succeed", ResumeFailed=None, PodFailed=None)
        else:
            self._enter(sandbox, "Paused", ResumeFailed="SnapshotNotFound")

    def _use_images(self, sandbox: Object, snapshot: Object) -> None:
        if not (template := typed.pod_template(sandbox["spec"].get("template"))):
            return
        images = {it["containerName"]: it["imageUri"] for it in snapshot["status"]["containers"]}
        spec, secret = template["spec"], {"name": self._pull_secret}
        containers = [
            container
            | ({"image": images[container["name"]]} if container["name"] in images else {})
            for container in spec["containers"]
        ]
        changes = {"containers": containers} if containers != spec["containers"] else {}
        if self._pull_secret and secret not in spec.get("imagePullSecrets", []):
            changes["imagePullSecrets"] = [*spec.get("imagePullSecrets", []), secret]
        if changes:
            sandbox |= self._api.patch(sandbox, {"spec": {"template": {"spec": changes}}})


def _phase(obj: Object) -> str:
    return str(obj.get("status", {}).get("phase", ""))
