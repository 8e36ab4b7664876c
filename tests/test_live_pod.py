"""A call reaches only a live pod of its own sandbox, directly and through the real server."""

import json
import signal
import time
import uuid

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from lab.cluster import USERS
from lab.controller.names import ENDPOINTS
from lab.kubelet import POD_CIDR, add_running_pod
from lab.process import eventually
from lab.sandgate import write_tenants
from support import (
    LABEL,
    OWN_KEY,
    UNDISTURBED,
    FaultyServer,
    acting_as,
    client,
    collection,
    create,
    execd,
    manifest,
    merge,
    refusal,
    shout,
    tenant,
)

NO_POD = (404, "KUBERNETES::POD_IP_NOT_AVAILABLE")


@pytest.fixture(params=["direct", "server"])
def gateway(request, stack, direct):
    return direct if request.param == "direct" else stack.sandgate


@pytest.fixture
def http(gateway, cleanup):
    return cleanup(client(gateway, "a"))


def answering(http, id):
    """The name of the pod that answers, or the refusal."""
    answer = http.get(execd(id))
    return answer.json()["pod"]["name"] if answer.is_success else refusal(answer)


def test_finished_sandbox_does_not_open_the_next_pod_at_its_address(stack, gateway, http, b):
    finished = create(http)
    assert answering(http, finished) == f"{finished}-0"
    address = stack.kubelet.finish("ns-a", finished)
    stack.kubelet.next_address("ns-b", address)
    theirs = create(b)
    assert stack.kubelet.address("ns-b", theirs) == address
    stored = stack.cluster.http.get(f"{collection('ns-a')}/{finished}").json()
    assert json.loads(stored["metadata"]["annotations"][ENDPOINTS]) == [address]

    assert answering(http, finished) == NO_POD
    for route in ("endpoints/44772", "credential-vault", "networkpolicy"):
        assert refusal(http.get(f"/v1/sandboxes/{finished}/{route}")) == NO_POD
    with pytest.raises(ConnectionClosed), shout(gateway, execd(finished)) as socket:
        socket.recv(5)
    assert gateway.record(name=finished, rules=["live-pod"])["decision"] == "deny"
    assert answering(b, theirs) == f"{theirs}-0"


def test_pod_on_a_lost_node_yields_its_address(stack, gateway, http, b, cleanup):
    lost = create(http)
    stack.kubelet.next_address("ns-b", stack.kubelet.address("ns-a", lost))
    theirs = create(b)
    assert stack.kubelet.pod("ns-a", lost)["status"]["phase"] == "Running"
    assert answering(http, lost) == NO_POD
    assert answering(cleanup(client(gateway, "b")), theirs) == f"{theirs}-0"


def test_written_address_opens_no_other_pod(stack, annotate, http, b):
    """A tenant can write the annotation in warn mode."""
    own, sibling = create(http), create(http)
    addresses = [stack.kubelet.address(*it) for it in [("ns-b", create(b)), ("ns-a", sibling)]]
    for address, expected in [
        *((it, NO_POD) for it in addresses),
        (stack.kubelet.address("ns-a", own), f"{own}-0"),
    ]:
        annotate(own, UNDISTURBED | {ENDPOINTS: json.dumps([address])})
        assert answering(http, own) == expected


def test_pooled_pod_serves_only_the_sandbox_that_has_it(stack, http):
    pool, name = f"pool-{uuid.uuid4().hex[:8]}", f"pooled-{uuid.uuid4().hex[:8]}"
    stack.cluster.create(collection("ns-a", "Pool"), manifest(pool, kind="Pool"))
    stack.cluster.create(collection("ns-a"), manifest(name) | {"spec": {"poolRef": pool}})
    pod = stack.kubelet.pod("ns-a", name)
    assert answering(http, name) == pod["metadata"]["name"]
    at = UNDISTURBED | {ENDPOINTS: json.dumps([pod["status"]["podIP"]])}
    stack.cluster.create(collection("ns-a"), manifest(f"not-{name}", annotations=UNDISTURBED))
    path, headers = f"{collection('ns-a')}/not-{name}", acting_as(USERS["controller"])
    merge(stack.cluster, path, {"metadata": {"annotations": at}}, headers=headers)
    assert answering(http, f"not-{name}") == NO_POD


@pytest.fixture
def outliving(stack, http, cleanup):
    """A sandbox, and a listener at its address that stays when the pod ends."""
    id = create(http)
    listener = cleanup(FaultyServer(stack.kubelet.address("ns-a", id)))
    return id, listener, f"/v1/sandboxes/{id}/proxy/{listener.server_port}/"


def without_end(request):
    request.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
    for _ in range(300):
        request.wfile.write(b"1\r\nx\r\n")
        time.sleep(0.05)
    request.wfile.write(b"0\r\n\r\n")


@pytest.mark.parametrize("ending", ["finishes", "is deleted"])
def test_stream_ends_with_its_pod(stack, http, outliving, ending):
    id, listener, path = outliving

    listener.behave = without_end
    with http.stream("GET", path) as stream:
        chunks = stream.iter_raw()
        assert all(next(chunks) for _ in range(5))
        if ending == "finishes":
            stack.kubelet.finish("ns-a", id)
        else:
            http.delete(f"/v1/sandboxes/{id}").raise_for_status()
        with pytest.raises(httpx.TransportError):
            list(chunks)
    assert http.get(path).status_code == 404 and len(listener.requests) == 1


def test_websocket_ends_with_its_pod(stack, gateway, http):
    id = create(http)
    pod = stack.kubelet.pod("ns-a", id)
    with shout(gateway, execd(id)) as socket:
        assert socket.recv()
        # Only the status changes, so it is not the pod that hangs up.
        ended = {"terminated": {"exitCode": 0}, "running": None}
        statuses = [it | {"state": ended} for it in pod["status"]["containerStatuses"]]
        path = f"/api/v1/namespaces/ns-a/pods/{id}-0"
        merge(stack.cluster, path, {"metadata": {"annotations": UNDISTURBED}}).raise_for_status()
        patch = {"status": {"containerStatuses": statuses}}
        merge(stack.cluster, f"{path}/status", patch).raise_for_status()
        with pytest.raises(ConnectionClosed):
            socket.recv(5)


def test_own_server_is_asked_for_a_sandbox_that_this_cluster_lacks(
    stack, tmp_path, start, faulty, cleanup
):
    own = tenant("c", upstream={"url": faulty.url, "api_key": OWN_KEY})
    write_tenants(tmp_path / "tenants.toml", [tenant("a"), own])
    sandgate = start(
        gateway={},
        upstream={"url": stack.server.url},
        kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())},
    )
    path = execd(uuid.uuid4())
    assert cleanup(client(sandgate, "c")).get(path).status_code == 200
    assert [it for _, it, _ in faulty.requests] == [path]
    assert refusal(cleanup(client(sandgate, "a")).get(path)) == (
        404,
        "KUBERNETES::SANDBOX_NOT_FOUND",
    )


def test_stream_that_needed_a_look_up_ends_when_the_sandbox_moves(
    fresh_cluster, start, faulty, cleanup
):
    cluster, id = fresh_cluster, str(uuid.uuid4())
    labels, at = {"opensandbox.io/id": id, LABEL: "a"}, {ENDPOINTS: '["127.0.0.1"]'}
    stored = cluster.create(collection("ns-a"), manifest(id, labels=labels, annotations=at))
    add_running_pod(cluster, stored, "127.0.0.1")
    # With no right to watch pods, every call needs a look-up.
    rights = "--verb=list --resource=pods,namespaces", "--verb=* --resource=batchsandboxes"
    for name, rule in zip(("lists", "watches"), rights, strict=True):
        cluster.kubectl("create", "clusterrole", name, *rule.split()).check_returncode()
        binding = f"clusterrolebinding {name} --clusterrole={name} --serviceaccount=default:lister"
        cluster.kubectl("create", *binding.split()).check_returncode()
    cluster.kubectl("create", "serviceaccount", "lister").check_returncode()
    token = cluster.kubectl("create", "token", "lister").stdout.strip()
    sandgate = start(
        gateway={"sandbox_traffic": "direct", "pod_cidrs": [POD_CIDR]},
        upstream={"url": faulty.url},
        kubernetes={"kubeconfig": str(cluster.kubeconfig("lister", token))},
    )
    sandgate.await_log("cannot watch pods")
    eventually(lambda: sandgate.probe("/readyz") == 200)
    faulty.behave = without_end
    path = f"/v1/sandboxes/{id}/proxy/{faulty.server_port}/"
    with cleanup(client(sandgate, "a")).stream("GET", path) as stream:
        chunks = stream.iter_raw()
        assert all(next(chunks) for _ in range(5))
        assert sandgate.metrics()['sandgate_sandbox_lookups_total{reason="stale"}'] == 1
        moved = {"metadata": {"annotations": {ENDPOINTS: '["127.0.0.2"]'}}}
        merge(cluster, f"{collection('ns-a')}/{id}", moved).raise_for_status()
        with pytest.raises(httpx.TransportError):
            list(chunks)


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_stale_watch_vouches_for_no_address(fresh_cluster, start, faulty, cleanup, fault):
    cluster, id = fresh_cluster, str(uuid.uuid4())
    labels, at = {"opensandbox.io/id": id, LABEL: "a"}, {ENDPOINTS: '["127.0.0.1"]'}
    stored = cluster.create(collection("ns-a"), manifest(id, labels=labels, annotations=at))
    add_running_pod(cluster, stored, "127.0.0.1")
    sandgate = start(
        gateway={"sandbox_traffic": "direct", "pod_cidrs": [POD_CIDR]},
        upstream={"url": faulty.url},
        kubernetes={"kubeconfig": str(cluster.kubeconfig())},
    )
    eventually(lambda: sandgate.probe("/readyz") == 200)
    a = cleanup(client(sandgate, "a"))

    def call():
        time.sleep(0.1)
        return a.get(f"/v1/sandboxes/{id}/proxy/{faulty.server_port}/x")

    def lookups():
        return sum(it for name, it in sandgate.metrics().items() if "sandbox_lookups" in name)

    eventually(lambda: call().is_success)
    # Across the end of one watch and the start of the next.
    before = lookups()
    assert all(call().is_success for _ in range(50)) and lookups() == before
    cluster.api_server.child.send_signal(fault)
    eventually(lambda: not call().is_success, 15)
    assert refusal(call()) == (503, "CLUSTER_UNAVAILABLE") and lookups() > before
    if fault == signal.SIGSTOP:
        cluster.api_server.child.send_signal(signal.SIGCONT)
    else:
        cluster.start_api_server()
    eventually(lambda: call().is_success)
    assert {path for _, path, _ in faulty.requests} == {"/x"}
