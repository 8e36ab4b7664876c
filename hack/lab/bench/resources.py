"""The leader's memory when the tenants are resources, as in the manifests."""

import uuid
from typing import Any

from ..cluster import API, GROUP
from ..installed import Installed
from ..kubelet import add_running_pod
from ..process import eventually, resident_kib
from .fixtures import pod_address
from .load import Figures, Plan
from .site import each

TENANTS = "/apis/sandgate.io/v1alpha1/tenants"


def measure(plan: Plan) -> Figures:
    count = plan.scaled(1000)
    with Installed(plan.home("installed"), [], managed=True) as installed:
        leader, cluster = installed.add_replica(), installed.cluster
        tenant = {"apiVersion": "sandgate.io/v1alpha1", "kind": "Tenant"}
        each(
            lambda n: cluster.create(TENANTS, tenant | {"metadata": {"name": f"t{n}"}}),
            range(count),
        )
        eventually(lambda: leader.metrics()["sandgate_tenants"] == count, 600)
        tenants = cluster.http.get(TENANTS).json()["items"]
        homes = [it["status"]["namespace"] for it in tenants]

        def add_sandbox(number: int) -> None:
            path = f"{API}/namespaces/{homes[number % count]}/batchsandboxes"
            add_running_pod(cluster, cluster.create(path, _sandbox()), pod_address(number))

        each(add_sandbox, range(plan.scaled(10_000)))
        peak = resident_kib(leader, "VmHWM") / 1024
    return {"Memory with 1,000 Tenant resources and 10,000 sandboxes (MiB)": {"sandgate": [peak]}}


def _sandbox() -> dict[str, Any]:
    """Only its metadata stays in memory."""
    name, pod = str(uuid.uuid4()), {"containers": [{"name": "main", "image": "python:3.11"}]}
    return {
        "apiVersion": f"{GROUP}/v1alpha1",
        "kind": "BatchSandbox",
        "metadata": {"name": name, "labels": {"opensandbox.io/id": name}},
        "spec": {"template": {"spec": pod}},
    }
