"""Traffic for a sandbox stops with its pod."""

import json

import httpx

from lab.cluster import API
from lab.node import network
from lab.node.commands import kubectl
from lab.node.control_plane import api
from lab.process import eventually


def test_the_reused_address_of_a_finished_sandbox_is_refused(alice, bob):
    finished = alice.create("sh", "-c", "until [ -e /tmp/done ]; do sleep 0.2; done")
    path, pod = f"/v1/sandboxes/{finished.id}/proxy/44772/hostname", alice.pod(finished.id)
    address = pod["status"]["podIP"]
    assert alice.http.get(path).text == pod["metadata"]["name"]

    finished.commands.run("(sleep 1; touch /tmp/done) >/dev/null 2>&1 &")
    eventually(lambda: alice.pod(finished.id)["status"]["phase"] == "Succeeded")
    network.reuse_next(address)
    successor = bob.create()
    pod = bob.pod(successor.id)
    assert pod["status"]["podIP"] == address
    answer = bob.http.get(f"/v1/sandboxes/{successor.id}/proxy/44772/hostname")
    assert answer.text == pod["metadata"]["name"]
    stored = api().get(f"{API}/namespaces/{alice.namespace}/batchsandboxes/{finished.id}").json()
    endpoints = stored["metadata"]["annotations"]["sandbox.opensandbox.io/endpoints"]
    assert json.loads(endpoints) == [address]

    response = alice.http.get(path)
    answered_by_bob = pod["metadata"]["name"] in response.text
    assert (response.status_code, answered_by_bob) == (404, False)


def ends(lines):
    """Whether the stream ends, whole or cut off, before its client tires of the silence."""
    try:
        for _ in lines:
            pass
    except httpx.ReadTimeout:
        return False
    except (httpx.RemoteProtocolError, httpx.ReadError):
        pass
    return True


def test_a_stream_ends_when_its_pod_is_deleted(alice):
    sandbox = alice.create()
    pod = alice.pod(sandbox.id)
    path = f"/v1/sandboxes/{sandbox.id}/proxy/44772/command"
    command = {"command": "echo first; sleep 3; echo second; sleep 600"}
    with alice.http.stream("POST", path, json=command, timeout=15) as response:
        lines = filter(None, response.iter_lines())
        assert "first" in next(lines)
        assert "second" in next(lines)

        # Otherwise the dying pod would close the connection itself, whatever the gateway does.
        network.unplug(pod["status"]["podIP"])
        target = (f"pod/{pod['metadata']['name']}", f"--namespace={alice.namespace}")
        kubectl("delete", *target, "--grace-period=1")
        assert ends(lines), "the stream is still open 15 s after its pod is gone"
