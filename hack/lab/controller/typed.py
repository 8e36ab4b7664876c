"""Objects as they are after a round trip through the controller's Go types."""

import json
import math
import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from ..kube import Client, Object, finalizers, timestamp

# Fields of a pod that are not pointers in Go, so that `false` is left out.
_PLAIN_BOOLEANS = {"hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty"}
# Maps, in which an empty value is data. Go leaves out the map if it has no entries.
_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"}
_QUANTITY_MAPS = {"limits", "requests", "overhead"}
# Pointers to strings, in which an empty one differs from none.
_STRING_POINTERS = {"storageClassName", "runtimeClassName"}
_DECIMAL = {suffix: Decimal(1000) ** n for n, suffix in enumerate([*"num", "", *"kMGTPE"], -3)}
_BINARY = {f"{letter}i": Decimal(1024) ** n for n, letter in enumerate("KMGTPE", 1)}


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def quantity(value: object) -> str:
    """In canonical form: `0.5` is `500m`, and `1024Mi` is `1Gi`."""
    parts = re.fullmatch(r"([-+]?[\d.]+)([numkMGTPE]|[KMGTPE]i|)", str(value))
    if not parts:
        return str(value)
    amount = Decimal(parts[1]) * (_DECIMAL | _BINARY)[parts[2]]
    amount = math.ceil(amount / _DECIMAL["n"]) * _DECIMAL["n"]
    binary = parts[2] in _BINARY and amount >= 1024 and amount == int(amount)
    units = {"": Decimal(1)} | _BINARY if binary else _DECIMAL
    whole = [suffix for suffix, unit in units.items() if amount / unit == int(amount / unit)]
    return f"{int(amount / units[whole[-1]])}{whole[-1]}" if amount else "0"


def _omit_empty(value: Any) -> Any:
    if isinstance(value, list):
        return [_omit_empty(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept: Object = {}
    for field, item in value.items():
        if field in _MAPS or field in _PLAIN_BOOLEANS:
            kept |= {field: item} if item else {}
        elif field in _QUANTITY_MAPS:
            kept |= {field: {name: quantity(it) for name, it in item.items()}} if item else {}
        elif item not in (None, "", []) or (item == "" and field in _STRING_POINTERS):
            kept[field] = quantity(item) if field == "sizeLimit" else _omit_empty(item)
    return kept


def pod_template(template: Object | None) -> Object | None:
    if template is None:
        return None
    template = _omit_empty(template)
    spec: Object = {"containers": None, **template.get("spec", {})}
    for field in ("containers", "initContainers"):
        if spec.get(field):
            spec[field] = [{"name": "", "resources": {}, **container} for container in spec[field]]
    return {"metadata": {"creationTimestamp": None, **template.get("metadata", {})}, "spec": spec}


def task_template(template: Object) -> Object:
    spec = _omit_empty(template).get("spec", {})
    typed = {"timeoutSeconds": spec["timeoutSeconds"]} if "timeoutSeconds" in spec else {}
    if "process" in spec:
        known = spec["process"].keys() & {"command", "args", "env", "workingDir"}
        typed["process"] = {"command": None} | {field: spec["process"][field] for field in known}
    return {"spec": typed}


def batch_sandbox(sandbox: Object) -> Object:
    spec = {field: it for field, it in sandbox.get("spec", {}).items() if it not in (None, "", [])}
    spec["template"] = pod_template(spec.get("template"))
    if "taskTemplate" in spec:
        spec["taskTemplate"] = task_template(spec["taskTemplate"])
    if "expireTime" in spec:
        spec["expireTime"] = timestamp(datetime.fromisoformat(spec["expireTime"]))
    return sandbox | {"spec": spec}


def set_finalizer(api: Client, obj: Object, finalizer: str, present: bool) -> None:
    """By an update of the whole object, which rewrites its spec as Go serialises it."""
    if (finalizer in finalizers(obj)) == present:
        return
    wanted = [*finalizers(obj), finalizer] if present else sorted({*finalizers(obj)} - {finalizer})
    typed = batch_sandbox(obj) if obj["kind"] == "BatchSandbox" else obj
    api.update(typed | {"metadata": obj["metadata"] | {"finalizers": wanted}})
