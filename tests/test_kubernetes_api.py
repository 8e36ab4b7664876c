"""/k8s and /pools. In the stack, `sandgate:tenant` is a cluster administrator."""

import json
import subprocess

import kubernetes
import pytest
import urllib3

from lab.cluster import API
from lab.process import Process, eventually
from lab.sandgate import run
from support import (
    CAPACITY,
    LABEL,
    ROLES,
    UNDISTURBED,
    collection,
    create,
    denial,
    manifest,
    merge,
    refusal,
    rules,
    with_pod,
)

READ_ONLY = ["pods", "events", "resourcequotas"]


@pytest.fixture
def kubectl(stack, roles, tmp_path):
    def command(secret):
        config = tmp_path / f"{abs(hash(secret))}.kubeconfig"
        where = ["--gateway", roles.urls["gateway"], "--ca-file", stack.pki.ca, "--out", config]
        run(
            "kubeconfig", *where, OPEN_SANDBOX_API_KEY=secret, XDG_CONFIG_HOME=str(tmp_path)
        ).check_returncode()
        return ["kubectl", f"--kubeconfig={config}", f"--cache-dir={tmp_path}/cache"]

    def kubectl(secret, *args, stdin=None):
        text = stdin and json.dumps(stdin)
        return subprocess.run(
            [*command(secret), *args], input=text, capture_output=True, text=True, timeout=60
        )

    kubectl.command = command
    return kubectl


def test_kubectl_gets_applies_watches_and_deletes(stack, cluster, kubectl, tmp_path, cleanup):
    def do(*args, **options):
        done = kubectl("a-edit", *args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    watch = cleanup(
        Process(
            [*kubectl.command("a-edit"), "get", "batchsandboxes", "-A", "-w"], tmp_path / "watch"
        )
    )
    written = manifest("via-k8s", annotations=UNDISTURBED)
    written["metadata"]["namespace"] = "opensandbox"
    for replicas, how in enumerate(([], [], ["--server-side", "--force-conflicts"])):
        do("apply", *how, "-f-", stdin=written | {"spec": written["spec"] | {"replicas": replicas}})
    path = f"{collection('ns-a')}/via-k8s"
    stored = cluster.http.get(path).json()
    assert (stored["metadata"]["labels"][LABEL], stored["spec"]["replicas"]) == ("a", 2)
    eventually(lambda: "via-k8s" in watch.log.read_text(), 10)
    record = stack.sandgate.record(name="via-k8s", stage="validate")
    assert (record["subject"], record["auth"]) == ("key:a/ns-a/a-edit", "gateway")

    do("patch", "batchsandbox/via-k8s", "--type=merge", "-p", '{"spec":{"replicas":3}}')
    do(
        "patch",
        "batchsandbox/via-k8s",
        "-n",
        "default",
        "--type=json",
        "-p",
        '[{"op":"add","path":"/spec/pause","value":false}]',
    )
    do("replace", "-f-", stdin=json.loads(do("get", "batchsandbox/via-k8s", "-ojson")))
    cluster.create(collection("ns-b"), manifest("theirs"))
    cluster.create(collection("ns-a"), manifest("paged"))
    table = do("get", "batchsandboxes", "-A", "--chunk-size=1")
    assert "via-k8s" in table and "paged" in table and "ns-b" not in table
    assert do("get", "namespaces", "-oname") == "namespace/ns-a\n"
    assert "FIELDS" in do("explain", "pods") and "Server Version" in do("version")
    do("describe", "batchsandbox/via-k8s")
    do("delete", "batchsandbox/via-k8s")
    assert cluster.http.get(path).status_code == 404
    eventually(lambda: "paged" in watch.log.read_text(), 10)
    assert "theirs" not in watch.log.read_text()
    assert (
        "[pod-security]"
        in kubectl("a-edit", "apply", "-f-", stdin=with_pod({"hostPID": True})).stderr
    )


def test_python_client_and_the_end_of_a_watch(roles, provider, kubectl, cluster):
    config = kubectl.command(provider.token("both"))[1].removeprefix("--kubeconfig=")
    context = f"ns-a@{roles.urls['gateway'].removeprefix('https://')}"
    with kubernetes.config.new_client_from_config(config, context) as api:
        core, tenants = kubernetes.client.CoreV1Api(api), roles.tenants_file.read_text()
        assert [it.metadata.name for it in core.list_namespace().items] == ["ns-a", "ns-b"]
        watch = core.list_namespace(
            watch=True, resource_version="0", timeout_seconds=20, _preload_content=False
        )
        roles.tenants_file.write_text("corp:other".join(tenants.rsplit("corp:both", 1)))
        try:
            with pytest.raises(urllib3.exceptions.ProtocolError):
                watch.read()
        finally:
            roles.tenants_file.write_text(tenants)
        eventually(lambda: len(core.list_namespace().items) == 2, 5)


def test_a_context_for_each_namespace(kubectl, roles, provider):
    token, host = provider.token("both"), roles.urls["gateway"].removeprefix("https://")
    # With several tenants, none is chosen for the user.
    assert "not set" in kubectl(token, "config", "current-context").stderr
    listed = kubectl(token, f"--context=ns-a@{host}", "get", "namespaces", "-oname")
    assert listed.stdout == "namespace/ns-a\nnamespace/ns-b\n"
    for name in "ab":
        made = kubectl(
            token,
            f"--context=ns-{name}@{host}",
            "create",
            "-ndefault",
            "--dry-run=server",
            "-ojson",
            "-f-",
            stdin=manifest("x"),
        )
        assert json.loads(made.stdout)["metadata"]["namespace"] == f"ns-{name}"


@pytest.mark.parametrize("role", ROLES)
def test_matrix(holding, role):
    http = holding(f"a-{role}")
    writers = {"batchsandboxes": ROLES[1:], "sandboxsnapshots": ROLES[1:], "pools": ROLES[2:]}
    for resource in [*writers, *READ_ONLY]:
        root = API if resource in writers else "/api/v1"
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            own, theirs, nobodys = (
                http.request(method, f"/k8s{root}/namespaces/{it}/{resource}/absent", json={})
                for it in ("ns-a", "ns-b", "no-such")
            )
            allowed = method == "GET" or role in writers.get(resource, [])
            assert (own.status_code != 403) == allowed, (method, resource)
            assert own.status_code in (400, 403, 404, 405, 415), own.text
            assert (theirs.status_code, theirs.text) == (403, nobodys.text)
            assert theirs.json()["kind"] == "Status"


def test_everything_else_is_refused(holding):
    http, own = holding("a-admin"), "/api/v1/namespaces/ns-a"
    for path in [
        f"{own}/secrets",
        f"{own}/configmaps",
        f"{own}/pods/x/exec",
        f"{own}/pods/x/proxy",
        f"{own}/pods/x/portforward",
        f"{own}/status",
        f"{collection('ns-a')}/x/status",
        "/api/v1/nodes",
        "/api/v1/namespaces/ns-b",
        "/api/v1/watch/pods",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles",
        "/@ns-b/api/v1/pods",
        "/metrics",
        "/logs",
    ]:
        assert [http.request(method, f"/k8s{path}").status_code for method in ("GET", "PUT")] == [
            403,
            403,
        ], path
    assert http.delete(f"/k8s{own}").status_code == 403
    for path in (f"{own}/pods/%2e%2e%2fsecrets", f"{own}/pods/%2e%2e/secrets", f"{own}//pods"):
        assert http.get(f"/k8s{path}").status_code == 400
    for query, status in (
        ("labelSelector=a!=b", 200),
        ("fieldSelector=metadata.name=ns-b", 200),
        ("labelSelector=&labelSelector=x!=y;z", 400),
    ):
        listed = http.get(f"/k8s/api/v1/namespaces?{query}")
        assert listed.status_code == status and "ns-b" not in listed.text, query
    assert holding("wrong").get("/k8s/api").json()["reason"] == "Unauthorized"


def test_bodies_and_headers_cannot_choose_a_namespace_or_a_user(stack, holding):
    http, path = holding("a-edit"), f"/k8s{collection('default')}?dryRun=All"
    assert http.post(path, json=manifest("x", namespace="ns-b")).status_code == 403
    assert "50,000" in http.post(path, json={"a": [{"": 0}] * 30_000}).text
    assert "[tenant-label]" in denial(http.post(path, json=manifest("x", "b")))
    assert (
        http.post(path, content=b"\0", headers={"Content-Type": "application/cbor"}).status_code
        == 415
    )

    forged = {
        "Connection": "x, Impersonate-User",
        "Impersonate-User": "admin",
        "Impersonate-Group": "system:masters",
        "Impersonate-Extra-sandgate.io%2Ftenant": "b",
    }
    http.post(path, json=manifest("forged-headers"), headers=forged).raise_for_status()
    assert stack.sandgate.record(name="forged-headers")["subject"] == "key:a/ns-a/a-edit"


def test_view_gets_nothing_that_opens_a_sandbox(stack, cluster, a, holding, kubectl):
    sandbox = create(a, networkPolicy={"defaultAction": "deny", "egress": []})
    stored = cluster.http.get(f"{collection('ns-a')}/{sandbox}").json()
    token = stored["metadata"]["annotations"]["opensandbox.io/egress-auth-token"]
    pods, pod = "/api/v1/namespaces/ns-a/pods", stack.kubelet.pod("ns-a", sandbox)
    address = pod["status"]["podIP"]
    event = {"metadata": {"name": "failed"}, "involvedObject": {"namespace": "ns-a"}}
    cluster.create(
        "/api/v1/namespaces/ns-a/events",
        event | {"message": f"dial tcp {address}:80: x, pod: {json.dumps(pod)}"},
    )

    def shown(role):
        reads = [["-oyaml"], ["-owide"], ["-ojson", "--show-managed-fields"]]
        text = "".join(
            kubectl(f"a-{role}", "get", "batchsandboxes,pods,events", *it).stdout for it in reads
        )
        http, path = holding(f"a-{role}"), f"/k8s{collection('ns-a')}"
        text += http.get(f"{path}?watch=1&timeoutSeconds=1&pretty=true").text
        text += http.get(
            f"/k8s{pods}", headers={"Accept": "application/vnd.kubernetes.protobuf"}
        ).text
        text += (
            http.get(path, headers={"Accept": "application/yaml"}).text
            + http.get(f"/v1/sandboxes/{sandbox}").text
        )
        assert text.count(sandbox) > 6
        return [secret in text for secret in (token, address)]

    assert (shown("edit"), shown("view")) == ([True, True], [False, False])


def test_view_list_that_is_too_large_fails_clearly_and_works_in_pages(cluster, holding):
    written = manifest("x", labels={"large": "yes"}, annotations=UNDISTURBED)
    written["spec"]["template"]["spec"]["containers"][0]["args"] = ["x" * 1_000_000]
    for number in range(9):
        written["metadata"]["name"] = f"large-{number}"
        cluster.create(collection("ns-b"), written)
    view, path = holding("b-view"), f"/k8s{collection('ns-b')}?labelSelector=large"
    # The API server takes none of these for a watch.
    for query in ("", "&%77atch=false&watch=true", "&watch=FALSE"):
        refused = view.get(path + query)
        assert refused.status_code == 413 and "--chunk-size" in refused.json()["message"]
    assert len(view.get(f"{path}&limit=4").json()["items"]) == 4
    assert view.get(f"{path}&watch=yes&timeoutSeconds=2").text.count('"ADDED"') == 9
    cluster.http.delete(path.removeprefix("/k8s")).raise_for_status()


def test_pools_are_the_tenants_own_and_look_like_the_servers(cluster, a, b, c):
    template = {"spec": {"containers": [{"name": "main", "image": "python"}]}}
    body = {"name": "shared-shape", "template": template, "capacitySpec": CAPACITY}
    one = "/v1/pools/shared-shape"

    def life(http, namespace):
        answers = [http.post("/v1/pools", json=body) for _ in range(2)]
        assert b.get("/v1/pools").json() == {"items": []} and refusal(b.delete(one))[0] == 404
        assert "shared-shape" in [pool["name"] for pool in http.get("/v1/pools").json()["items"]]
        # The controller's revision is a hash of the template, which has the tenant's label.
        path = f"{collection(namespace, 'Pool')}/shared-shape"
        status = {"total": 2, "allocated": 1, "available": 1, "revision": "r"}
        merge(cluster, path, {"metadata": {"annotations": UNDISTURBED}}).raise_for_status()
        merge(cluster, f"{path}/status", {"status": status}).raise_for_status()
        answers += [
            http.put(one, json={"capacitySpec": CAPACITY | {"poolMax": 9}}),
            http.get(one),
            http.delete(one),
            http.get(one),
        ]
        return [
            (it.status_code, it.text and {k: v for k, v in it.json().items() if k != "createdAt"})
            for it in answers
        ]

    assert life(a, "ns-a") == life(c, "ns-c")
    assert rules(a.post("/v1/pools", json=body | {"template": {"spec": {"hostPID": True}}})) == {
        "pod-security"
    }
    for bad in (
        {"capacitySpec": CAPACITY | {"bufferMin": 5}},
        {"name": "Not Valid"},
        {"template": 1},
    ):
        assert refusal(a.post("/v1/pools", json=body | bad)) == (400, "SANDBOX::INVALID_PARAMETER")
