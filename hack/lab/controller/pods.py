"""Making pods from templates, and finding those of a sandbox."""

import json
from typing import Any

from ..kube import (
    PODS,
    Client,
    Key,
    Object,
    annotations,
    controller_reference,
    is_owned_by,
    labels,
    name_of,
)
from . import names


def listed(sandbox: Object, annotation: str) -> list[str]:
    """The pod names in one of the allocation annotations."""
    return json.loads(annotations(sandbox).get(annotation) or "{}").get("pods") or []


def index_of(pod: Object) -> int:
    return int(labels(pod).get(names.POD_INDEX) or name_of(pod).rpartition("-")[2])


def pods_of(api: Client, sandbox: Object) -> list[Object]:
    """In the order of the endpoints annotation, whether they run or not."""
    namespace = sandbox["metadata"]["namespace"]
    if not sandbox["spec"].get("poolRef"):
        owned = api.select(PODS, namespace, lambda pod: is_owned_by(pod, sandbox))
        return sorted(owned, key=index_of)
    released = listed(sandbox, names.ALLOC_RELEASE)
    held = (name for name in listed(sandbox, names.ALLOC_STATUS) if name not in released)
    return [pod for name in held if (pod := api.get(Key(PODS, namespace, name)))]


def candidates(api: Client, sandbox: Object) -> list[Object]:
    """Those that a snapshot or a resume takes for the sandbox's, without asking who owns them."""
    namespace, name = sandbox["metadata"]["namespace"], name_of(sandbox)
    allocated = [api.get(Key(PODS, namespace, it)) for it in listed(sandbox, names.ALLOC_STATUS)]
    labelled = api.select(PODS, namespace, lambda pod: labels(pod).get(names.SANDBOX_NAME) == name)
    return list(filter(None, [*allocated, *labelled, api.get(Key(PODS, namespace, f"{name}-0"))]))


def from_template(owner: Object) -> Object:
    """A pod of a BatchSandbox or a Pool, with no name yet."""
    template = owner["spec"]["template"]
    given = template.get("metadata") or {}
    metadata = {
        "namespace": owner["metadata"]["namespace"],
        "generateName": f"{name_of(owner)}-",
        "ownerReferences": [controller_reference(owner)],
        "labels": dict(given.get("labels") or {}),
        "annotations": given.get("annotations") or {},
        "finalizers": given.get("finalizers") or [],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template.get("spec")}


def for_index(sandbox: Object, index: int) -> Object:
    pod = shard(from_template(sandbox), sandbox["spec"].get("shardPatches"), index)
    metadata, name = pod["metadata"], name_of(sandbox)
    metadata |= {"namespace": sandbox["metadata"]["namespace"], "name": f"{name}-{index}"}
    metadata["labels"] = labels(pod) | {names.SANDBOX_NAME: name, names.POD_INDEX: str(index)}
    return pod


def shard(template: Object, patches: list[Object] | None, index: int) -> Object:
    """With the patch for this index, if there is one."""
    if not patches or index >= len(patches):
        return template
    patched: Object = _merge(template, patches[index])
    return patched


def _merge(base: Any, patch: Any) -> Any:
    """A strategic merge patch, for lists whose merge key is `name`."""
    if isinstance(patch, dict):
        base = base if isinstance(base, dict) else {}
        merged = base | {field: _merge(base.get(field), item) for field, item in patch.items()}
        return {field: item for field, item in merged.items() if item is not None}
    if _is_named_list(base) and _is_named_list(patch):
        by_name = {item["name"]: item for item in base}
        patched = [_merge(by_name.pop(item["name"], None), item) for item in patch]
        return patched + list(by_name.values())
    return patch


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(it, dict) and "name" in it for it in value)
