"""What the real server writes, under the rules."""

import pytest

from lab.cluster import USERS
from lab.controller.names import PULL_SECRET
from lab.process import eventually
from support import (
    CAPACITY,
    CREATE,
    NODE_LABEL,
    UNDISTURBED,
    acting_as,
    client,
    collection,
    create,
    denial,
    manifest,
    merge,
    rules,
    with_pod,
    within,
)

EGRESS = {"networkPolicy": {"defaultAction": "deny", "egress": []}}
WINDOWS = {
    "platform": {"os": "windows", "arch": "amd64"},
    "resourceLimits": {"cpu": "4", "memory": "8G", "disk": "64G"},
}
ISOLATION = {"extensions": {"bootstrap.execd.isolation": "enable"}}
LIMITED = {"name": "main", "image": "python", "resources": {"limits": {"cpu": 1}}}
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
    assert spec["imagePullSecrets"]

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
    # The server answers 409 if its patch meets the controller's last one of the pause.
    eventually(lambda: http.post(f"{url}/resume").status_code == 202, 5)
    eventually(lambda: http.get(url).json()["status"]["state"] == "Running")
    spec = stack.kubelet.pod(f"ns-{tenant}", sandbox)["spec"]
    assert {it["image"] for it in spec["containers"]} <= stack.committer.pushed.keys()
    assert {"name": PULL_SECRET} in spec["imagePullSecrets"]
    http.post(f"{url}/renew-expiration", json={"expiresAt": within(40)}).raise_for_status()
    assert http.delete(url).is_success


def test_servers_containers_cannot_be_copied_or_altered(cluster, a):
    path = f"{collection('ns-a')}/{create(a, **EGRESS)}"
    copy = cluster.http.get(path).json() | {"metadata": {"name": "copy"}}
    del copy["spec"]["template"]["metadata"]["labels"]["sandgate.io/maker"]
    assert rules(cluster.http.post(collection("ns-a"), json=copy)) == {"pod-security"}

    def changed(list_name, index):
        containers = pod_spec(cluster, path)[list_name]
        containers[index]["args"] = ["other"]
        return rules(
            merge(cluster, path, {"spec": {"template": {"spec": {list_name: containers}}}})
        )

    assert changed("initContainers", 0) == changed("containers", 1) == {"pod-security"}
    assert changed("containers", 0) == set()
    # A snapshot would take the pool's containers for these.
    pooled = {"spec": {"poolRef": "mine"}}
    assert rules(merge(cluster, path, pooled)) == {"pod-security"}
    cluster.create(collection("ns-a"), manifest("joins-a-pool", annotations=UNDISTURBED))
    assert rules(merge(cluster, f"{collection('ns-a')}/joins-a-pool", pooled)) == set()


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


def test_stock_toleration_of_every_taint_is_narrowed(cluster, caller):
    def tolerated(name, **asked):
        path = f"{collection(f'ns-{name}')}/{create(caller(name), **asked)}"
        return [it.get("key") for it in pod_spec(cluster, path).get("tolerations", [])]

    assert tolerated("a") == []
    no_resource = "node-role.kubernetes.io/control-plane"
    assert tolerated("a", resourceLimits=CREATE["resourceLimits"] | {no_resource: "1"}) == []
    assert tolerated("placed") == ["sandboxes"]
    assert tolerated("dedicated") == [NODE_LABEL]
    assert tolerated("a", resourceLimits=CREATE["resourceLimits"] | {"gpu": "1"}) == [
        "nvidia.com/gpu"
    ]


def test_sandbox_from_a_pool_has_a_task_and_needs_allow_tasks(stack, cluster, caller):
    def from_pool(name):
        pool = with_pod({"containers": [LIMITED]}, "tasks", kind="Pool")
        cluster.create(collection(f"ns-{name}", "Pool"), pool)
        asked = CREATE | {"extensions": {"poolRef": "tasks"}}
        return caller(name).post("/v1/sandboxes", json=asked)

    refused = from_pool("b")
    assert rules(refused) == {"tasks"} and "redirect" in denial(refused)
    sandbox = from_pool("trusted").raise_for_status().json()["id"]
    assert caller("trusted").get(f"/v1/sandboxes/{sandbox}/proxy/44772/").is_success
    path = f"{collection('ns-trusted')}/{sandbox}"
    eventually(lambda: cluster.http.get(path).json()["status"]["taskRunning"] == 1)

    # With no task, the controller calls no pod.
    cluster.create(collection("ns-b"), manifest("no-task") | {"spec": {"poolRef": "tasks"}})
    stack.kubelet.pod("ns-b", "no-task")
    task = {"spec": {"taskTemplate": {"spec": {"process": {"command": ["true"]}}}}}
    assert rules(merge(cluster, f"{collection('ns-b')}/no-task", task)) == {"tasks"}


def test_controller_pauses_a_pooled_sandbox_that_has_a_template(cluster):
    written = manifest("assigned", annotations=UNDISTURBED)
    written["spec"]["poolRef"] = "assigned"
    cluster.create(collection("ns-a"), written)
    of_pod = {"metadata": {"annotations": {"cni.projectcalico.org/podIP": "10.0.0.1/32"}}}
    path, paused = f"{collection('ns-a')}/assigned", {"spec": {"poolRef": None, "template": of_pod}}
    assert rules(merge(cluster, path, paused)) == {"pod-security"}
    assert rules(merge(cluster, path, paused, headers=CONTROLLER)) == set()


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
