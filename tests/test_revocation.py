"""Revocation goes on, or says that it does not, whatever the surroundings do."""

import resource
import time

import pytest

from lab.outages import ApiServerLink, StalledReader
from lab.process import eventually
from lab.sandgate import KEY_HEADER, Sandgate, run, write_tenants
from resources import OWN
from support import client, merge, named_key, rules, tenant

UNCONFIRMED = "cannot confirm that all replicas have the change"


@pytest.fixture
def warnings(installed):
    """Runs a command, which must succeed, and returns its standard error."""

    def warnings(command):
        done = run(*command.split(), KUBECONFIG=str(installed.cluster.kubeconfig()))
        assert done.returncode == 0, done
        return done.stderr

    return warnings


def ages(replica):
    return [age for name, age in replica.metrics().items() if "watch_age_seconds" in name]


def test_replica_that_is_cut_off_shows_it_and_catches_up(installed, do, warnings, cleanup):
    link = cleanup(ApiServerLink(installed.cluster, installed.kubeconfig))
    replica = installed.add_replica(link.kubeconfig)
    do("tenant create far")
    who = "--tenant far --service-account default/default"
    do(f"grant {who} --role view")
    keys = {it: do(f"key new --tenant far --name {it}") for it in ("one", "two", "three")}
    http = cleanup(client(replica, verify=installed.trust()))

    def works(name):
        return http.get("/v1/whoami", headers={KEY_HEADER: keys[name]}).is_success

    eventually(lambda: all(map(works, keys)))
    assert warnings("key delete --tenant far --name one") == "" and not works("one")

    # Its open connections fall silent, and new ones work.
    link.cut()
    link.restore()
    warnings("key delete --tenant far --name two")
    eventually(lambda: not works("two"), 5)
    eventually(lambda: max(ages(replica)) <= 5)
    assert len(ages(replica)) >= 7

    link.cut()
    logged = len(replica.log.read_text())
    assert UNCONFIRMED in warnings("key delete --tenant far --name three") and works("three")
    eventually(lambda: "cannot watch tenants" in replica.log.read_text()[logged:], 5)
    for command in (f"revoke {who}", "tenant delete far"):
        assert UNCONFIRMED in warnings(command)
    assert min(ages(replica)) > 10
    link.restore()
    eventually(lambda: not works("three"), 2)

    assert replica.terminate() == 0
    do("tenant create near")
    assert warnings("tenant delete near") == ""


def test_change_that_would_take_a_tenant_out_of_service_is_refused(installed, do, caller):
    do("tenant create steady")
    do("project create p --tenant steady")
    http = caller(do("key new --tenant steady --name k"))
    for path in (f"{OWN}/tenants/steady", f"{OWN}/projects/steady.p"):
        for bad, good in (
            ({"limits": {"requests_per_second": 0}}, {"limits": {"requests_per_second": 100}}),
            ({"policy": {"max_replicas": 1 << 32}}, {"policy": {"max_replicas": 5}}),
            ({"policy": {"registries": ["ghcr.io/x*"]}}, {"policy": {"registries": ["ghcr.io/x"]}}),
        ):
            refused = merge(installed.cluster, path, {"spec": bad})
            assert rules(refused) == {"fence"} and "out of service" in refused.text
            assert rules(merge(installed.cluster, path, {"spec": good})) == set()
    for url in ("ftp://x", "http://127.0.0.1:1", f"http://127.0.0.1:{installed.server_port}"):
        patch = {"spec": {"upstream": {"url": url}}}
        assert rules(merge(installed.cluster, f"{OWN}/tenants/steady", patch)) == {"fence"}
    assert http.get("/v1/whoami").is_success


def test_key_is_deleted_while_the_audit_log_is_unwritable(installed, do, warnings, caller):
    do("tenant create mute")
    http = caller(do("key new --tenant mute --name k"))
    [replica], unlimited = installed.ready, resource.RLIM_INFINITY
    resource.prlimit(replica.child.pid, resource.RLIMIT_FSIZE, (1, unlimited))
    try:
        eventually(
            lambda: http.get("/v1/whoami") and not replica.metrics()["sandgate_audit_writable"]
        )
        added = {"spec": {"members": [{"user": "corp:ann", "role": "view"}]}}
        assert "[audit]" in merge(installed.cluster, f"{OWN}/tenants/mute", added).text
        assert warnings("key delete --tenant mute --name k") == ""
        assert http.get("/v1/whoami").status_code == 401
    finally:
        resource.prlimit(replica.child.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


def test_replica_follows_a_cluster_that_is_restored(fresh_cluster, start, cleanup):
    """The restored cluster's resource versions are lower than those that the replica has seen."""
    cluster = fresh_cluster
    cluster.kubectl("apply", "-f-", stdin=run("crds").stdout).check_returncode()
    eventually(lambda: cluster.http.get(f"{OWN}/memberships").is_success)
    backup = cluster.back_up()
    for number in range(300):
        cluster.create("/api/v1/namespaces/ns-a/configmaps", {"metadata": {"name": f"c{number}"}})
    spec = {"keys": [named_key("lost", "view")]}
    written = {"apiVersion": "sandgate.io/v1alpha1", "kind": "Tenant", "metadata": {"name": "late"}}
    cluster.create(f"{OWN}/tenants", written | {"spec": spec})
    sandgate = start(
        gateway={},
        tenants={"file": "tenants.toml", "resources": True},
        kubernetes={"kubeconfig": str(cluster.kubeconfig())},
    )
    http = cleanup(client(sandgate))
    http.headers[KEY_HEADER] = "lost"
    eventually(lambda: http.get("/v1/whoami").is_success)
    cluster.restore(backup)
    eventually(lambda: http.get("/v1/whoami").status_code == 401, 15)


def test_stalled_log_reader_holds_up_neither_revocation_nor_a_stop(tmp_path, cleanup):
    file, reader = tmp_path / "tenants.toml", cleanup(StalledReader(tmp_path))
    write_tenants(file, [tenant("a"), tenant("b")])
    sandgate = cleanup(Sandgate(tmp_path, under=reader.under, gateway={}, audit={}))
    a = cleanup(client(sandgate, "a"))
    # Each unknown field gets a warning, and these are more than can wait.
    noisy = tenant("b", **{f"note_{number}": "" for number in range(6000)})
    for tenants, status in (([noisy], 401), ([noisy, tenant("a")], 200), ([noisy], 401)):
        write_tenants(file, tenants)
        eventually(lambda status=status: a.get("/v1/whoami").status_code == status, 10)
    assert sandgate.probe("/healthz") == 200
    began = time.monotonic()
    assert sandgate.terminate() == 0 and time.monotonic() - began < 15
