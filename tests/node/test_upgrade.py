"""The upgrade from the last release's chart, which `hack/node --upgrade` has installed."""

import pytest

from lab.node import images, layout
from lab.node.commands import kubectl, run
from lab.node.control_plane import api
from lab.node.tenant import Tenant
from lab.node.workloads import OPENSANDBOX, SANDGATE, wait_for
from lab.process import eventually
from lab.rights import SERVER
from support import LABEL


def running_tags():
    """The image tags of sandgate's pods, with those that are shutting down."""
    query = {"labelSelector": "app.kubernetes.io/name=sandgate"}
    pods = api().get(f"/api/v1/namespaces/{SANDGATE}/pods", params=query).json()["items"]
    return {pod["spec"]["containers"][0]["image"].rpartition(":")[2] for pod in pods}


def upgrade():
    """The steps that CHANGELOG.md gives for the chart."""
    kubectl("apply", "-f", "-", stdin=run("sandgate", "crds"))
    image = f"--set=image.repository={images.SANDGATE_REPOSITORY},image.tag={images.SANDGATE_TAG}"
    run("helm", "upgrade", "sandgate", layout.CHART, f"--namespace={SANDGATE}", image)
    wait_for(SANDGATE, "sandgate")
    eventually(lambda: running_tags() == {images.SANDGATE_TAG}, 120)


def output(sandbox, command):
    execution = sandbox.commands.run(command)
    assert execution.exit_code == 0, execution
    return "\n".join(line.text for line in execution.logs.stdout)


@pytest.mark.timeout(420)
def test_key_sandbox_and_creates_work_after_the_upgrade(release, cleanup):
    assert running_tags() == {images.RELEASED_TAG}, "run this test with hack/node --upgrade"
    run(release.binary, "tenant", "create", "early")
    key = run(release.binary, "key", "new", "--tenant=early", "--name=first", "--role=admin")
    # It goes on trusting only the CA that the release made.
    early = cleanup(Tenant("early", key.strip(), server_proxy=True))
    early.wait_until_served()
    sandbox = early.create()
    output(sandbox, "echo before the upgrade >/tmp/note")
    pod_uid = early.pod(sandbox.id)["metadata"]["uid"]

    upgrade()

    path = f"/v1/sandboxes/{sandbox.id}"
    assert early.http.get(path).json()["status"]["state"] == "Running"
    assert early.pod(sandbox.id)["metadata"]["uid"] == pod_uid
    assert output(sandbox, "cat /tmp/note") == "before the upgrade"

    # The server still has the release's template, which it read at its start.
    created = early.create()
    assert output(created, "echo new") == "new"
    assert early.pod(created.id)["metadata"]["labels"][LABEL] == "early"

    kubectl("rollout", "restart", f"deployment/{SERVER}", f"--namespace={OPENSANDBOX}")
    wait_for(OPENSANDBOX, SERVER)
    run("sandgate", "tenant", "create", "late")
    key = run("sandgate", "key", "new", "--tenant=late", "--name=first")
    late = cleanup(Tenant("late", key.strip()))
    late.wait_until_served()
    assert output(late.create(), "echo new") == "new"
    assert late.http.get(f"{path}/proxy/44772/hostname").status_code == 404

    assert early.http.delete(path).status_code == 204
    eventually(lambda: not early.pods(sandbox.id), 60)
