"""What the audit log says."""

import json

from lab.cluster import USERS
from lab.process import eventually
from lab.sandgate import KEY_HEADER, run, write_tenants
from support import CREATE, KEYS, client, collection, create, manifest, refusal, tenant

CHAIN = {"replica", "seq", "time", "prev", "hash"}


def policy_of(sandgate):
    return json.loads(run("check", "-ojson", "--config", sandgate.config_file).stdout)["policy"]


def test_gateway_record(stack, a, sandbox):
    a.get(f"/v1/sandboxes/{sandbox}", headers={"X-Request-ID": "audit-1"})
    record = stack.sandgate.record(request_id="audit-1")
    assert len(stack.sandgate.records(request_id="audit-1")) == 1
    assert record == {field: record[field] for field in CHAIN} | {
        "version": 1,
        "source": "gateway",
        "decision": "allow",
        "rules": [],
        "tenant": "a",
        "subject": "key:a/ns-a/1",
        "auth": "api-key",
        "peer": "127.0.0.1",
        "operation": "sandbox.get",
        "namespace": "ns-a",
        "name": sandbox,
        "request_id": "audit-1",
        "status": 200,
        "policy": policy_of(stack.sandgate),
    }
    assert stack.sandgate.audit_file.stat().st_mode & 0o777 == 0o600


def test_a_create_joins_its_admission_records_whether_or_not_it_is_admitted(stack, a):
    privileged = {"extensions": {"bootstrap.execd.isolation": "enable"}}
    for asked, decision in (({}, "allow"), (privileged, "deny")):
        answer = a.post("/v1/sandboxes", json=CREATE | asked)
        [ours] = stack.sandgate.records(request_id=answer.headers["X-Request-ID"])[1:]
        mutate, validate = stack.sandgate.records(name=ours["name"], operation="CREATE")
        assert (ours["subject"], validate["subject"]) == ("key:a/ns-a/1", USERS["server"])
        assert ours["decision"] == validate["decision"] == decision
        assert (validate["auth"], validate["policy"]) == ("kubernetes", ours["policy"])
        stamped = [step["path"].removeprefix("/spec/template/spec/") for step in mutate["patch"]]
        assert stamped == ["affinity", "tolerations"]


def test_reaching_for_a_foreign_sandbox_is_a_denial_that_only_the_log_shows(stack, b, sandbox):
    for name, expected in ((sandbox, ("deny", "ns-a")), ("absent", ("allow", None))):
        answer = b.get(f"/v1/sandboxes/{name}")
        record = stack.sandgate.record(request_id=answer.headers["X-Request-ID"])
        assert (record["decision"], record.get("target_namespace")) == expected
        assert answer.status_code == 404


def test_no_secret_is_recorded(stack, cluster, a, cleanup):
    sandbox = create(a, env={"TOKEN": "in-the-environment"})
    a.get(f"/v1/sandboxes/{sandbox}/proxy/44772/in-a-path?token=in-a-query")
    stranger = cleanup(client(stack.sandgate))
    stranger.get("/v1/sandboxes", headers={KEY_HEADER: KEYS["a"][:-1] + "in-a-typo"})
    stranger.get("/v1/sandboxes", headers={"Authorization": "Bearer in-a-token"})
    for http in (a, stranger):
        http.get(f"/v1/sandboxes/{KEYS['b']}", headers={"X-Request-ID": KEYS["b"]})
    a.delete(f"/v1/sandboxes/{sandbox}").raise_for_status()
    log = stack.sandgate.audit_file.read_text()
    assert sandbox in log and "in-a-" not in log and "in-the-" not in log and KEYS["b"] not in log


def test_no_secret_is_recorded_before_the_tenants_are_loaded(cluster, in_front):
    locked_out = {"kubeconfig": str(cluster.kubeconfig("locked-out", token="unknown"))}
    sandgate = in_front(tenants={"file": "tenants.toml", "resources": True}, kubernetes=locked_out)
    with client(sandgate, "a") as http:
        answer = http.get("/v1/sandboxes", headers={"X-Request-ID": KEYS["b"]})
    assert refusal(answer) == (503, "NOT_READY")
    assert "request_id" not in sandgate.record(rules=["not-ready"])


def test_api_servers_own_log_gets_tenant_and_rules(cluster):
    cluster.http.post(collection("ns-a"), json=manifest("annotated", "b"))

    def annotations():
        events = (line for line in cluster.audit_log.open() if '"annotated"' in line)
        return next((json.loads(line)["annotations"] for line in events), None)

    expected = {"tenant": "a", "rules": "tenant-label", "decision": "deny"}
    found = eventually(annotations, 5)
    assert {name: found[f"validate.sandgate.io/{name}"] for name in expected} == expected


def test_starts_reloads_and_stops(start):
    sandgate = start(gateway={})
    first = sandgate.record(operation="start")
    assert (first["seq"], first["tenants"], first["policy"]) == (1, 2, policy_of(sandgate))

    write_tenants(sandgate.tenants_file, [tenant("b"), tenant("a", api_keys=["another"])])
    assert sandgate.record(operation="reload")["policy"] == first["policy"]
    write_tenants(sandgate.tenants_file, [tenant("a", policy={"allow_privileged": True})])
    changed = sandgate.record(operation="reload", tenants=1)["policy"]
    assert changed == policy_of(sandgate) != first["policy"]
    sandgate.tenants_file.write_text("[")
    assert sandgate.record(operation="reload", decision="deny")["policy"] == changed

    sandgate.terminate()
    assert sandgate.records()[-1]["operation"] == "stop"


def test_flood_of_strangers_is_summarised(start, cleanup):
    sandgate = start(gateway={})
    stranger, a = cleanup(client(sandgate)), cleanup(client(sandgate, "a"))
    for _ in range(1000):
        assert stranger.get("/v1/sandboxes").status_code in (401, 429)
    a.get("/v1/pools")
    sandgate.terminate()
    records = [it for it in sandgate.records(source="gateway") if "tenant" not in it]
    assert len(records) <= 62 and sum(record.get("count", 1) for record in records) == 1000
    assert records[-1]["peer"] == "127.0.0.1" and sandgate.records(tenant="a")
