"""What each installed replica keeps of its own: an audit log, and a Lease."""

import json

from lab.node.commands import kubectl
from lab.node.control_plane import api
from lab.node.workloads import SANDGATE
from lab.process import eventually

HERE = f"--namespace={SANDGATE}"


def replicas():
    query = {"labelSelector": "app.kubernetes.io/name=sandgate"}
    return api().get(f"/api/v1/namespaces/{SANDGATE}/pods", params=query).json()["items"]


def test_a_denial_is_printed_and_is_in_the_file_that_has_retention(alice):
    request_id = alice.http.get("/v1/nothing").headers["X-Request-ID"]
    names = [pod["metadata"]["name"] for pod in replicas()]
    query = "sandgate", "audit", "query", "--decision=deny", "-o", "json", "/var/log/sandgate"

    def matching(texts):
        lines = (line for text in texts for line in text.splitlines())
        return [json.loads(line) for line in lines if request_id in line]

    printed = eventually(lambda: matching(kubectl("logs", name, HERE) for name in names))
    assert matching(kubectl("exec", name, HERE, "--", *query) for name in names) == printed


def test_a_replicas_lease_lasts_as_long_as_its_pod():
    path = f"/apis/coordination.k8s.io/v1/namespaces/{SANDGATE}/leases"
    leases = api().get(path, params={"labelSelector": "sandgate.io/replica"}).json()["items"]
    owners = {owner["uid"] for it in leases for owner in it["metadata"]["ownerReferences"]}
    assert owners == {pod["metadata"]["uid"] for pod in replicas()}
