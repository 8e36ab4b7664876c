"""A real control plane with the benchmarks' tenants, and sandboxes that a real server made."""

import json
import secrets
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import httpx

from ..cluster import API, Cluster
from ..controller.names import ENDPOINTS
from ..kubelet import add_running_pod
from ..opensandbox import Server
from ..pki import Pki
from ..process import eventually, free_port
from ..sandgate import KEY_HEADER, Sandgate
from ..workloads import Workloads
from . import fixtures
from .fixtures import pod_address
from .load import SUBJECT_CORE, Plan

T = TypeVar("T")

CREATE = {
    "image": {"uri": "python:3.11"},
    "entrypoint": ["sleep", "600"],
    "timeout": 7200,
    "resourceLimits": {"cpu": "500m", "memory": "256Mi"},
}
REGISTRATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
]


class Site(ExitStack):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan, self.tenants = plan, plan.scaled(1000)
        home = plan.home("site")
        self.pki = Pki(home)
        self.cluster = self.enter_context(Cluster(home, self.pki))
        each(lambda n: self.cluster.add_namespaces(f"ns-{n}"), range(self.tenants))
        self.cluster.add_namespaces("opensandbox")
        self.server_port = free_port()
        with (
            self.sandgate("first") as first,
            Workloads(home, self.cluster),
            httpx.Client(base_url=first.urls["gateway"], timeout=90, trust_env=False) as http,
        ):
            self.published = first.config_file.with_name("server-tenants.toml")
            eventually(lambda: self.published.exists() and "ns-0" in self.published.read_text())
            settings: dict[str, Any] = {"port": self.server_port, "tenants_file": self.published}

            def create() -> Any:
                key = {KEY_HEADER: fixtures.key(0)}
                made = http.post("/v1/sandboxes", json=CREATE, headers=key).raise_for_status()
                return self.cluster.http.get(f"{collection(0)}/{made.json()['id']}").json()

            self.server = self.enter_context(
                Server(home, self.cluster, under=SUBJECT_CORE, **settings)
            )
            self._stock = create()
            first.register(self.cluster)
            self._stamped = create()
            for path in REGISTRATIONS:
                self.cluster.http.delete(f"{path}/sandgate").raise_for_status()

    def sandgate(self, name: str, pinned: bool = True, **gateway: Any) -> Sandgate:
        """With everything on. Its pods are on loopback."""
        direct = {"sandbox_traffic": "direct", "pod_cidrs": ["127.0.0.0/8"]}
        started = fixtures.sandgate(
            self.plan.home(name),
            self.tenants,
            pinned,
            gateway=direct | gateway,
            upstream={"url": f"http://127.0.0.1:{self.server_port}"},
            webhook={"tls": self.pki.tls_table()},
            kubernetes={"kubeconfig": str(self.cluster.kubeconfig())},
        )
        eventually(lambda: started.probe("/readyz") == 200)
        return started

    def manifest(self, tenant: int, stamped: bool = False) -> dict[str, Any]:
        """What the server would write for another sandbox, after the webhook if `stamped`."""
        made = self._stamped if stamped else self._stock
        name = str(uuid.UUID(bytes=secrets.token_bytes(16), version=4))
        text = json.dumps(made).replace(made["metadata"]["name"], name)
        written = json.loads(text.replace('"t0"', f'"t{tenant}"'))
        metadata = {it: written["metadata"][it] for it in ("name", "labels", "annotations")}
        del metadata["annotations"][ENDPOINTS]
        return {it: written[it] for it in ("apiVersion", "kind", "spec")} | {"metadata": metadata}

    def add_sandboxes(self, count: int) -> list[tuple[int, str]]:
        """Returns each one's tenant and id. The nth has a pod at `pod_address(n)`."""

        def add(number: int) -> tuple[int, str]:
            tenant = number % self.tenants
            written, address = self.manifest(tenant), pod_address(number)
            written["metadata"]["annotations"][ENDPOINTS] = json.dumps([address])
            made = self.cluster.create(collection(tenant), written)
            add_running_pod(self.cluster, made, address)
            return tenant, made["metadata"]["name"]

        return each(add, range(count))


def collection(tenant: int) -> str:
    return f"{API}/namespaces/ns-{tenant}/batchsandboxes"


def each(work: Callable[[int], T], numbers: Iterable[int]) -> list[T]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, numbers))
