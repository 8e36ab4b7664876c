"""What the real server writes, under the rules."""

import json

import pytest

from lab.cluster import USERS
from lab.controller.names import PULL_SECRET
from lab.opensandbox import NEWEST, Server, installed_template
from lab.process import eventually, free_port
from lab.sandgate import write_tenants
from support import (
    CAPACITY,
    CREATE,
    POLICIES,
    acting_as,
    client,
    collection,
    create,
    denial,
    merge,
    rules,
    tenant,
    within,
)

EGRESS = {"networkPolicy": {"defaultAction": "deny", "egress": []}}
WINDOWS = {
    "platform": {"os": "windows", "arch": "amd64"},
    "resourceLimits": {"cpu": "4", "memory": "8G", "disk": "64G"},
}
ISOLATION = {"extensions": {"bootstrap.execd.isolation": "enable"}}
CONTROLLER = acting_as(USERS["controller"])


@pytest.fixture
def caller(stack, cleanup):
    return lambda name: cleanup(client(stack.sandgate, name))


def pod_spec(cluster, path):
    return cluster.http.get(path).json()["spec"]["template"]["spec"]


@pytest.mark.parametrize("tenant", ["a", "tight"])
def test_life_of_a_sandbox_with_a_network_policy(stack, cluster, caller, tenant):
    http = caller(tenant)
    image = {"uri": "python:3.11", "auth": {"username": "u", "password": "p"}}
    sandbox = create(http, image=image, **EGRESS)
    url, path = f"/v1/sandboxes/{sandbox}", f"{collection(f'ns-{tenant}')}/{sandbox}"
    spec = pod_spec(cluster, path)
    assert spec["initContainers"][0]["securityContext"] == {"privileged": True}
    assert spec["containers"][1]["securityContext"]["capabilities"]["add"] == ["NET_ADMIN"]
    assert spec["tolerations"] == [{"operator": "Exists"}] and spec["imagePullSecrets"]

    http.post(f"{url}/renew-expiration", json={"expiresAt": within(30)}).raise_for_status()
    http.patch(f"{url}/metadata", json={"team": "x"}).raise_for_status()
    stack.kubelet.pod(f"ns-{tenant}", sandbox)
    paused = http.post(f"{url}/pause")
    assert paused.status_code == 202, paused.text
    eventually(lambda: http.get(url).json()["status"]["state"] == "Paused")

    spec = pod_spec(cluster, path)
    for container in spec["containers"]:
        container["image"] = f"snapshots.example/{container['name']}:1"
    by_hand = {"spec": {"template": {"spec": spec}}}
    assert "containers[egress]: is the server's" in denial(merge(cluster, path, by_hand))

    # The controller makes such a change too, and writes the list back as Go serialises it.
    assert http.post(f"{url}/resume").status_code == 202
    eventually(lambda: http.get(url).json()["status"]["state"] == "Running")
    spec = stack.kubelet.pod(f"ns-{tenant}", sandbox)["spec"]
    assert {it["image"] for it in spec["containers"]} <= stack.committer.pushed.keys()
    assert {"name": PULL_SECRET} in spec["imagePullSecrets"]
    http.post(f"{url}/renew-expiration", json={"expiresAt": within(40)}).raise_for_status()
    assert http.delete(url).is_success


def test_servers_containers_cannot_be_copied_or_altered(cluster, a):
    path = f"{collection('ns-a')}/{create(a, **EGRESS)}"
    copy = cluster.http.get(path).json() | {"metadata": {"name": "copy"}}
    assert rules(cluster.http.post(collection("ns-a"), json=copy)) == {"pod-security"}

    def changed(list_name, index):
        containers = pod_spec(cluster, path)[list_name]
        containers[index]["args"] = ["other"]
        return rules(
            merge(cluster, path, {"spec": {"template": {"spec": {list_name: containers}}}})
        )

    assert changed("initContainers", 0) == changed("containers", 1) == {"pod-security"}
    assert changed("containers", 0) == set()


@pytest.mark.parametrize(("asked", "words"), [(WINDOWS, "privileged"), (ISOLATION, "SYS_ADMIN")])
def test_privileged_profile_needs_a_policy(stack, a, caller, asked, words):
    refused = a.post("/v1/sandboxes", json=CREATE | asked)
    assert refused.json().keys() == {"code", "message"}
    assert refused.json()["code"] == "POLICY_DENIED"
    assert denial(refused).startswith("[pod-security] ") and words in denial(refused)
    assert "Audit-Id" not in refused.text and "webhook" not in refused.text
    record = stack.sandgate.record(request_id=refused.headers["X-Request-ID"])
    assert (record["decision"], record["status"]) == ("deny", 403)
    create(caller("loose"), **asked)


def test_denials_reach_the_caller_as_403(caller):
    http = caller("tight")
    # The server takes these words, anywhere in a denial, for the API server's own.
    for image in ("example.com/python", "exceeded quota", "not found"):
        refused = http.post("/v1/sandboxes", json=CREATE | {"image": {"uri": image}})
        assert denial(refused).startswith("[images] ")
    renewal = http.post(
        f"/v1/sandboxes/{create(http)}/renew-expiration", json={"expiresAt": within(90)}
    )
    assert denial(renewal).startswith("[resources] spec.expireTime")


def test_claim_that_the_server_would_make(stack, cluster, caller):
    def post(tenant, **claim):
        volume = {"name": "v", "mountPath": "/v", "pvc": {"claimName": "data", **claim}}
        return caller(tenant).post("/v1/sandboxes", json=CREATE | {"volumes": [volume]})

    for claim in ({}, {"storageClass": "fast"}, {"storage_class": "fast"}):
        assert rules(post("tight", **claim)) == {"storage"}
    data = "/api/v1/namespaces/ns-tight/persistentvolumeclaims/data"
    assert cluster.http.get(data).status_code == 404
    # Server 1.3.1 fails on any claim that names a class, so all that shows is that it was asked.
    asked = post("tight", storageClass="small")
    assert stack.sandgate.record(request_id=asked.headers["X-Request-ID"])["decision"] == "allow"
    assert rules(post("tight", createIfNotExists=False)) == set()

    warned = post("trial").raise_for_status()
    record = stack.sandgate.record(request_id=warned.headers["X-Request-ID"])
    assert (record["decision"], record["rules"]) == ("warn", ["storage"])


@pytest.mark.parametrize("version", [NEWEST, "0.2.3"])
def test_installed_template_gives_every_tenant_the_same_sandbox_and_most_one_call(
    stack, cluster, in_front, cleanup, tmp_path, version
):
    special = ["dedicated", "tight"]
    entries = [tenant("a"), *(tenant(name, policy=POLICIES[name]) for name in special)]
    write_tenants(tmp_path / "tenants.toml", entries)
    port, settings = free_port(), {"tenants_file": stack.published, "version": version}
    gateway = in_front(upstream={"url": f"http://127.0.0.1:{port}"})

    def made(name, asked):
        http = cleanup(client(gateway, name))
        answer = http.post("/v1/sandboxes", json=CREATE | asked).raise_for_status().json()
        sandbox = answer["id"]
        shown = http.get(f"/v1/sandboxes/{sandbox}").json()
        assert answer.get("metadata") == shown.get("metadata") == asked.get("metadata")
        stored = cluster.http.get(f"{collection(f'ns-{name}')}/{sandbox}").json()
        assert "stamp-anyway" not in json.dumps([stored["metadata"]["labels"], stored["spec"]])
        calls = [it["stage"] for it in stack.sandgate.records(name=sandbox, operation="CREATE")]
        return calls, json.dumps(stored["spec"]["template"]).replace(sandbox, "")

    linux = {"platform": {"os": "linux", "arch": "amd64"}, "metadata": {"team": "x"}}
    cases = [(name, asked) for name in ["a", *special] for asked in ({}, linux)]
    with Server(tmp_path, cluster, port=port, **settings):
        stock = [made(*case) for case in cases]
    with Server(tmp_path, cluster, port=port, template=installed_template(tmp_path), **settings):
        for (name, asked), (both, expected) in zip(cases, stock, strict=True):
            calls = ["validate"] if (name, version) == ("a", NEWEST) else ["mutate", "validate"]
            assert made(name, asked) == (calls, expected) and both == ["mutate", "validate"]
        if version == NEWEST:
            for name in ("a", "dedicated"):
                create(cleanup(client(gateway, name)), **EGRESS)


def test_pools(cluster, c):
    def pool(name, **container):
        containers = [{"name": "main", "image": "python", **container}]
        body = {"name": name, "template": {"spec": {"containers": containers}}}
        return c.post("/v1/pools", json=body | {"capacitySpec": CAPACITY})

    assert rules(pool("hot", securityContext={"privileged": True})) == {"pod-security"}
    assert rules(pool("warm")) == set()
    c.put("/v1/pools/warm", json={"capacitySpec": CAPACITY | {"poolMax": 5}}).raise_for_status()

    path = f"{collection('ns-c')}/{create(c, extensions={'poolRef': 'warm'})}"
    template = cluster.http.get(f"{collection('ns-c', 'Pool')}/warm").json()["spec"]["template"]
    pod = cluster.create(
        "/api/v1/namespaces/ns-c/pods?dryRun=All", template | {"metadata": {"name": "p"}}
    )
    paused = {"spec": {"poolRef": None, "template": template | {"spec": pod["spec"]}}}
    merge(cluster, path, paused, headers=CONTROLLER).raise_for_status()
