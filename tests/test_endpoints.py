"""With direct traffic, an endpoint is the gateway's, and comes with a credential for it alone."""

import json
import time

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as websocket

from lab.kubelet import EXECD_PORT, POD_CIDR
from lab.process import eventually
from lab.sandgate import KEY_HEADER, run, write_tenants
from support import KEYS, client, collection, create, execd, manifest, named_key, refusal, tenant

DIRECT = {"sandbox_traffic": "direct", "pod_cidrs": [POD_CIDR]}


@pytest.fixture
def replica(stack, in_front):
    """Starts a further gateway with direct traffic, and the same secret as `direct`."""

    def replica(gateway=(), **sections):
        kubernetes = {"kubeconfig": str(stack.cluster.kubeconfig())}
        sandgate = in_front(gateway=DIRECT | dict(gateway), kubernetes=kubernetes, **sections)
        eventually(lambda: sandgate.probe("/readyz") == 200)
        return sandgate

    return replica


@pytest.fixture
def http(direct, cleanup):
    return cleanup(client(direct, "a"))


def endpoint(http, id, port=EXECD_PORT, **query):
    response = http.get(f"/v1/sandboxes/{id}/endpoints/{port}", params=query)
    return response.raise_for_status().json()


def test_endpoint_is_the_gateway_whatever_the_client_asks(direct, http, sandbox):
    for query in ({}, {"use_server_proxy": False}, {"use_server_proxy": True}):
        found = endpoint(http, sandbox, **query)
        assert f"http://{found['endpoint']}" == direct.urls["gateway"] + execd(sandbox)
        echoed = httpx.get(
            f"http://{found['endpoint']}/", headers=found["headers"], trust_env=False
        )
        assert echoed.status_code == 200 and "headers" in echoed.json()
        assert found["headers"][KEY_HEADER] not in echoed.text


def test_sandboxs_own_token_comes_too(http, annotate, a):
    annotate(id := create(a), {"opensandbox.io/secure-access-token": "right"})
    headers = endpoint(http, id)["headers"]
    assert http.get(execd(id), headers=headers).status_code == 200
    assert http.get(execd(id), headers={KEY_HEADER: headers[KEY_HEADER]}).status_code == 401


def test_credential_opens_nothing_else(direct, http, sandbox, a, b):
    headers = endpoint(http, sandbox)["headers"]
    assert http.get(execd(sandbox), headers=headers).status_code == 200
    refused = [
        http.request(method, path, headers=headers)
        for method, path in [
            ("GET", execd(create(a))),
            ("GET", execd(create(b))),
            ("GET", execd("absent")),
            ("GET", f"/v1/sandboxes/{sandbox}/proxy/80"),
            ("GET", f"/v1/sandboxes/{sandbox}/endpoints/{EXECD_PORT}"),
            ("DELETE", f"/v1/sandboxes/{sandbox}"),
            ("POST", "/v1/sandboxes"),
            ("GET", "/v1/whoami"),
        ]
    ]
    assert {refusal(response) for response in refused} == {(403, "FORBIDDEN")}
    assert len({response.text for response in refused}) == 1
    for response in refused:
        record = direct.record(request_id=response.headers["X-Request-ID"])
        assert record["rules"] == ["sandbox-token"]


def test_another_tenant_gets_no_credential(direct, sandbox, cleanup):
    response = cleanup(client(direct, "b")).get(f"/v1/sandboxes/{sandbox}/endpoints/{EXECD_PORT}")
    assert refusal(response) == (404, "KUBERNETES::SANDBOX_NOT_FOUND")


def test_records_name_the_credential_and_its_maker_and_never_hold_it(direct, http, sandbox):
    made = http.get(f"/v1/sandboxes/{sandbox}/endpoints/{EXECD_PORT}")
    assert made.headers["Cache-Control"] == "no-store"
    token = made.json()["headers"][KEY_HEADER]
    used = http.get(execd(sandbox), headers={"Authorization": f"Bearer {token}", KEY_HEADER: ""})
    swapped = http.get(f"/v1/sandboxes/{token[:100]}")
    first, second, third = (
        direct.record(request_id=response.headers["X-Request-ID"])
        for response in (made, used, swapped)
    )
    assert (first["auth"], second["auth"], second["status"]) == ("api-key", "sandbox-token", 200)
    assert (second["token_id"], second["subject"]) == (first["token_id"], first["subject"])
    assert "name" not in third and token[:60] not in json.dumps(direct.records())


def test_credential_works_on_every_replica_until_its_maker_loses_access(
    http, sandbox, replica, cleanup
):
    headers, other = endpoint(http, sandbox)["headers"], replica()
    holder = cleanup(client(other))
    assert holder.get(execd(sandbox), headers=headers).status_code == 200
    url = f"ws{other.urls['gateway'].removeprefix('http')}{execd(sandbox)}/shout"
    with websocket(url, additional_headers=headers, proxy=None) as stream:
        stream.recv()
        demoted = tenant("a", api_keys=["another"], keys=[named_key(KEYS["a"], "view")])
        write_tenants(other.tenants_file, [demoted])
        with pytest.raises(ConnectionClosed):
            stream.recv(10)
    assert refusal(holder.get(execd(sandbox), headers=headers)) == (401, "INVALID_API_KEY")


def test_users_credential_lasts_no_longer_than_the_login(
    sandbox, replica, provider, tmp_path, cleanup
):
    members = [{"group": "corp:staff", "role": "edit"}]
    write_tenants(tmp_path / "tenants.toml", [tenant("a", members=members)])
    issuer = {"name": "corp", "url": provider.url, "audience": "sandgate"}
    http = cleanup(client(replica(authentication={"issuers": [issuer]}), "a"))
    eventually(lambda: http.get(execd(sandbox)).is_success)

    def credential(seconds):
        login = provider.token("ann", groups=["staff"], exp=int(time.time()) + seconds)
        http.headers[KEY_HEADER] = login
        return endpoint(http, sandbox)["headers"]

    long, short = credential(3600), credential(4)
    assert http.get(execd(sandbox), headers=short).status_code == 200
    eventually(lambda: http.get(execd(sandbox), headers=short).status_code == 401, 10, every=0.2)
    assert http.get(execd(sandbox), headers=long).status_code == 200


def test_credential_does_not_pass_to_a_later_sandbox_of_the_same_name(stack, http):
    def make():
        stack.cluster.http.post(collection("ns-a"), json=manifest("again")).raise_for_status()
        eventually(lambda: http.get(execd("again")).status_code == 200)
        eventually(lambda: http.get("/v1/sandboxes/again/endpoints/80").status_code == 200)
        return endpoint(http, "again")["headers"]

    first = make()
    assert http.get(execd("again"), headers=first).status_code == 200
    stack.cluster.http.delete(f"{collection('ns-a')}/again").raise_for_status()
    pod = "/api/v1/namespaces/ns-a/pods/again-0"
    eventually(lambda: stack.cluster.http.get(pod).status_code == 404)
    second = make()
    assert http.get(execd("again"), headers=second).status_code == 200
    # For 10 s the gateway remembers that the first one's sandbox existed.
    assert http.get(execd("again"), headers=first).status_code in (401, 404)


def test_credential_of_a_deleted_sandbox_uses_none_of_the_tenants_limits(a, replica, cleanup):
    sandgate = replica()
    http, id = cleanup(client(sandgate, "a")), create(a)
    headers = eventually(lambda: http.get(execd(id)).is_success and endpoint(http, id)["headers"])
    a.delete(f"/v1/sandboxes/{id}").raise_for_status()
    eventually(lambda: http.get(execd(id), headers=headers).status_code == 401)
    limits = {"requests_per_second": 1, "burst_seconds": 3}
    write_tenants(sandgate.tenants_file, [tenant("a", limits=limits)])
    sandgate.record(operation="reload")
    assert {http.get(execd(id), headers=headers).status_code for _ in range(8)} == {401}
    assert http.get("/v1/whoami").status_code == 200


def test_credential_counts_when_a_client_sends_its_key_too(http, sandbox):
    token = endpoint(http, sandbox)["headers"][KEY_HEADER]
    for values in ([KEYS["a"], token], [f"{KEYS['a']}, {token}"]):
        headers = [(KEY_HEADER, value) for value in values]
        assert http.get(execd(sandbox), headers=headers).status_code == 200
        assert http.get("/v1/whoami", headers=headers).status_code == 403


def test_execd_cannot_redirect_a_client_with_its_credential_to_another_origin(http, sandbox):
    headers = endpoint(http, sandbox)["headers"]

    def location(to):
        query = {"status": 302, "location": to}
        response = http.get(f"{execd(sandbox)}/reply", params=query, headers=headers)
        assert response.status_code == 302
        return response.headers.get("Location")

    assert location("/in") == f"{execd(sandbox)}/in"
    for to in ("http://example.com/", "//example.com/", "\\\\example.com"):
        assert location(to) is None


def test_operator_can_keep_the_servers_endpoints(stack, sandbox, replica, cleanup):
    kept = cleanup(client(replica({"endpoints": "server"}), "a"))
    address = stack.kubelet.address("ns-a", sandbox)
    assert endpoint(kept, sandbox) == {"endpoint": f"{address}:{EXECD_PORT}"}


def test_gateway_endpoints_cannot_be_asked_for_where_they_would_not_work(tmp_path):
    write_tenants(tmp_path / "tenants.toml", [tenant("a")])
    config = tmp_path / "sandgate.toml"
    config.write_text(
        'tenants.file = "tenants.toml"\nupstream.url = "http://127.0.0.1:1"\n'
        '[gateway]\nlisten = "127.0.0.1:0"\nendpoints = "gateway"\n'
    )
    checked = run("check", "--config", config)
    assert checked.returncode == 1 and "derived keys" in checked.stderr
