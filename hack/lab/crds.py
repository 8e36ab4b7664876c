"""CustomResourceDefinitions for OpenSandbox's kinds.

They have the types, defaults and required fields of upstream's, and leave the same parts without
a schema. Set `$OPENSANDBOX_CRDS` to a folder of upstream's YAML files to use those instead.
"""

import os
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped]

Schema = dict[str, Any]

GROUP = "sandbox.opensandbox.io"
PLURALS = {"BatchSandbox": "batchsandboxes", "Pool": "pools", "SandboxSnapshot": "sandboxsnapshots"}

STRING: Schema = {"type": "string"}
TIME: Schema = {"type": "string", "format": "date-time"}
INT32: Schema = {"type": "integer", "format": "int32"}
INT64: Schema = {"type": "integer", "format": "int64"}
COUNT: Schema = INT32 | {"minimum": 0}
SCHEMALESS: Schema = {"x-kubernetes-preserve-unknown-fields": True}


def definitions() -> list[dict[str, Any]]:
    """Those of BatchSandbox, Pool and SandboxSnapshot."""
    if folder := os.environ.get("OPENSANDBOX_CRDS"):
        return _load(Path(folder))
    return [_batch_sandbox(), _pool(), _snapshot()]


def definition(
    group: str, version_name: str, kind: str, plural: str, schema: Schema | None = None
) -> dict[str, Any]:
    """A namespaced kind with a status subresource. With no `schema`, it takes any fields."""
    version = {
        "name": version_name,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema or {"type": "object", **SCHEMALESS}},
    }
    names = {"kind": kind, "plural": plural}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def sandbox_template() -> dict[str, Any]:
    """The kind that the server writes for `POST /v1/templates`."""
    return definition("sandbox.fast.io", "v1alpha2", "SandboxTemplate", "sandboxtemplates")


def _load(folder: Path) -> list[dict[str, Any]]:
    files = sorted(file for pattern in ("*.yaml", "*.yml") for file in folder.glob(pattern))
    documents = (document for file in files for document in yaml.safe_load_all(file.read_text()))
    found = [it for it in documents if it and it.get("kind") == "CustomResourceDefinition"]
    if missing := PLURALS.keys() - {it["spec"]["names"]["kind"] for it in found}:
        raise RuntimeError(
            f"$OPENSANDBOX_CRDS: {folder} has no CRD of {', '.join(sorted(missing))}"
        )
    return found


def _object(required: dict[str, Schema] | None = None, **optional: Schema) -> Schema:
    schema = {"type": "object", "properties": (required or {}) | optional}
    return schema | ({"required": sorted(required)} if required else {})


def _enum(*values: str) -> Schema:
    return STRING | {"enum": list(values)}


def _conditions(*types: str) -> Schema:
    required = {"type": _enum(*types), "status": _enum("True", "False")}
    return {
        "type": "array",
        "items": _object(required, reason=STRING, message=STRING, lastTransitionTime=TIME),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    }


def _kind(kind: str, spec: Schema, status: Schema) -> dict[str, Any]:
    metadata = {"type": "object"}
    schema = _object(apiVersion=STRING, kind=STRING, metadata=metadata, spec=spec, status=status)
    return definition(GROUP, "v1alpha1", kind, PLURALS[kind], schema)


def _batch_sandbox() -> dict[str, Any]:
    spec = _object(
        {"replicas": COUNT | {"default": 1}},
        expireTime=TIME,
        pause={"type": "boolean"},
        poolRef=STRING,
        template=SCHEMALESS,
        shardPatches=SCHEMALESS,
        taskTemplate=SCHEMALESS,
        shardTaskPatches=SCHEMALESS,
        taskResourcePolicyWhenCompleted=STRING | {"default": "Retain"},
    )
    tasks = [f"task{state}" for state in ("Pending", "Running", "Succeed", "Failed", "Unknown")]
    status = _object(
        dict.fromkeys(["replicas", "allocated", "ready", *tasks], INT32),
        phase=_enum("Pending", "Succeed", "Pausing", "Paused", "Resuming", "Failed"),
        conditions=_conditions(
            "Ready", "Progressing", "Paused", "PauseFailed", "ResumeFailed", "PodFailed"
        ),
        observedGeneration=INT64,
        pauseObservedGeneration=INT64,
    )
    return _kind("BatchSandbox", spec, status)


def _pool() -> dict[str, Any]:
    int_or_string = {"anyOf": [{"type": "integer"}, STRING], "x-kubernetes-int-or-string": True}
    capacity = _object(dict.fromkeys(["bufferMin", "bufferMax", "poolMin", "poolMax"], COUNT))
    spec = _object(
        {"capacitySpec": capacity},
        template=SCHEMALESS,
        scaleStrategy=_object(maxUnavailable=int_or_string),
        updateStrategy=_object(maxUnavailable=int_or_string),
        recycleStrategy=_object(type=_enum("Delete", "Restart", "Noop") | {"default": "Delete"}),
    )
    status = _object(
        {"revision": STRING, "total": INT32, "allocated": INT32, "available": INT32},
        updated=INT32,
        observedGeneration=INT64,
    )
    return _kind("Pool", spec, status)


def _snapshot() -> dict[str, Any]:
    container = _object({"containerName": STRING, "imageUri": STRING}, imageDigest=STRING)
    status = _object(
        phase=_enum("Pending", "Committing", "Succeed", "Failed"),
        conditions=_conditions("Ready", "Failed"),
        containers={"type": "array", "items": container},
        sourcePodName=STRING,
        sourceNodeName=STRING,
        observedGeneration=INT64,
    )
    return _kind("SandboxSnapshot", _object({"sandboxName": STRING}), status)
