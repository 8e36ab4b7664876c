"""Strangers and greedy tenants stop nobody else, and write little to the log."""

import json
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from lab.floods import INFLATING, UNFINISHED_HEAD, UNFINISHED_HELLO, UNREAD_ANSWERS, Flood, Volley
from lab.installed import Installed
from lab.opensandbox import MANIFESTS
from lab.process import eventually, resident_kib
from lab.sandgate import run, write_tenants
from support import client, collection, connect, create, head, manifest, tenant

VALIDATING = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/sandgate"
MANY = [f"127.1.{high}.{low}" for high in range(16) for low in range(1, 251)]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """One replica of the manifests."""
    with Installed(tmp_path_factory.mktemp("flooded"), [tenant("a"), tenant("b")]) as it:
        it.add_replica()
        it.await_registration()
        it.start_server()
        it.start_controller()
        yield it


def still_works(installed):
    """On new connections, as the API server has none to the webhook after a while either."""
    [replica] = installed.replicas
    for _ in range(3):
        with client(replica, "b", verify=installed.trust()) as http:
            sandbox = create(http)
        with client(replica, "b", verify=installed.trust()) as http:
            assert http.get(f"/v1/sandboxes/{sandbox}/proxy/44772/").is_success
    with socket.create_connection(("127.0.0.1", urlsplit(replica.urls["webhook"]).port), 5) as new:
        installed.trust().wrap_socket(new, server_hostname="127.0.0.1").close()
    assert replica.probe("/readyz") == 200


@pytest.mark.parametrize(
    ("listener", "count", "data", "over_tls", "sources"),
    [
        ("gateway", 7900, UNFINISHED_HELLO, False, ["127.0.1.2"]),
        ("gateway", 4000, UNFINISHED_HELLO, False, MANY),
        ("gateway", 3000, UNFINISHED_HEAD, True, ["127.0.1.2"]),
        ("gateway", 600, UNREAD_ANSWERS, True, ["127.0.1.2"]),
        ("gateway", 9000, b"", False, ["127.0.1.2", "127.0.1.3"]),
        ("webhook", 4500, b"", False, ["127.0.1.2", "127.0.1.3"]),
        ("webhook", 4000, UNFINISHED_HELLO, False, MANY),
        ("admin", 1000, b"", False, MANY),
    ],
    ids=lambda it: it if isinstance(it, str) else len(it) if isinstance(it, bytes | list) else it,
)
def test_flood_stays_small_and_locks_nobody_out(
    installed, listener, count, data, over_tls, sources
):
    [replica] = installed.replicas
    tls = installed.trust() if over_tls else None
    with Flood(replica.urls[listener], count, data, sources, tls):
        still_works(installed)
    print("peak KiB:", peak := resident_kib(replica, "VmHWM"))
    assert peak < 256 << 10
    replica.await_log(f"the {listener} is full")


@pytest.mark.parametrize("frames", INFLATING)
def test_http2_frames_that_come_all_at_once_stay_small_too(installed, frames):
    """They come faster than the connections that gave way to them can be taken apart."""
    [replica] = installed.replicas
    with Volley(replica.urls["gateway"], 1500, INFLATING[frames], installed.trust()):
        still_works(installed)
    print("peak KiB:", peak := resident_kib(replica, "VmHWM"))
    assert peak < 256 << 10


def test_one_tenants_idle_connections_do_not_take_anothers(start, cleanup):
    sandgate = start(gateway={"max_connections": 40, "max_connections_per_address": 40})

    def is_served(connection, name):
        try:
            connection.sendall(head("/v1/whoami", name=name))
            return b" 200 " in connection.recv(1 << 16)
        except OSError:
            return False

    modest = [cleanup(connect(sandgate.urls["gateway"])) for _ in range(5)]
    assert all(is_served(it, "b") for it in modest)
    hoard = []
    for _ in range(200):
        hoard.append(cleanup(connect(sandgate.urls["gateway"])))
        assert is_served(hoard[-1], "a")
    with Flood(sandgate.urls["gateway"], 300):
        assert all(is_served(it, "b") for it in modest)
        assert is_served(cleanup(connect(sandgate.urls["gateway"])), "b")
    assert not is_served(hoard[0], "a")


def test_admission_has_threads_of_its_own(installed):
    [replica], cluster = installed.replicas, installed.cluster

    def switches():
        """How often its threads have gone to sleep, as each does after some work."""
        threads = (
            it.read_text() for it in Path(f"/proc/{replica.child.pid}/task").glob("*/status")
        )
        ours = (it for it in threads if it.startswith("Name:\tadmission"))
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", it)[1]) for it in ours)

    def during(work):
        before = switches()
        for _ in range(100):
            work().raise_for_status()
        return switches() - before

    path = f"{collection('ns-a')}?dryRun=All"
    with client(replica, "a", verify=installed.trust()) as http:
        assert during(lambda: cluster.http.post(path, json=manifest("x"))) >= 200
        assert during(lambda: http.get("/v1/whoami")) < 100


def review(**request):
    kind = {"group": "sandbox.opensandbox.io", "version": "v1alpha1", "kind": "BatchSandbox"}
    fields = {"uid": "u", "kind": kind, "operation": "CREATE", "namespace": "ns-a"}
    fields |= {"userInfo": {"username": "forger"}, "object": manifest("forged")}
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": fields | request,
    }


def test_only_the_api_servers_calls_are_decisions(installed, cleanup):
    [replica], cluster = installed.replicas, installed.cluster
    url, trust = replica.urls["webhook"], installed.trust()
    http = cleanup(httpx.Client(base_url=url, verify=trust, trust_env=False))
    path = cluster.http.get(VALIDATING).json()["webhooks"][0]["clientConfig"]["service"]["path"]
    token = path.removeprefix("/validate/")
    logged = replica.audit_file.stat().st_size
    for wrong in ["/validate", "/mutate", f"/mutate/{token}", f"{path[:-1]}x"] * 50:
        answer = http.post(wrong, json=review())
        assert answer.status_code == 403 and "tenant" not in answer.text
    assert replica.records(subject="forger") == []
    assert replica.audit_file.stat().st_size - logged < 40_000

    assert http.post(path, json=review()).json()["response"]["uid"] == "u"
    assert token not in replica.log.read_text() + replica.audit_file.read_text()
    # Applying the manifests again leaves the path alone.
    cluster.kubectl("apply", "--kustomize", str(MANIFESTS)).check_returncode()
    cluster.create(collection("ns-a"), manifest("genuine"))
    assert replica.record(name="genuine", stage="validate")["subject"] == "admin"


def test_a_record_is_small_whatever_its_text(stack, cleanup):
    long = "\x01\U0001f600" * 2000
    kind = {"group": long, "version": long, "kind": long}
    written = manifest(long)
    written["spec"]["template"]["spec"]["tolerations"] = [{"key": long[:300]}, {}]
    trust, url = stack.pki.trust(), stack.sandgate.urls["webhook"]
    http = cleanup(httpx.Client(base_url=url, verify=trust, trust_env=False))
    named = {"uid": long, "name": long, "userInfo": {"username": long}, "object": written}
    for more in ({}, {"kind": kind, "namespace": long}):
        for stage in ("/mutate", "/validate"):
            http.post(stage, json=review(**named, **more)).raise_for_status()
    lines = [it for it in stack.sandgate.audit_file.read_bytes().splitlines() if b"ud83d" in it]
    assert len(lines) == 4 and max(map(len, lines)) < 4096


def test_a_tenants_volume_pushes_out_no_other_tenants_denials_or_writes(
    start, faulty, cleanup, tmp_path
):
    unlimited = {"requests_per_second": "unlimited"}
    write_tenants(tmp_path / "tenants.toml", [tenant("a", limits=unlimited), tenant("b")])
    (tmp_path / "audit.key").write_text("k" * 32)
    audit = {
        "file": "audit.jsonl",
        "key_file": "audit.key",
        "max_file_bytes": 65536,
        "keep_files": 2,
    }
    sandgate = start(gateway={}, upstream={"url": faulty.url}, audit=audit)
    a, b = (cleanup(client(sandgate, name)) for name in "ab")
    wanted = {
        it.headers["X-Request-ID"] for it in (b.delete("/v1/sandboxes/s"), b.get("/v1/nothing"))
    }
    b.get("/v1/whoami").raise_for_status()
    for _ in range(200):
        a.get("/v1/whoami"), a.get("/v1/nothing"), a.delete("/v1/sandboxes/s")
    eventually(lambda: len(sandgate.logs()) == 3)
    assert not any(id in log.read_text() for log in sandgate.logs() for id in wanted)

    kept = sorted((tmp_path / "kept-audit.jsonl").iterdir())
    assert sum(it.stat().st_size for it in kept) <= 2 * 65536 / 5
    (folder := tmp_path / "copy").mkdir()
    for path in (tmp_path / "kept-audit.jsonl", *sandgate.logs()):
        (folder / path.name).symlink_to(path)
    found = run("audit", "query", "--tenant=b", "-o", "json", folder).stdout
    assert {json.loads(it)["request_id"] for it in found.splitlines()} == wanted
    verify = ["audit", "verify", "--partial", "--key-file", tmp_path / "audit.key", folder]
    assert run(*verify).returncode == 0
    [denials] = (it for it in kept if it.name.startswith("b.gateway-denials"))
    denials.write_text(denials.read_text().replace('"deny"', '"allow"'))
    assert "was edited" in run(*verify).stdout
