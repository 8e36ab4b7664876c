"""The stock template tolerates every taint, which must not put sandboxes on the control plane."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from lab.node import layout
from lab.node.commands import kubectl
from lab.process import eventually

TAINT = "node-role.kubernetes.io/control-plane:NoSchedule"


@contextmanager
def tainted():
    kubectl("taint", "node", layout.NAME, TAINT)
    try:
        yield
    finally:
        kubectl("taint", "node", layout.NAME, f"{TAINT}-")


def test_a_sandbox_stays_off_a_control_plane_node(alice):
    earlier = {pod["metadata"]["uid"] for pod in alice.pods()}

    def scheduled_conditions():
        """Empty until the scheduler has decided on the new pod."""
        if creating.done():
            creating.result()
        pods = (pod for pod in alice.pods() if pod["metadata"]["uid"] not in earlier)
        conditions = (it for pod in pods for it in pod["status"].get("conditions", []))
        return [it for it in conditions if it["type"] == "PodScheduled"]

    with ThreadPoolExecutor() as pool:
        with tainted():
            creating = pool.submit(alice.create)
            [while_tainted] = eventually(scheduled_conditions)
        sandbox = creating.result()

    assert alice.pod(sandbox.id)["status"]["phase"] == "Running"
    assert while_tainted["status"] == "False", "the pod was scheduled on the tainted node"
    assert "untolerated taint" in while_tainted["message"]
