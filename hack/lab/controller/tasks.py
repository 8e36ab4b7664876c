"""A sandbox's tasks, each of which goes to the executor in one of its pods."""

import logging
from collections import Counter
from dataclasses import dataclass

import httpx

from ..kube import Object, name_of
from . import names, typed
from .pods import shard
from .status import TASK_COUNTS, address

log = logging.getLogger(__name__)


@dataclass
class Task:
    request: Object
    pod: str = ""
    address: str = ""
    """Kept for good, whatever becomes of the pod."""
    state: str = ""
    released: bool = False


class TaskScheduler:
    def __init__(self) -> None:
        self._http = httpx.Client(
            follow_redirects=True, max_redirects=9, timeout=3, trust_env=False
        )
        self._tasks: dict[str, list[Task]] = {}

    def schedule(self, sandbox: Object, pods: list[Object], stop: bool) -> list[Task]:
        """Takes each task one step further: towards running, or with `stop` towards released."""
        spec, tasks = sandbox["spec"], self._tasks.setdefault(sandbox["metadata"]["uid"], [])
        tasks += [Task(_request(sandbox, index)) for index in range(len(tasks), spec["replicas"])]
        taken = {task.pod for task in tasks}
        free = [pod for pod in pods if address(pod) and name_of(pod) not in taken]
        for task, pod in zip([task for task in tasks if not task.pod], free, strict=False):
            task.pod, task.address = name_of(pod), address(pod)
        for task in tasks:
            if not task.pod:
                task.released = stop
            elif not task.released:
                self._step(task, stop, spec.get("taskResourcePolicyWhenCompleted") == "Release")
        return tasks

    def forget(self, sandbox: Object) -> None:
        self._tasks.pop(sandbox["metadata"]["uid"], None)

    def _step(self, task: Task, stop: bool, release_when_done: bool) -> None:
        if reported := self._call(task, "GET", "getTasks"):
            task.state = _state(reported[0])
        done = task.state in ("Succeed", "Failed")
        if stop or (done and release_when_done):
            # An executor that does not answer counts as one that has no task.
            task.released = not reported
            if reported:
                self._call(task, "POST", "setTasks", [])
        elif not done:
            self._call(task, "POST", "setTasks", [task.request])

    def _call(
        self, task: Task, method: str, route: str, body: list[Object] | None = None
    ) -> list[Object]:
        url = f"http://{task.address}:{names.TASK_PORT}/{route}"
        try:
            return list(self._http.request(method, url, json=body).raise_for_status().json() or [])
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            log.info("%s %s: %s", method, url, error)
            return []


def counts(tasks: list[Task]) -> dict[str, int]:
    found = Counter(f"task{task.state if task.pod else 'Pending'}" for task in tasks)
    return {field: found[field] for field in TASK_COUNTS}


def _request(sandbox: Object, index: int) -> Object:
    spec = sandbox["spec"]
    task = typed.task_template(shard(spec["taskTemplate"], spec.get("shardTaskPatches"), index))
    request: Object = {"name": f"{name_of(sandbox)}-{index}"}
    if process := task["spec"].pop("process", None):
        # What remains is the timeout, which the executor takes as part of the process.
        request["process"] = process | task["spec"]
    return request


def _state(reported: Object) -> str:
    status = reported.get("processStatus") or {}
    if "running" in status:
        return "Running"
    if "terminated" in status:
        return "Failed" if status["terminated"].get("exitCode") else "Succeed"
    return "Unknown"
