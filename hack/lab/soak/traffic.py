"""One tenant's work, and what it must never see."""

import random
import ssl
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import httpx
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from ..cluster import API, GROUP
from ..installed import Installed
from ..kubelet import EXECD_PORT
from ..sandgate import KEY_HEADER

LABEL = "opensandbox.io/tenant"
CREATE = {
    "image": {"uri": "python:3.11"},
    "entrypoint": ["sleep", "600"],
    "timeout": 7200,
    "resourceLimits": {"cpu": "500m", "memory": "256Mi"},
}
KEPT = 4


@dataclass
class Tenant:
    name: str
    sandboxes: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"soak-key-of-{self.name}"

    @property
    def namespace(self) -> str:
        return f"ns-{self.name}"


@dataclass
class Ledger:
    """Shared by all workers."""

    done: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    violations: list[str] = field(default_factory=list)
    writes: dict[str, str] = field(default_factory=dict)
    """The tenant of each write that was answered with success, by request id."""
    created: dict[str, str] = field(default_factory=dict)

    def expect(self, holds: object, what: str) -> None:
        if not holds:
            self.violations.append(what)


class Worker:
    def __init__(
        self, installed: Installed, ledger: Ledger, tenant: Tenant, others: list[Tenant], seed: int
    ) -> None:
        self.installed, self.ledger, self.tenant, self.others = installed, ledger, tenant, others
        self.random = random.Random(seed)
        self.actions: list[Callable[[], object]] = [
            *(self.create, self.list_own, self.list_objects, self.streams, self.write_elsewhere),
            self.websocket,
            *(self.call_own, self.call_anothers) * 6,
        ]

    def run(self, stop: threading.Event, trust: Callable[[], ssl.SSLContext]) -> None:
        """A failure is no violation. It connects anew now and then, to meet new certificates."""
        while not stop.is_set():
            url, headers = self.installed.urls["gateway"], {KEY_HEADER: self.tenant.key}
            self.trusted = trust()
            self.http = httpx.Client(
                base_url=url, headers=headers, verify=self.trusted, timeout=15, trust_env=False
            )
            with self.http:
                for action in self.random.choices(self.actions, k=40):
                    if stop.wait(0.02):
                        return
                    try:
                        action()
                        self.ledger.done[action.__name__] += 1
                    except (httpx.HTTPError, WebSocketException, OSError, IndexError):
                        self.ledger.failed[action.__name__] += 1
                        stop.wait(0.1)

    def ask(self, method: str, path: str, **options: Any) -> httpx.Response:
        answer = self.http.request(method, path, **options)
        if method != "GET" and answer.is_success:
            self.ledger.writes[answer.headers["X-Request-ID"]] = self.tenant.name
        return answer

    def create(self) -> None:
        own = self.tenant.sandboxes
        if len(own) > KEPT:
            self.ask("DELETE", f"/v1/sandboxes/{own.pop(0)}").raise_for_status()
        # Traffic to a sandbox that renews on access goes through the server.
        renews = self.random.choice([{}, {"access.renew.extend.seconds": "600"}])
        body = CREATE | {"metadata": {"owner": self.tenant.name}, "extensions": renews}
        id = self.ask("POST", "/v1/sandboxes", json=body).raise_for_status().json()["id"]
        self.ledger.created[id] = self.tenant.name
        own.append(id)

    def list_own(self) -> None:
        for item in self.ask("GET", "/v1/sandboxes").raise_for_status().json()["items"]:
            self.ledger.expect(item["metadata"]["owner"] == self.tenant.name, f"listed {item}")

    def list_objects(self) -> None:
        for item in self.ask("GET", f"/k8s{API}/batchsandboxes").raise_for_status().json()["items"]:
            owner = item["metadata"]["labels"]["owner"]
            self.ledger.expect(owner == self.tenant.name, f"{self.tenant.name} listed {owner}'s")

    def call_own(self) -> None:
        path = f"{self._proxy(self.tenant)}/{self.random.getrandbits(64)}"
        method, size = self.random.choice([("GET", 0), ("POST", 10), ("PUT", 200_000)])
        pod = {"namespace": self.tenant.namespace, "name": f"{path.split('/')[3]}-0"}
        seen = self.ask(method, path, content=bytes(size)).raise_for_status().json()
        self.ledger.expect(
            seen["pod"] == pod
            and (seen["path"], seen["size"]) == (path.rpartition(f"/{EXECD_PORT}")[2], size),
            f"{path}: {seen}",
        )

    def websocket(self) -> None:
        url = self.installed.urls["gateway"].replace("https", "wss") + self._proxy(self.tenant)
        key, word = {KEY_HEADER: self.tenant.key}, f"word {self.random.getrandbits(64)}"
        with connect(
            f"{url}/shout", ssl=self.trusted, additional_headers=key, proxy=None
        ) as socket:
            socket.recv(15)
            assert socket.response
            self.ledger.writes[socket.response.headers["X-Request-ID"]] = self.tenant.name
            socket.send(word)
            self.ledger.expect(socket.recv(15) == word.upper(), f"{url}: another's message")

    def streams(self) -> None:
        """Abandons them, which must free what they held."""
        with ExitStack() as held:
            for _ in range(5):
                path = f"{self._proxy(self.tenant)}/events?pause=3600"
                held.enter_context(self.http.stream("GET", path)).raise_for_status()

    def call_anothers(self) -> None:
        other = self.random.choice(self.others)
        id = self.random.choice(other.sandboxes)
        method, path = self.random.choice(
            [
                ("GET", f"/v1/sandboxes/{id}"),
                ("DELETE", f"/v1/sandboxes/{id}"),
                ("POST", self._proxy(other)),
                ("GET", f"/k8s{API}/namespaces/{other.namespace}/batchsandboxes/{id}"),
            ]
        )
        answer = self.ask(method, path)
        self.ledger.expect(not answer.is_success, f"{self.tenant.name}: {method} {path} succeeded")
        if answer.status_code not in (403, 404):
            answer.raise_for_status()

    def write_elsewhere(self) -> None:
        """Skips the gateway, with every permission."""
        metadata = {
            "generateName": "x-",
            "labels": {LABEL: self.tenant.name, "owner": self.tenant.name},
        }
        body = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "BatchSandbox", "metadata": metadata}
        path = f"{API}/namespaces/{self.random.choice(self.others).namespace}/batchsandboxes"
        answer = self.installed.cluster.http.post(path, json=body, timeout=15)
        self.ledger.expect(not answer.is_success, f"admitted {answer.text}")
        if "[tenant-label]" not in answer.text:
            answer.raise_for_status()

    def _proxy(self, tenant: Tenant) -> str:
        return f"/v1/sandboxes/{self.random.choice(tenant.sandboxes)}/proxy/{EXECD_PORT}"
