"""A stand-in for the image committer: it makes each snapshot's Job succeed, and builds nothing."""

import hashlib
import json
from contextlib import ExitStack
from pathlib import Path

from . import podstatus
from .controller.names import SNAPSHOT_NAME
from .kube import IGNORE, JOBS, PODS, Client, Key, Object, annotations, is_owned_by, key_of, labels
from .workqueue import WorkQueue, file_logger


class ImageCommitter(ExitStack):
    def __init__(self, directory: Path, kubeconfig: Path, job_controller: bool = False) -> None:
        """With a `job_controller` it finishes the Job's pod, and otherwise the Job itself."""
        super().__init__()
        self.pushed: dict[str, tuple[str, str]] = {}
        """The registry: the namespace and name of the pod that each image was last made from."""
        self._api, self._job_controller = Client(kubeconfig), job_controller
        self.callback(self._api.close)
        self._queue = WorkQueue(file_logger(directory / "committer.log"))
        self.callback(self._queue.close)
        self._api.watch([JOBS, PODS] if job_controller else [JOBS], self._changed)
        self._queue.start(self._reconcile)

    def _changed(self, obj: Object) -> None:
        key = key_of(obj)
        if name := key.name if key.resource == JOBS else labels(obj).get("job-name"):
            self._queue.add(Key(JOBS, key.namespace, name))

    def _reconcile(self, key: Key) -> None:
        job = self._api.get(key)
        if not job or SNAPSHOT_NAME not in labels(job) or IGNORE in annotations(job):
            return
        if self._job_controller:
            for pod in self._api.select(PODS, key.namespace, lambda it: is_owned_by(it, job)):
                if not podstatus.has_finished(pod):
                    status = podstatus.terminated(pod, message=self._push(job))
                    self._api.patch(pod, {"status": status}, "status")
        elif not job["status"].get("succeeded"):
            self._push(job)
            self._api.patch(job, {"status": {"succeeded": 1}}, "status")

    def _push(self, job: Object) -> str:
        """Returns the termination message."""
        pod, namespace, *targets = job["spec"]["template"]["spec"]["containers"][0]["args"]
        containers = []
        for name, image in (target.split(":", 1) for target in targets):
            self.pushed[image] = namespace, pod
            digest = hashlib.sha256(f"{job['metadata']['uid']}/{name}".encode()).hexdigest()
            containers.append({"name": name, "image": image, "digest": f"sha256:{digest}"})
        return json.dumps({"containers": containers})
