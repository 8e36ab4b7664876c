"""No tenant runs, overwrites or shares another's snapshot image."""

import uuid

import pytest

from lab.cluster import USERS
from lab.process import eventually
from support import (
    CREATE,
    INTRUDER,
    SOME_ID,
    acting_as,
    attempt,
    collection,
    create,
    denial,
    manifest,
    merge,
    rules,
    with_pod,
)

REFUSED = {"snapshots"}


def running(image, **more):
    return with_pod({"containers": [{"name": "main", "image": image, **more}]})


def snapshot_of(sandbox, name="snapshot"):
    return manifest(name, kind="SandboxSnapshot") | {"spec": {"sandboxName": sandbox}}


def own_name(cluster, namespace, name="dev"):
    uid = cluster.http.get(f"/api/v1/namespaces/{namespace}").json()["metadata"]["uid"]
    return f"{uid[-12:]}.{name}"


def finished(cluster, namespace, name):
    """The snapshot's first container."""
    path = f"{collection(namespace, 'SandboxSnapshot')}/{name}"
    eventually(lambda: '"phase":"Succeed"' in cluster.http.get(path).text)
    return cluster.http.get(path).json()["status"]["containers"][0]


def test_snapshot_runs_in_its_own_namespace_only(stack, cluster, a, b):
    stack.kubelet.pod("ns-a", sandbox := create(a))
    id = a.post(f"/v1/sandboxes/{sandbox}/snapshots", json={}).json()["id"]
    eventually(lambda: a.get(f"/v1/snapshots/{id}").json()["status"]["state"] == "Ready")
    [image] = (it for it, (_, pod) in stack.committer.pushed.items() if pod == f"{sandbox}-0")
    restore = {name: value for name, value in CREATE.items() if name != "image"}
    assert a.post("/v1/sandboxes", json=restore | {"snapshotId": id}).status_code == 202
    assert b.post("/v1/sandboxes", json=restore | {"snapshotId": id}).status_code == 404

    def by_name(http, name):
        return http.post("/v1/sandboxes", json=CREATE | {"image": {"uri": name}})

    repository, tag = image.rsplit(":", 1)
    by_digest = f"{repository}@sha256:{'0' * 64}"
    names = [image, f"alias.example/{image.split('/', 1)[1]}", by_digest]
    assert rules(by_name(a, image)) == set()
    for name in names:
        assert rules(by_name(b, name)) == REFUSED, name
    # The answer does not tell which snapshots exist.
    never = image.replace(tag, f"snap-{uuid.uuid4().hex}")
    assert len({denial(by_name(b, it)).rsplit('"', 1)[1] for it in (never, image)}) == 1

    a.delete(f"/v1/snapshots/{id}").raise_for_status()
    stored = collection("ns-a", "SandboxSnapshot")
    eventually(lambda: sandbox not in cluster.http.get(stored).text)
    for name in names:
        assert rules(by_name(b, name)) == REFUSED, name


@pytest.mark.parametrize(
    "place",
    [
        running,
        lambda image: running(image) | {"kind": "Pool", "spec": pool_of(running(image))},
        lambda image: with_pod({"initContainers": [{"name": "first", "image": image}]}),
        lambda image: with_pod({"volumes": [{"name": "v", "image": {"reference": image}}]}),
        lambda image: with_pod({}, shardPatches=[running(image)["spec"]["template"]]),
    ],
)
def test_wherever_a_pod_names_an_image(cluster, place):
    pinned = f"r.example/dev-main:snap-gen2@sha256:{'3f' * 32}"
    for image in (f"r.example/{SOME_ID}-sandbox:snap-gen2", pinned, "sha256:3f", "3f" * 32):
        assert rules(attempt(cluster, "b", place(image))) == REFUSED
    for image in ("r.example/app:snap-shot", f"r.example/app@sha256:{'3f' * 32}"):
        assert rules(attempt(cluster, "b", place(image))) == set()


def pool_of(sandbox):
    return manifest("pool", kind="Pool")["spec"] | sandbox["spec"]


def test_two_tenants_pause_a_sandbox_called_dev(stack, cluster):
    pause, images = {"spec": {"pause": True}}, []
    for name in "ab":
        namespace, other = f"ns-{name}", "ns-b" if name == "a" else "ns-a"
        for shared in ("dev", f"{namespace}.dev", own_name(cluster, other), f"{SOME_ID}-egress"):
            assert rules(attempt(cluster, name, with_pod({}, shared))) == set()
            assert rules(attempt(cluster, name, with_pod({}, shared, pause=True))) == REFUSED
            assert rules(attempt(cluster, name, snapshot_of(shared))) == REFUSED

        own = own_name(cluster, namespace)
        assert own[:13] in denial(attempt(cluster, name, snapshot_of("dev")))
        cluster.create(collection(namespace), manifest(own))
        stack.kubelet.pod(namespace, own)
        merge(cluster, f"{collection(namespace)}/{own}", pause).raise_for_status()
        images.append(finished(cluster, namespace, f"{own}-pause")["imageUri"])
    assert [stack.committer.pushed[it][0] for it in images] == ["ns-a", "ns-b"]

    assert rules(attempt(cluster, "a", running(images[0]))) == set()
    assert rules(attempt(cluster, "a", running(images[1]))) == REFUSED
    own = own_name(cluster, "ns-a")
    path = f"{collection('ns-a')}/{own}"
    eventually(lambda: cluster.http.get(path).json()["status"]["phase"] == "Paused")
    merge(cluster, path, {"spec": {"pause": False}}).raise_for_status()
    eventually(lambda: cluster.http.get(path).json()["status"]["phase"] == "Succeed")
    [resumed] = stack.kubelet.pod("ns-a", own)["spec"]["containers"]
    assert resumed["image"] == images[0]


def test_a_tenant_cannot_take_a_name_that_is_the_servers_or_the_controllers(cluster):
    for written, user in (
        (with_pod({}, str(uuid.uuid4())), "server"),
        (snapshot_of(SOME_ID, f"{SOME_ID}-pause"), "controller"),
    ):
        assert rules(attempt(cluster, "a", written, headers=INTRUDER)) == REFUSED
        assert rules(attempt(cluster, "a", written, headers=acting_as(USERS[user]))) == set()
    assert rules(attempt(cluster, "a", snapshot_of(SOME_ID), headers=INTRUDER)) == set()


def test_a_tenant_cannot_claim_an_image_or_choose_what_is_committed(cluster):
    stored = collection("ns-b", "SandboxSnapshot")
    cluster.create(stored, snapshot_of(SOME_ID, "claiming"))
    containers = [{"containerName": "main", "imageUri": "r.example/x:snap-gen1"}]
    status = {"status": {"phase": "Succeed", "containers": containers}}
    written = merge(cluster, f"{stored}/claiming/status", status, headers=INTRUDER)
    assert rules(written) == {"controller-fields"}
    other = {"spec": {"sandboxName": own_name(cluster, "ns-b", "other")}}
    assert rules(merge(cluster, f"{stored}/claiming", other)) == REFUSED

    pool = with_pod({}, kind="Pool")
    assert rules(attempt(cluster, "b", pool)) == set()
    impostor = {"batch-sandbox.sandbox.opensandbox.io/name": SOME_ID}
    pool["spec"]["template"]["metadata"]["labels"] = impostor
    assert rules(attempt(cluster, "b", pool)) == REFUSED
