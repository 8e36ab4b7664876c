"""The leader's memory and CPU when the tenants are resources, as in the manifests."""

import time
import uuid
from collections.abc import Callable
from typing import Any

from ..cluster import API, GROUP
from ..installed import Installed
from ..kubelet import add_running_pod
from ..process import Process, eventually, resident_kib
from .fixtures import pod_address
from .load import Figures, Plan, cpu_nanos
from .site import each

TENANTS = "/apis/sandgate.io/v1alpha1/tenants"


def measure(plan: Plan) -> Figures:
    with Installed(plan.home("installed"), [], managed=True) as installed:
        leader, cluster = installed.add_replica(), installed.cluster
        homes: list[str] = []

        def grow_to(count: int) -> None:
            tenant = {"apiVersion": "sandgate.io/v1alpha1", "kind": "Tenant"}
            each(
                lambda n: cluster.create(TENANTS, tenant | {"metadata": {"name": f"t{n}"}}),
                range(len(homes), count),
            )
            eventually(lambda: leader.metrics()["sandgate_tenants"] == count, 900, every=0.5)
            tenants = cluster.http.get(TENANTS).json()["items"]
            homes[:] = [tenant["status"]["namespace"] for tenant in tenants]

        def create(number: int) -> Any:
            path = f"{API}/namespaces/{homes[number % len(homes)]}/batchsandboxes"
            return cluster.create(path, _sandbox())

        def cpu_for_each_create() -> list[float]:
            """The creates are spaced out, so that no two are reconciled together."""
            eventually(lambda: _cpu_millis(leader, lambda: time.sleep(1)) < 50, 300)

            def five() -> None:
                for number in range(5):
                    create(number)
                    time.sleep(0.2)

            return [_cpu_millis(leader, five) / 5 for _ in range(plan.rounds)]

        grow_to(plan.scaled(100))
        few = cpu_for_each_create()
        grow_to(plan.scaled(1000))
        sandboxes = range(plan.scaled(10_000))
        each(lambda n: add_running_pod(cluster, create(n), pod_address(n)), sandboxes)
        peak = resident_kib(leader, "VmHWM") / 1024
        grow_to(plan.scaled(4000))
        many = cpu_for_each_create()
    return {
        "Memory with 1,000 Tenant resources and 10,000 sandboxes (MiB)": {"sandgate": [peak]},
        "The leader, for a new sandbox (ms of CPU)": {"4,000 tenants": many, "100 tenants": few},
    }


def _cpu_millis(process: Process, work: Callable[[], None]) -> float:
    before = cpu_nanos(process)
    work()
    return (cpu_nanos(process) - before) / 1e6


def _sandbox() -> dict[str, Any]:
    """Only its metadata stays in memory."""
    name, pod = str(uuid.uuid4()), {"containers": [{"name": "main", "image": "python:3.11"}]}
    return {
        "apiVersion": f"{GROUP}/v1alpha1",
        "kind": "BatchSandbox",
        "metadata": {"name": name, "labels": {"opensandbox.io/id": name}},
        "spec": {"template": {"spec": pod}},
    }
