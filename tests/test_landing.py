"""With every set-up and server version, a sandbox lands labelled and stays its tenant's."""

import re
import tomllib

import httpx
import pytest
from opensandbox.exceptions import SandboxApiException
from opensandbox.sync.manager import SandboxManagerSync
from opensandbox.sync.sandbox import SandboxSync

from lab.opensandbox import Server, sdk_config
from lab.process import eventually, free_port
from lab.sandgate import KEY_HEADER, write_tenants
from support import (
    CREATE,
    KEYS,
    LABEL,
    POLICIES,
    client,
    collection,
    create,
    refusal,
    tenant,
)


def assert_isolated(stack, sandgate, server, owner, other):
    url = sandgate.urls["gateway"]
    sandbox = SandboxSync.create("python:3.11", connection_config=sdk_config(url, KEYS[owner]))
    path = f"{collection(f'ns-{owner}')}/{sandbox.id}"
    stack.kubelet.pod(f"ns-{owner}", sandbox.id)
    stored = stack.cluster.http.get(path).json()
    assert stored["metadata"]["labels"][LABEL] == owner
    assert stored["spec"]["template"]["metadata"]["labels"][LABEL] == owner
    assert sandbox.is_healthy()
    endpoint = sandbox.get_endpoint(44772).endpoint
    assert f"http://{endpoint}" == f"{url}/v1/sandboxes/{sandbox.id}/proxy/44772"

    with pytest.raises(SandboxApiException) as error:
        SandboxManagerSync.create(sdk_config(url, KEYS[other])).kill_sandbox(sandbox.id)
    assert error.value.status_code == 404
    with client(sandgate, owner) as own, client(sandgate, other) as foreign:
        assert sandbox.id in own.get("/v1/sandboxes?pageSize=200").text
        assert sandbox.id not in foreign.get("/v1/sandboxes?pageSize=200").text
        assert_no_route_leaks(server, own, foreign, sandbox.id)
    assert stack.cluster.http.get(path).json() == stored

    sandbox.kill()
    sandbox.close()
    eventually(lambda: stack.cluster.http.get(path).status_code == 404)


def assert_no_route_leaks(server, own, foreign, sandbox):
    """Each route of the server's own OpenAPI file answers as if the sandbox did not exist."""
    absent = "00000000-0000-4000-8000-000000000000"
    bodies = {
        "renew-expiration": {"expiresAt": "2999-01-01T00:00:00Z"},
        "metadata": {"taken": "over"},
        "credential-vault": {"credentials": [], "bindings": []},
        "patch networkpolicy": [{"action": "allow", "target": "example.com"}],
        "delete networkpolicy": ["example.com"],
        "patch credential-vault": {},
    }
    paths = httpx.get(f"{server.url}/openapi.json", trust_env=False).json()["paths"]
    assert len(paths) > 20
    for pattern, methods in paths.items():
        pattern = re.sub(r"\{(?!sandbox_id)\w+\}", "x", pattern.replace("{port}", "44772"))
        bare = pattern.removeprefix("/v1")
        for method, path in ((m, p) for m in methods for p in {pattern, bare, f"/v1{bare}"}):
            last = path.rsplit("/")[-1]
            body = bodies.get(f"{method} {last}", bodies.get(last, {})) if method != "get" else None
            theirs, nobodys = (
                foreign.request(method, path.format(sandbox_id=id), json=body, params="scope=all")
                for id in (sandbox, absent)
            )
            where = f"{method} {path}: {theirs.text}"
            assert "UNKNOWN_ROUTE" not in theirs.text, where
            assert "METHOD_NOT_ALLOWED" not in theirs.text, where
            assert theirs.status_code == nobodys.status_code, where
            assert theirs.text == nobodys.text.replace(absent, sandbox), where
            if "{sandbox_id}" in path:
                assert theirs.status_code in {404, 501}, where
    assert own.get(f"/v1/sandboxes/{sandbox}").is_success


def test_shared_server_with_derived_keys(stack):
    assert_isolated(stack, stack.sandgate, stack.server, "a", "b")


def test_server_of_the_tenants_own(stack, own_server):
    assert_isolated(stack, stack.sandgate, own_server, "c", "a")


def test_tenant_with_its_own_server_cannot_see_the_shared_one(c, sandbox):
    assert c.get(f"/v1/sandboxes/{sandbox}").status_code == 404
    assert c.get(f"/v1/sandboxes/{sandbox}/proxy/44772/ping").status_code == 404


def test_snapshot_is_invisible_to_the_other_tenant(stack, a, b):
    sandbox = create(a)
    stack.kubelet.pod("ns-a", sandbox)
    made = a.post(f"/v1/sandboxes/{sandbox}/snapshots", json={})
    path = f"/v1/snapshots/{made.raise_for_status().json()['id']}"
    assert made.json()["id"] in a.get("/v1/snapshots").text
    assert made.json()["id"] not in b.get("/v1/snapshots").text
    assert [b.get(path).status_code, b.delete(path).status_code] == [404, 404]
    assert a.get(path).status_code == 200


def test_older_shared_server_gets_its_label_from_the_webhook(stack, in_front, tmp_path, cleanup):
    port = free_port()
    sandgate = in_front(upstream={"url": f"http://127.0.0.1:{port}"})
    settings = {"version": "0.2.3", "port": port, "tenants_file": tmp_path / "server-tenants.toml"}
    server = cleanup(Server(tmp_path, stack.cluster, **settings))
    assert_isolated(stack, sandgate, server, "b", "a")
    stamped = stack.sandgate.record(operation="CREATE", stage="mutate")["patch"][0]
    assert (stamped["path"], stamped["value"]) == ("/metadata/labels/opensandbox.io~1tenant", "b")


def test_callers_own_keys_with_a_file_that_the_server_reads_too(stack, start, tmp_path, cleanup):
    file = tmp_path / "tenants.toml"
    write_tenants(file, [tenant("a", owner="a note that the server ignores"), tenant("b")])
    server = cleanup(Server(tmp_path, stack.cluster, tenants_file=file))
    assert_isolated(stack, start(gateway={}, upstream={"url": server.url}), server, "a", "b")


def test_callers_keys_are_worthless_at_the_server(stack):
    headers = {KEY_HEADER: KEYS["a"]}
    direct = httpx.get(f"{stack.server.url}/v1/sandboxes", headers=headers, trust_env=False)
    assert direct.status_code == 401
    published = tomllib.loads(stack.published.read_text())["tenants"]
    shared = [(name, f"ns-{name}") for name in ("a", "b", *POLICIES)]
    assert [(t["name"], t["namespace"]) for t in published] == shared
    assert stack.published.stat().st_mode & 0o777 == 0o600
    with client(stack.sandgate) as http:
        derived = {KEY_HEADER: published[0]["api_keys"][0]}
        assert http.get("/v1/sandboxes", headers=derived).status_code == 401


def test_nothing_in_a_request_selects_another_tenant(stack, a):
    claims = {"Authorization": f"Bearer {KEYS['b']}", "X-Tenant": "b", "X-Namespace": "ns-b"}
    body = CREATE | {"namespace": "ns-b"}
    made = a.post("/v1/sandboxes?namespace=ns-b", json=body, headers=claims).json()
    assert stack.cluster.http.get(f"{collection('ns-a')}/{made['id']}").is_success
    assert a.post("/v1/sandboxes", json=CREATE | {"metadata": {LABEL: "b"}}).status_code == 400


def test_new_tenant_waits_for_its_namespace_and_then_for_the_server(
    stack, in_front, tmp_path, cleanup
):
    port, published = free_port(), tmp_path / "server-tenants.toml"
    write_tenants(tmp_path / "tenants.toml", [tenant("a"), tenant("d", namespace="late")])
    sandgate = in_front(
        upstream={"url": f"http://127.0.0.1:{port}"},
        kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())},
    )
    eventually(published.exists)
    # It would exit if the file named the missing namespace.
    cleanup(Server(tmp_path, stack.cluster, port=port, tenants_file=published))
    sandgate.await_log("until its namespace late is created")

    d = cleanup(client(sandgate, "d"))
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket"}
    # The gateway itself finds any other kind of sandbox missing.
    for waiting in (
        d.post("/v1/sandboxes", json=CREATE),
        d.get("/v1/sandboxes/fsb-x/proxy/80/"),
        d.get("/v1/sandboxes/fsb-x/proxy/80/", headers=upgrade),
    ):
        assert refusal(waiting) == (503, "TENANT_NOT_READY")
        assert waiting.headers["Retry-After"] == "2"

    stack.cluster.add_namespaces("late")
    seen = set()
    eventually(lambda: seen.add(d.get("/v1/sandboxes").status_code) or 200 in seen, 10)
    assert seen <= {200, 503}

    text = published.read_text()
    published.unlink()
    eventually(published.exists, 5)
    assert published.read_text() == text


def test_nothing_is_published_or_ready_before_the_first_sync(stack, in_front, tmp_path):
    denied = stack.cluster.kubeconfig("stranger", token="not-a-token")
    sandgate = in_front(kubernetes={"kubeconfig": str(denied)})
    eventually(lambda: "cannot watch namespace-names" in sandgate.log.read_text())
    assert sandgate.probe("/readyz") == 503
    assert not (tmp_path / "server-tenants.toml").exists()
    assert stack.sandgate.probe("/readyz") == 200


def test_server_that_comes_back_without_keys_gets_no_traffic(stack, start, tmp_path, cleanup):
    port = free_port()
    upstream = {"url": f"http://127.0.0.1:{port}", "check_interval_seconds": 3600}
    sandgate = start(gateway={}, upstream=upstream)
    a = cleanup(client(sandgate, "a"))
    with Server(tmp_path, stack.cluster, port=port, tenants_file=sandgate.tenants_file):
        assert a.get("/v1/sandboxes").status_code == 200
    assert refusal(a.get("/v1/sandboxes"))[0] == 502

    server = cleanup(Server(tmp_path, stack.cluster, port=port))
    assert refusal(a.post("/v1/sandboxes", json=CREATE)) == (503, "UPSTREAM_UNSAFE")
    assert "POST" not in server.log.read_text()
    sandgate.await_log("accepts a made-up key")
    assert sandgate.record(status=503)["rules"] == ["key-check"]


def test_check_is_repeated_with_no_traffic(stack, start, tmp_path, cleanup):
    port = free_port()
    upstream = {"url": f"http://127.0.0.1:{port}", "check_interval_seconds": 1}
    sandgate = start(gateway={}, upstream=upstream)
    with Server(tmp_path, stack.cluster, port=port):
        eventually(lambda: "accepts a made-up key" in sandgate.log.read_text(), 5)
    cleanup(Server(tmp_path, stack.cluster, port=port, tenants_file=sandgate.tenants_file))
    eventually(lambda: "the server requires a key" in sandgate.log.read_text(), 5)
    assert cleanup(client(sandgate, "a")).get("/v1/sandboxes").status_code == 200


def test_single_tenant_server_is_refused_as_the_shared_one(start, own_server, c, cleanup):
    """Its proxy routes take any key, so every tenant would reach every sandbox."""
    sandgate = start(gateway={}, upstream={"url": own_server.url})
    answer = cleanup(client(sandgate, "a")).get(f"/v1/sandboxes/{create(c)}/proxy/44772/ping")
    assert refusal(answer) == (503, "UPSTREAM_UNSAFE")
    sandgate.await_log("the shared server is single-tenant")


def test_gateway_needs_no_shared_server(start, faulty, tmp_path, cleanup):
    own = {"url": faulty.url, "api_key": "secret-own"}
    write_tenants(tmp_path / "tenants.toml", [tenant("a", upstream=own), tenant("b")])
    sandgate = start(gateway={})
    assert cleanup(client(sandgate)).get("/health").json() == {"status": "healthy"}
    assert cleanup(client(sandgate, "a")).get("/v1/sandboxes").status_code == 200
    assert refusal(cleanup(client(sandgate, "b")).get("/v1/sandboxes")) == (503, "NO_UPSTREAM")
    sandgate.await_log("tenant `b` has no server")
