"""A BatchSandbox's status, as it follows from its pods."""

import copy

from ..kube import Object, is_deleting, is_ready, name_of, timestamp

TASK_COUNTS = [f"task{state}" for state in ("Pending", "Running", "Succeed", "Failed", "Unknown")]
_POD_FAILURES = {
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "ErrImagePull",
    "CreateContainerConfigError",
}
# The condition that holds in each phase, and its reason.
_PHASE_CONDITIONS = {
    "Pending": ("Progressing", "Creating"),
    "Succeed": ("Ready", "PodsReady"),
    "Pausing": ("Progressing", "PauseInProgress"),
    "Paused": ("Paused", "Paused"),
    "Resuming": ("Progressing", "ResumeInProgress"),
}


def current(sandbox: Object) -> Object:
    """A copy, with every field that the CRD requires."""
    zeros = dict.fromkeys(["replicas", "allocated", "ready", *TASK_COUNTS], 0)
    return {**zeros, **copy.deepcopy(sandbox.get("status", {}))}


def set_condition(status: Object, kind: str, reason: str | None, message: str = "") -> None:
    """Only conditions that hold are listed, so no `reason` removes it."""
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    if reason is None:
        conditions.pop(kind, None)
    elif conditions.get(kind, {}).get("reason") != reason:
        holds = {"type": kind, "status": "True", "reason": reason, "message": message or reason}
        conditions[kind] = holds | {"lastTransitionTime": timestamp()}
    status["conditions"] = list(conditions.values())


def set_phase(status: Object, phase: str) -> None:
    status["phase"] = phase
    holding, reason = _PHASE_CONDITIONS.get(phase, (None, None))
    for kind in ("Ready", "Progressing", "Paused"):
        set_condition(status, kind, reason if kind == holding else None)


def observe(sandbox: Object, pods: list[Object]) -> Object:
    status, generation = current(sandbox), sandbox["metadata"]["generation"]
    status |= {
        "observedGeneration": generation,
        "replicas": len(pods),
        "allocated": sum(bool(it["spec"].get("nodeName") or address(it)) for it in pods),
        "ready": sum(is_ready(it) and not is_deleting(it) for it in pods),
    }
    phase = status.get("phase", "Pending")
    if phase not in ("Pausing", "Paused", "Failed"):
        reason, message = _failure(pods)
        set_condition(status, "PodFailed", reason, message)
        if reason and phase == "Resuming":
            set_condition(status, "ResumeFailed", reason, message)
        waiting = "Resuming" if phase == "Resuming" else "Pending"
        phase = "Failed" if reason else "Succeed" if status["ready"] else waiting
    if status.get("phase") != "Resuming":
        status["pauseObservedGeneration"] = generation
    set_phase(status, phase)
    return status


def address(pod: Object) -> str:
    """Also of a pod that has finished, whose address may by now be another's."""
    return str(pod["status"].get("podIP", ""))


def _failure(pods: list[Object]) -> tuple[str | None, str]:
    for pod in pods:
        for container in pod["status"].get("containerStatuses", []):
            reason = container["state"].get("waiting", {}).get("reason")
            if reason in _POD_FAILURES:
                return reason, f"pod {name_of(pod)} is in {reason}"
    return None, ""
