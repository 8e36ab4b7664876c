"""Reconciles SandboxSnapshots: names their images, and has a Job commit them."""

import hashlib
import json
import re
from dataclasses import dataclass

from ..kube import (
    JOBS,
    PODS,
    SANDBOXES,
    Client,
    Key,
    Object,
    controller_of,
    controller_reference,
    finalizers,
    is_deleting,
    labels,
    name_of,
)
from . import names, typed
from .pods import candidates
from .status import set_condition

SOCKET = "/var/run/containerd/containerd.sock"


@dataclass
class SnapshotReconciler:
    api: Client
    registry: str
    push_secret: str
    committer_image: str

    def reconcile(self, snapshot: Object) -> float | None:
        namespace, phase = (
            snapshot["metadata"]["namespace"],
            snapshot.get("status", {}).get("phase"),
        )
        job = self.api.get(Key(JOBS, namespace, f"{name_of(snapshot)}-commit"))
        if is_deleting(snapshot):
            if job:
                self.api.delete(job, propagationPolicy="Background")
            typed.set_finalizer(self.api, snapshot, names.SNAPSHOT_FINALIZER, False)
        elif names.SNAPSHOT_FINALIZER not in finalizers(snapshot):
            typed.set_finalizer(self.api, snapshot, names.SNAPSHOT_FINALIZER, True)
        elif phase is None:
            self._enter(snapshot, "Pending")
        elif phase == "Committing" and job:
            self._follow(snapshot, job)
        elif phase in ("Pending", "Committing"):
            self._begin(snapshot, job)
        return None

    def _enter(self, snapshot: Object, phase: str, failure: str | None = None) -> None:
        status = snapshot.setdefault("status", {})
        status |= {"phase": phase, "observedGeneration": snapshot["metadata"]["generation"]}
        set_condition(status, "Ready", "SnapshotReady" if phase == "Succeed" else None)
        set_condition(status, "Failed", failure)
        snapshot |= self.api.update(snapshot, "status")

    def _begin(self, snapshot: Object, job: Object | None) -> None:
        if not self.registry:
            return self._enter(snapshot, "Failed", "RegistryNotConfigured")
        source = snapshot.get("spec", {}).get("sandboxName", "")
        if not (sandbox := self.api.get(Key(SANDBOXES, snapshot["metadata"]["namespace"], source))):
            return self._enter(snapshot, "Failed", "BatchSandboxLookupFailed")
        running = (it for it in candidates(self.api, sandbox) if it["status"]["phase"] == "Running")
        if not (pod := next(running, None)):
            return self._enter(snapshot, "Failed", "SourcePodNotFound")
        tag = _tag(snapshot, sandbox)
        containers = [
            {"containerName": name, "imageUri": f"{self.registry}/{source}-{name}:{tag}"}
            for name in (
                it["name"] for it in (sandbox["spec"].get("template") or pod)["spec"]["containers"]
            )
        ]
        snapshot["status"] |= {
            "sourcePodName": name_of(pod),
            "sourceNodeName": pod["spec"].get("nodeName", ""),
            "containers": containers,
        }
        snapshot |= self.api.update(snapshot, "status")
        if job is None:
            self.api.create(self._commit_job(snapshot))
        return self._enter(snapshot, "Committing")

    def _follow(self, snapshot: Object, job: Object) -> None:
        conditions = {it["type"]: it["status"] for it in job["status"].get("conditions", [])}
        if job["status"].get("succeeded"):
            digests = self._digests(job)
            for container in snapshot["status"]["containers"]:
                if digest := digests.get(container["containerName"]):
                    container["imageDigest"] = digest
            self._enter(snapshot, "Succeed")
        elif conditions.get("Failed") == "True":
            self._enter(snapshot, "Failed", "CommitJobFailed")

    def _digests(self, job: Object) -> dict[str, str]:
        """The committer reports them in its termination message."""
        namespace, name = job["metadata"]["namespace"], name_of(job)
        for pod in self.api.select(PODS, namespace, lambda it: labels(it).get("job-name") == name):
            for container in pod["status"].get("containerStatuses", []):
                ended = container["state"].get("terminated", {})
                if ended.get("exitCode") == 0 and ended.get("message"):
                    reported = json.loads(ended["message"])["containers"]
                    return {it["name"]: it["digest"] for it in reported}
        return {}

    def _commit_job(self, snapshot: Object) -> Object:
        namespace, status = snapshot["metadata"]["namespace"], snapshot["status"]
        volumes: list[Object] = [{"name": "containerd-sock", "hostPath": {"path": SOCKET}}]
        mounts: list[Object] = [{"name": "containerd-sock", "mountPath": SOCKET}]
        if self.push_secret:
            items = [{"key": ".dockerconfigjson", "path": "config.json"}]
            secret = {"secretName": self.push_secret, "items": items}
            volumes.append({"name": "registry-creds", "secret": secret})
            path = "/var/run/opensandbox/registry"
            mounts.append({"name": "registry-creds", "mountPath": path, "readOnly": True})
        images = [f"{it['containerName']}:{it['imageUri']}" for it in status["containers"]]
        container = {
            "name": "commit",
            "image": self.committer_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["/usr/local/bin/image-committer"],
            "args": [status["sourcePodName"], namespace, *images],
            "env": [{"name": "CONTAINERD_SOCKET", "value": SOCKET}],
            "volumeMounts": mounts,
            "securityContext": {
                "runAsUser": 0,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
            },
        }
        pod = {
            "nodeName": status["sourceNodeName"],
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": volumes,
        }
        metadata = {
            "namespace": namespace,
            "name": f"{name_of(snapshot)}-commit",
            "labels": {names.SNAPSHOT_NAME: name_of(snapshot), names.NODE_ACCESS: "true"},
            "ownerReferences": [controller_reference(snapshot)],
        }
        limits = {"backoffLimit": 3, "activeDeadlineSeconds": 600, "ttlSecondsAfterFinished": 300}
        spec = {**limits, "template": typed.pod_template({"spec": pod})}
        return {"apiVersion": JOBS.api_version, "kind": "Job", "metadata": metadata, "spec": spec}


def _tag(snapshot: Object, sandbox: Object) -> str:
    if (owner := controller_of(snapshot)) and owner.resource == SANDBOXES:
        return f"snap-gen{sandbox['metadata']['generation']}"
    if servers := re.fullmatch(r"osb-snap-([0-9a-f]{32})", name_of(snapshot)):
        return f"snap-{servers[1]}"
    return f"snap-{hashlib.sha256(name_of(snapshot).encode()).hexdigest()[:32]}"
