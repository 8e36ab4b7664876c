"""The leader's memory when the tenants are resources, as in the manifests."""

from ..installed import Installed
from ..process import eventually, resident_kib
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
        peak = resident_kib(leader, "VmHWM") / 1024
    return {"Memory while 1,000 Tenant resources are provisioned (MiB)": {"sandgate": [peak]}}
