"""A Pod's status, as a kubelet reports it."""

from datetime import datetime

from .kube import Object, timestamp

HOST_IP = "127.0.0.1"


def running(pod: Object, address: str, started: datetime) -> Object:
    state = {"running": {"startedAt": timestamp(started)}}
    addresses = {"podIP": address, "podIPs": [{"ip": address}]}
    return _status(pod, "Running", state) | addresses


def terminated(pod: Object, exit_code: int = 0, message: str = "") -> Object:
    """To be merged into the status, which keeps its addresses."""
    state = _exited(pod, exit_code)
    if message:
        state["terminated"]["message"] = message
    return _status(pod, "Failed" if exit_code else "Succeeded", state)


def has_finished(pod: Object) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _exited(pod: Object, exit_code: int) -> Object:
    times = {"startedAt": pod["status"].get("startTime", timestamp()), "finishedAt": timestamp()}
    reason = "Error" if exit_code else "Completed"
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}


def _status(pod: Object, phase: str, state: Object) -> Object:
    up = phase == "Running"

    def container(spec: Object, state: Object, ready: bool) -> Object:
        return {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": spec["image"],
            "containerID": f"lab://{pod['metadata']['uid']}-{spec['name']}",
            "state": state,
            "ready": ready,
            "started": "running" in state,
            "restartCount": 0,
        }

    def condition(kind: str, holds: bool) -> Object:
        status = {"status": "True"} if holds else {"status": "False", "reason": "PodCompleted"}
        return {"type": kind, "lastTransitionTime": timestamp(), **status}

    return {
        "phase": phase,
        "hostIP": HOST_IP,
        "hostIPs": [{"ip": HOST_IP}],
        "startTime": pod["status"].get("startTime", timestamp()),
        "conditions": [
            *(condition(kind, True) for kind in ("PodScheduled", "Initialized")),
            *(
                condition(it, up)
                for it in ("PodReadyToStartContainers", "ContainersReady", "Ready")
            ),
        ],
        "initContainerStatuses": [
            container(spec, state, up)
            if spec.get("restartPolicy") == "Always"
            else container(spec, _exited(pod, 0), True)
            for spec in pod["spec"].get("initContainers", [])
        ],
        "containerStatuses": [container(spec, state, up) for spec in pod["spec"]["containers"]],
    }
