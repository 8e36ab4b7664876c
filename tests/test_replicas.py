"""Replicas that hold only the manifests' service account. The tests share one installation."""

import collections
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from lab.installed import HOME, STATE, Installed
from lab.process import eventually
from lab.sandgate import write_tenants
from support import LABEL, client, collection, create, manifest, merge, tenant

CONFIGURATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/sandgate"
    for kind in ("mutating", "validating")
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    quick = {"certificates": {"settle_seconds": 1}, "shutdown": {"delay_seconds": 2}}
    home, tenants = tmp_path_factory.mktemp("installed"), [tenant("a"), tenant("b")]
    with Installed(home, tenants, scan={"interval_seconds": 2}, **quick) as installed:
        installed.cluster.define("wgpolicyk8s.io", "v1alpha2", "PolicyReport", "policyreports")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: installed.add_replica(), range(3)))
        installed.start_server()
        installed.start_controller()
        eventually(lambda: admits(installed))
        yield installed


def admits(installed):
    path = f"{collection('ns-a')}?dryRun=All"
    return installed.cluster.http.post(path, json=manifest("probe")).is_success


@contextmanager
def load(installed, verify):
    """Reads and writes through the gateway and the API server, and requires that none fails."""
    outcomes, done = collections.Counter(), threading.Event()
    with client(installed, "a", verify=verify) as http:
        sandbox = f"/v1/sandboxes/{create(http)}"

    def work(request):
        with client(installed, "a", verify=verify) as http:
            while not done.wait(0.02):
                outcomes[request(http)] += 1

    requests = [
        lambda http: http.get(sandbox).status_code,
        lambda http: http.post(f"{sandbox}/proxy/44772/", content=b"x").status_code,
        lambda http: admits(installed),
    ]
    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, request) for request in requests]
        try:
            yield
            # So that requests also follow the last thing that the test did.
            before = outcomes.copy()
            eventually(
                lambda: (
                    any(worker.done() for worker in workers)
                    or all(outcomes[outcome] > before[outcome] + 30 for outcome in (200, True))
                    or not outcomes.keys() <= {200, True}
                )
            )
        finally:
            done.set()
    assert [worker.result() for worker in workers] == [None] * 3
    assert outcomes.keys() == {200, True} and min(outcomes.values()) > 30, outcomes


def test_replicas_that_start_together_agree_and_do_all_their_work(installed):
    for replica in installed.replicas:
        with client(replica, "a", verify=installed.trust()) as http:
            stored = installed.cluster.http.get(f"{collection('ns-a')}/{create(http)}").json()
        assert stored["metadata"]["labels"][LABEL] == "a"
    assert installed.secret(STATE, "ca.crt").count("BEGIN CERTIFICATE") == 1
    assert len({replica.record(operation="start")["key_id"] for replica in installed.replicas}) == 1
    assert len(installed.leaders()) == 1
    report = "/apis/wgpolicyk8s.io/v1alpha2/namespaces/ns-a/policyreports/sandgate"
    eventually(lambda: installed.cluster.http.get(report).is_success)
    grant = ["sandgate-tenant", "--clusterrole=sandgate-tenant", "--user=sandgate:tenant"]
    installed.cluster.kubectl("create", "rolebinding", "-n", "ns-a", *grant).check_returncode()
    with client(installed, "a", verify=installed.trust()) as http:
        eventually(
            lambda: http.post(f"/k8s{collection('default')}", json=manifest("x")).is_success, 5
        )
        for path in ("/v1/pools", "/k8s/api/v1/namespaces", "/k8s/api/v1/pods", "/k8s/openapi/v3"):
            http.get(path).raise_for_status()
    assert not any("forbidden" in replica.log.read_text().lower() for replica in installed.replicas)
    assert installed.replicas[2].terminate() == 0


def test_account_cannot_read_tenants_secrets(installed):
    def may(verb, what, namespace):
        question = [
            "auth",
            "can-i",
            verb,
            what,
            "-n",
            namespace,
            "--kubeconfig",
            str(installed.kubeconfig),
        ]
        return installed.cluster.kubectl(*question).stdout.strip()

    assert may("get", "secrets/sandgate-state", "sandgate-system") == "yes"
    namespaces = ("ns-a", "sandgate-system", "opensandbox-system")
    for verb, namespace in itertools.product(("get", "list", "watch", "create"), namespaces):
        assert may(verb, "secrets", namespace) == "no"
    assert may("create", "pods", "ns-a") == "no"


def test_rolling_restart_fails_no_request(installed):
    with load(installed, installed.trust()):
        for old in [replica for replica in installed.replicas if replica.child.poll() is None]:
            installed.add_replica()
            assert old.terminate() == 0


def test_ca_rotation_fails_no_request_though_the_bundle_write_is_late(installed):
    cluster, before = installed.cluster, installed.secret(STATE, "ca.crt")
    binding = "/apis/rbac.authorization.k8s.io/v1/clusterroles/sandgate"
    rules = cluster.http.get(binding).json()["rules"]
    held_up = [rule for rule in rules if "admissionregistration.k8s.io" not in rule["apiGroups"]]

    def served_under_old_ca():
        try:
            return all(
                httpx.get(it.urls["gateway"], verify=old, trust_env=False) for it in installed.ready
            )
        except httpx.ConnectError:
            return False

    old = installed.trust()
    eventually(installed.leaders)
    merge(cluster, binding, {"rules": held_up}).raise_for_status()
    merge(cluster, STATE, {"metadata": {"annotations": {"sandgate.io/rotate": "1"}}})
    eventually(lambda: installed.secret(STATE, "ca.crt") != before)
    with load(installed, installed.trust()):
        time.sleep(6)  # Well past `settle_seconds`.
        assert served_under_old_ca()
        merge(cluster, binding, {"rules": rules}).raise_for_status()
        eventually(lambda: before not in installed.secret(STATE, "ca.crt"), 60)
        assert not served_under_old_ca()
        # A replica that the API server has never seen makes it shake hands anew.
        leaving = installed.ready[0]
        installed.add_replica()
        leaving.terminate()


def test_blanked_bundle_and_emptied_secret_are_restored(installed):
    cluster, before = installed.cluster, installed.cluster.http.get(STATE).json()["data"]
    for path in CONFIGURATIONS:
        webhooks = cluster.http.get(path).json()["webhooks"]
        del webhooks[0]["clientConfig"]["caBundle"]
        merge(cluster, path, {"webhooks": webhooks}).raise_for_status()
    merge(cluster, STATE, {"data": None}).raise_for_status()

    def bundles():
        return {
            webhook["clientConfig"].get("caBundle")
            for path in CONFIGURATIONS
            for webhook in cluster.http.get(path).json()["webhooks"]
        }

    eventually(lambda: bundles() == {before["ca.crt"]})
    eventually(lambda: cluster.http.get(STATE).json().get("data") == before)
    eventually(lambda: admits(installed))


def test_killing_the_leader_hands_over(installed):
    [leader] = eventually(installed.leaders)
    leader.stop()
    installed.cluster.add_namespaces("ns-d")
    write_tenants(installed.tenants_file, [tenant("a"), tenant("b"), tenant("d")])
    with client(installed, "d", verify=installed.trust()) as http:
        eventually(lambda: http.get("/v1/sandboxes").status_code == 200, 40)
    assert installed.leaders() not in ([], [leader])


def test_gateway_serves_with_the_api_server_away(installed):
    with client(installed, "a", verify=installed.trust()) as http:
        proxy = f"/v1/sandboxes/{create(http)}/proxy/44772/"
        http.get(proxy).raise_for_status()
        replica = installed.ready[0]
        logged = len(replica.log.read_text())
        installed.cluster.api_server.stop()
        eventually(lambda: "cannot use the Secret" in replica.log.read_text()[logged:])
        assert http.get("/health").status_code == replica.probe("/readyz") == 200
        assert http.get("/v1/whoami").status_code == 200
        for path in (proxy, "/v1/snapshots"):
            eventually(lambda path=path: "CLUSTER_UNAVAILABLE" in http.get(path).text, 10)
        write_tenants(installed.tenants_file, [tenant("b")])
        eventually(lambda: http.get("/v1/whoami").status_code == 401, 2)
    installed.cluster.start_api_server()
    eventually(lambda: "ns-a" not in installed.published.read_text(), 60)
    assert installed.cluster.http.get(f"{HOME}/services/sandgate").is_success


def test_rotated_token_of_our_own_needs_no_restart(installed, start, tmp_path, cleanup):
    """The client reads its token file again each minute."""
    config = json.loads(installed.kubeconfig.read_text())
    token = config["users"][0]["user"].pop("token")
    config["users"][0]["user"]["tokenFile"] = str(tmp_path / "token")
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    (tmp_path / "token").write_text("expired")
    sandgate = start(gateway={"kubernetes_api": True}, kubernetes={"kubeconfig": "kubeconfig"})
    a = cleanup(client(sandgate, "a"))
    assert a.get("/k8s/version").status_code == 502
    (tmp_path / "token").write_text(token)
    eventually(lambda: a.get("/k8s/version").status_code == 200, 90, every=1)
