"""A small Kubernetes client for the stand-ins, which reads from informers and writes through."""

import copy
import json
import logging
import ssl
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from .crds import GROUP, PLURALS

Object = dict[str, Any]

IGNORE = "lab.test/ignore"
"""The stand-in controller and kubelet leave an object alone while it has this annotation."""

log = logging.getLogger(__name__)


class Resource(NamedTuple):
    api_version: str
    kind: str
    plural: str

    def path(self, namespace: str = "", *rest: str) -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        scope = ["namespaces", namespace] if namespace else []
        return "/".join([root, *scope, self.plural, *filter(None, rest)])


PODS = Resource("v1", "Pod", "pods")
JOBS = Resource("batch/v1", "Job", "jobs")
SANDBOXES, POOLS, SNAPSHOTS = (Resource(f"{GROUP}/v1alpha1", *names) for names in PLURALS.items())
RESOURCES = {resource.kind: resource for resource in (PODS, JOBS, SANDBOXES, POOLS, SNAPSHOTS)}


class Key(NamedTuple):
    resource: Resource
    namespace: str
    name: str

    def path(self, subresource: str = "") -> str:
        return self.resource.path(self.namespace, self.name, subresource)


def key_of(obj: Object) -> Key:
    return Key(RESOURCES[obj["kind"]], obj["metadata"]["namespace"], obj["metadata"]["name"])


def name_of(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def annotations(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def labels(obj: Object) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def finalizers(obj: Object) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def is_deleting(obj: Object) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def controller_of(obj: Object) -> Key | None:
    """The owner that controls it, if that is of a kind in `RESOURCES`."""
    for owner in obj["metadata"].get("ownerReferences", []):
        if owner.get("controller") and owner["kind"] in RESOURCES:
            return Key(RESOURCES[owner["kind"]], obj["metadata"]["namespace"], owner["name"])
    return None


def is_owned_by(obj: Object, owner: Object) -> bool:
    references = obj["metadata"].get("ownerReferences", [])
    return any(reference["uid"] == owner["metadata"]["uid"] for reference in references)


def controller_reference(owner: Object) -> Object:
    identity = {field: owner["metadata"][field] for field in ("name", "uid")}
    types = {field: owner[field] for field in ("apiVersion", "kind")}
    return types | identity | {"controller": True, "blockOwnerDeletion": True}


def is_ready(pod: Object) -> bool:
    conditions = {it["type"]: it["status"] for it in pod["status"].get("conditions", [])}
    return pod["status"].get("phase") == "Running" and conditions.get("Ready") == "True"


def timestamp(moment: datetime | None = None) -> str:
    return (moment or datetime.now(UTC)).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _version(obj: Object) -> int:
    return int(obj["metadata"]["resourceVersion"])


class ApiError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        request, self.status = response.request, response.status_code
        super().__init__(f"{request.method} {request.url.path}: {response.text[:1000]}")


class Informer:
    """All objects of one resource, kept current by a list and a watch."""

    def __init__(self, http: httpx.Client, resource: Resource, changed: Callable[[Object], None]):
        """`changed` gets the state before each change, if there was one, and the state after."""
        self._http, self._resource, self._changed = http, resource, changed
        self._lock, self._seen = threading.Lock(), 0
        self._objects: dict[Key, Object] = {}
        self.synced = threading.Event()

    def get(self, key: Key) -> Object | None:
        return copy.deepcopy(self._objects.get(key))

    def select(self, namespace: str, where: Callable[[Object], object]) -> list[Object]:
        with self._lock:
            found = [it for key, it in self._objects.items() if namespace in ("", key.namespace)]
        return copy.deepcopy(sorted(filter(where, found), key=name_of))

    def remember(self, obj: Object) -> None:
        """Takes the result of a write ahead of the watch, so that no writer acts on older state."""
        with self._lock:
            known = self._objects.get(key_of(obj))
            if _version(obj) > max(self._seen, _version(known) if known else 0):
                self._objects[key_of(obj)] = copy.deepcopy(obj)

    def run(self, stopped: threading.Event) -> None:
        while not stopped.is_set():
            try:
                self._list()
                self._watch()
            except (httpx.HTTPError, ValueError, RuntimeError) as error:
                log.info("watch of %s: %s", self._resource.plural, error)
            stopped.wait(0.2)

    def _list(self) -> None:
        listed = self._http.get(self._resource.path()).raise_for_status().json()
        types = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        items = {key_of(types | item): types | item for item in listed["items"]}
        for key in self._objects.copy().keys() | items.keys():
            self._apply(key, items.get(key), _version(listed))
        self._seen = _version(listed)
        self.synced.set()

    def _watch(self) -> None:
        path, query = self._resource.path(), {"watch": "true", "resourceVersion": str(self._seen)}
        with self._http.stream("GET", path, params=query, timeout=None) as events:
            for event in map(json.loads, events.raise_for_status().iter_lines()):
                if event["type"] == "ERROR":
                    return
                obj = event["object"]
                self._apply(key_of(obj), None if event["type"] == "DELETED" else obj, _version(obj))

    def _apply(self, key: Key, obj: Object | None, version: int) -> None:
        with self._lock:
            self._seen, before = version, self._objects.get(key)
            if before is None or _version(before) <= version:
                self._objects.pop(key, None)
                if obj:
                    self._objects[key] = obj
        for state in filter(None, (before, obj)):
            self._changed(state)


class Client:
    """Takes a kubeconfig in JSON with one cluster, its CA file, and one user with a token."""

    def __init__(self, kubeconfig: Path) -> None:
        config = json.loads(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.http = httpx.Client(
            base_url=cluster["server"],
            verify=ssl.create_default_context(cafile=cluster["certificate-authority"]),
            headers={"Authorization": f"Bearer {user['token']}"},
            timeout=30,
            trust_env=False,
        )
        self._informers: dict[Resource, Informer] = {}
        self._stopped = threading.Event()

    def watch(self, resources: list[Resource], changed: Callable[[Object], None]) -> None:
        """Returns once all are listed. Only these can be read with `get` and `select`."""
        for resource in resources:
            self._informers[resource] = informer = Informer(self.http, resource, changed)
            threading.Thread(target=informer.run, args=(self._stopped,), daemon=True).start()
        for resource in resources:
            if not self._informers[resource].synced.wait(60):
                raise TimeoutError(f"cannot list {resource.plural}")

    def close(self) -> None:
        self._stopped.set()
        self.http.close()

    def get(self, key: Key) -> Object | None:
        return self._informers[key.resource].get(key)

    def select(
        self, resource: Resource, namespace: str, where: Callable[[Object], object] = bool
    ) -> list[Object]:
        """In order of name. An empty `namespace` stands for all."""
        return self._informers[resource].select(namespace, where)

    def fetch(self, key: Key) -> Object | None:
        """Asks the API server, not the informer."""
        return self._send_if_present("GET", key.path())

    def create(self, obj: Object) -> Object:
        path = RESOURCES[obj["kind"]].path(obj["metadata"]["namespace"])
        return self.send("POST", path, json=obj)

    def update(self, obj: Object, subresource: str = "") -> Object:
        return self.send("PUT", key_of(obj).path(subresource), json=obj)

    def patch(self, obj: Object, patch: Object, subresource: str = "") -> Object:
        merge = {"Content-Type": "application/merge-patch+json"}
        return self.send("PATCH", key_of(obj).path(subresource), json=patch, headers=merge)

    def delete(self, obj: Object, **options: object) -> None:
        body = {"preconditions": {"uid": obj["metadata"]["uid"]}, **options}
        self._send_if_present("DELETE", key_of(obj).path(), json=body)

    def send(self, method: str, path: str, **options: Any) -> Object:
        response = self.http.request(method, path, **options)
        if not response.is_success:
            raise ApiError(response)
        result: Object = response.json()
        if (resource := RESOURCES.get(result["kind"])) and resource in self._informers:
            self._informers[resource].remember(result)
        return result

    def _send_if_present(self, method: str, path: str, **options: Any) -> Object | None:
        try:
            return self.send(method, path, **options)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
