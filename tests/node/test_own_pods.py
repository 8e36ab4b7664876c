"""Each tenant reaches its own pods, and no others."""

import secrets
import signal

import pytest

from lab.node.commands import kubectl, run
from lab.node.control_plane import api
from lab.node.tenant import Tenant
from lab.node.workloads import SANDGATE, refresh_mounts_until
from lab.process import eventually
from lab.sandgate import write_tenants

TIMED_OUT = 128 + signal.SIGTERM


def output(sandbox, command):
    execution = sandbox.commands.run(command)
    return execution.exit_code, "\n".join(line.text for line in execution.logs.stdout)


def call_execd(sandbox, pod):
    """What `sandbox` gets when it calls the pod's address itself."""
    url = f"http://{pod['status']['podIP']}:44772/hostname"
    # wget's own -T crashes in Debian's busybox.
    return output(sandbox, f"timeout 4 wget -q -O - {url}")


def test_tenants_reach_their_own_pods_through_the_gateway(alice, bob):
    sandboxes = {tenant: tenant.create() for tenant in (alice, bob)}
    for tenant, other in ((alice, bob), (bob, alice)):
        sandbox = sandboxes[tenant]
        name = tenant.pod(sandbox.id)["metadata"]["name"]
        assert output(sandbox, 'echo "$(hostname)"; exit 3') == (3, name)

        path = f"/v1/sandboxes/{sandbox.id}/proxy/44772/hostname"
        assert tenant.http.get(path).text == name
        assert other.http.get(path).status_code == 404


@pytest.fixture
def file_tenants(tmp_path, cleanup):
    """Two tenants in the Secret of docs/install.md. Their namespaces are left to sandgate."""
    entries = [
        {"name": name, "namespace": f"ns-{name}", "api_keys": [secrets.token_hex(16)]}
        for name in ("carol", "dave")
    ]
    file = tmp_path / "tenants.toml"
    write_tenants(file, entries)
    secret = ("secret", "generic", "sandgate-tenants", f"--from-file={file}")
    kubectl("create", *secret, f"--namespace={SANDGATE}")
    return [cleanup(Tenant(entry["namespace"], entry["api_keys"][0])) for entry in entries]


def test_pods_of_file_tenants_cannot_call_each_other(file_tenants):
    def namespaces_are_provisioned():
        paths = (f"/api/v1/namespaces/{tenant.namespace}" for tenant in file_tenants)
        return all(api().get(path).is_success for path in paths)

    refresh_mounts_until(namespaces_are_provisioned, 30)
    for tenant in file_tenants:
        tenant.wait_until_served()
    carol, dave = file_tenants
    caller = carol.create()
    own, foreign = (tenant.pod(tenant.create().id) for tenant in (carol, dave))

    assert call_execd(caller, own) == (0, own["metadata"]["name"])
    status, answer = call_execd(caller, foreign)
    assert status == TIMED_OUT, answer


def with_key(name, namespace, *options):
    key = run("sandgate", "key", "new", "--tenant=alice", f"--name={name}", *options)
    tenant = Tenant(namespace, key.strip())
    tenant.wait_until_served()
    return tenant


def test_no_sandbox_reaches_one_of_the_scope_own_and_that_reaches_none(alice):
    with with_key("ann", "alice", "--scope=own") as ann:
        own, sibling, shared, peer = ann.create(), ann.create(), alice.create(), alice.create()
        assert call_execd(shared, alice.pod(peer.id))[0] == 0
        for source, target in ((sibling, own), (shared, own), (own, shared)):
            assert call_execd(source, alice.pod(target.id))[0] == TIMED_OUT
        for sandbox in (own, sibling, shared, peer):
            sandbox.kill()


def test_projects_reach_each_other_only_if_the_tenant_says_so(alice):
    run("sandgate", "project", "create", "web", "--tenant=alice")
    with with_key("web", "alice-web", "--project=web") as web:
        source, target = alice.create(), web.create()
        assert call_execd(source, web.pod(target.id))[0] == TIMED_OUT
        kubectl(
            "patch", "tenant", "alice", "--type=merge", '--patch={"spec":{"connectProjects":true}}'
        )
        eventually(lambda: call_execd(source, web.pod(target.id))[0] == 0)
        source.kill(), target.kill()
