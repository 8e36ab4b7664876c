"""Admission, through the real API server."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from lab.cluster import PLURALS
from lab.process import eventually
from lab.sandgate import write_tenants
from support import LABEL, UNDISTURBED, collection, denial, manifest, merge, tenant

MAKER = {"sandgate.io/maker": "admin-8c6976e5b5410415bde908bd"}


@pytest.fixture
def hook(stack, cleanup):
    url = stack.sandgate.urls["webhook"]
    return cleanup(httpx.Client(base_url=url, verify=stack.pki.trust(), trust_env=False))


@pytest.mark.parametrize("kind", PLURALS)
def test_missing_label_is_stamped(cluster, kind):
    written = manifest("stamped", kind=kind, labels={"team": "kept"})
    made = cluster.kubectl("create", "-n", "ns-a", "-ojson", "-f-", stdin=json.dumps(written))
    stored = json.loads(made.stdout)
    maker = {} if kind == "Pool" else MAKER
    assert stored["metadata"]["labels"] == {"team": "kept", LABEL: "a"} | maker
    if kind == "SandboxSnapshot":
        assert stored["spec"] == written["spec"]
    else:
        assert stored["spec"]["template"]["metadata"]["labels"] == {LABEL: "a"}


@pytest.mark.parametrize("kind", PLURALS)
def test_wrong_label_is_denied_and_recorded(stack, cluster, kind):
    written = json.dumps(manifest("wrong", "b", kind=kind))
    refused = cluster.kubectl("create", "-n", "ns-a", "-f-", stdin=written)
    assert f'[tenant-label] metadata.labels[{LABEL}]: is "b"; set it to "a"' in refused.stderr
    record = stack.sandgate.record(name="wrong", kind=kind, stage="validate")
    expected = {"source": "webhook", "decision": "deny", "rules": ["tenant-label"], "tenant": "a"}
    expected |= {"subject": "admin", "operation": "CREATE", "namespace": "ns-a"}
    assert expected.items() <= record.items() and len(record["request_id"]) == 36
    assert cluster.kubectl("create", "-n", "ns-b", "-f-", stdin=written).returncode == 0


def test_denial_lists_every_violation(cluster):
    message = denial(cluster.http.post(collection("ns-a"), json=manifest("both", "b", "b")))
    assert "[tenant-label] metadata.labels" in message
    assert "[tenant-label] spec.template.metadata.labels" in message


def test_sandbox_from_a_pool_has_only_its_own_label_checked(cluster):
    spec = {"spec": {"poolRef": "warm", "template": None}}
    stored = cluster.create(collection("ns-a"), manifest("pooled") | spec)
    # The API server drops the null, and fills in its defaults.
    expected = {"poolRef": "warm", "replicas": 1, "taskResourcePolicyWhenCompleted": "Retain"}
    assert (stored["metadata"]["labels"], stored["spec"]) == ({LABEL: "a"} | MAKER, expected)
    wrong = cluster.http.post(collection("ns-a"), json=manifest("pooled-2", "b") | spec)
    assert "[tenant-label]" in denial(wrong)


def test_label_cannot_be_changed_or_removed(cluster):
    cluster.create(collection("ns-a"), manifest("fixed"))
    path = f"{collection('ns-a')}/fixed"
    for value in ("b", None):
        labels = {"metadata": {"labels": {LABEL: value}}}
        assert "[tenant-label] metadata" in denial(merge(cluster, path, labels))
        assert "[tenant-label] spec" in denial(merge(cluster, path, {"spec": {"template": labels}}))
        merge(cluster, f"{path}/status", labels | {"status": {}}).raise_for_status()
    assert cluster.kubectl("label", "-n", "ns-a", "batchsandbox/fixed", "x=y").returncode == 0
    assert cluster.http.get(path).json()["metadata"]["labels"] == {LABEL: "a", "x": "y"} | MAKER


@pytest.mark.parametrize(
    ("namespace", "label"),
    [("nobody", None), ("nobody", "a"), ("kube-system", None), ("legacy", "a")],
)
def test_unowned_namespace_is_denied(cluster, namespace, label):
    refused = cluster.http.post(collection(namespace), json=manifest("stray", label))
    assert "[unowned-namespace]" in denial(refused)


def test_unlabelled_sandbox_in_an_unmanaged_namespace_is_left_alone(cluster):
    assert "labels" not in cluster.create(collection("legacy"), manifest("old"))["metadata"]


def test_dry_run_gets_the_same_verdict_and_is_recorded_as_one(stack, cluster):
    for name, label, status in (("dry-good", None, 201), ("dry-bad", "b", 403)):
        answer = cluster.http.post(f"{collection('ns-a')}?dryRun=All", json=manifest(name, label))
        assert answer.status_code == status
        assert stack.sandgate.record(name=name, stage="validate")["dry_run"] is True
        assert cluster.http.get(f"{collection('ns-a')}/{name}").status_code == 404


def test_largest_update_fits(stack, cluster):
    """The API server escapes `<`, so a patch of 3 MiB reaches the webhook as 18."""
    big = manifest("big", annotations=UNDISTURBED | {"note": "x" * 250_000})
    # Unknown fields survive only where the CRD has no schema.
    big["spec"]["template"]["ballast"] = "x" * 1_200_000
    cluster.create(collection("ns-a"), big)
    more = {"template": {"more": "<" * ((3 << 20) - 200)}}
    patch = {"metadata": {"labels": {LABEL: "b"}}, "spec": more}
    assert "[tenant-label]" in denial(merge(cluster, f"{collection('ns-a')}/big", patch))
    cluster.http.delete(f"{collection('ns-a')}/big").raise_for_status()


def test_http2_is_refused_even_unasked(stack):
    url, trust = stack.sandgate.urls["webhook"], stack.pki.trust()
    with httpx.Client(http1=False, http2=True, verify=trust, trust_env=False) as http:
        assert "over HTTP/1.1" in http.post(f"{url}/validate").json()["message"]


def test_large_reviews_at_once_are_all_answered(cluster):
    large = manifest("large")
    large["spec"]["template"]["spec"]["containers"][0]["args"] = ["x" * 1_000_000]

    def create(_):
        return cluster.http.post(f"{collection('ns-a')}?dryRun=All", json=large, timeout=60)

    with ThreadPoolExecutor(12) as pool:
        assert {answer.status_code for answer in pool.map(create, range(12))} == {201}


@pytest.mark.parametrize("stage", ["/mutate", "/validate"])
def test_malformed_or_oversized_review_is_an_error(stack, hook, stage):
    for body, status, words in [
        (b"", 400, "not JSON"),
        (b"\xff{", 400, "not UTF-8"),
        (b'{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview"}', 400, "lacks a field"),
        (b" " * ((32 << 20) + 1), 413, "32 MiB"),
        ((b" " * (1 << 20) for _ in range(40)), 413, "32 MiB"),
    ]:
        answer = hook.post(stage, content=body)
        assert (answer.status_code, "allowed" in answer.text) == (status, False)
        assert words in answer.json()["message"]
    assert stack.sandgate.record(stage=stage[1:], status=413)["decision"] == "deny"
    assert hook.get(stage).status_code == 404


def test_older_objects_can_be_updated_and_cleaned_up(fresh_cluster, start):
    cluster, held = fresh_cluster, {"finalizers": ["example.com/hold", "example.com/other"]}
    objects = [("ns-a", "mislabelled", "b"), ("ns-a", "unlabelled", None), ("ns-b", "orphan", "b")]
    for namespace, name, label in objects:
        cluster.create(collection(namespace), manifest(name, label, label, **held))
    sandgate = start(webhook={"tls": cluster.pki.tls_table()})
    sandgate.register(cluster)
    write_tenants(sandgate.tenants_file, [tenant("a")])
    probe = f"{collection('ns-b')}?dryRun=All"
    eventually(lambda: cluster.http.post(probe, json=manifest("new")).status_code == 403, 2)

    for namespace, name, _ in objects:
        path = f"{collection(namespace)}/{name}"
        for allowed in (
            {"spec": {"expireTime": "2999-01-01T00:00:00Z"}},
            {"metadata": {"finalizers": ["example.com/hold"]}},
        ):
            merge(cluster, path, allowed).raise_for_status()
        cluster.http.delete(path).raise_for_status()
        relabel = {"metadata": {"labels": {LABEL: "other"}}}
        for patch in (relabel, {"spec": {"template": relabel}}):
            assert "[tenant-label]" in denial(merge(cluster, path, patch))
        merge(cluster, path, {"metadata": {"finalizers": None}}).raise_for_status()
        assert cluster.http.get(path).status_code == 404


def test_warn_mode_admits_and_a_dead_webhook_fails_closed(fresh_cluster, start):
    cluster = fresh_cluster
    sandgate = start(webhook={"tls": cluster.pki.tls_table(), "mode": "warn"})
    sandgate.register(cluster)
    wrong = json.dumps(manifest("warned", "b", finalizers=["example.com/hold"]))
    made = cluster.kubectl("create", "-n", "ns-a", "-f-", stdin=wrong)
    assert made.returncode == 0 and "Warning: [tenant-label]" in made.stderr
    assert sandgate.record(name="warned", stage="validate")["decision"] == "warn"

    sandgate.stop()
    refused = cluster.http.post(collection("ns-a"), json=manifest("while-down", "a", "a"))
    assert refused.status_code == 500 and "failed calling webhook" in refused.text
    for namespace in ("kube-system", "sandgate-system"):
        assert cluster.kubectl("run", "-n", namespace, "pod", "--image=any").returncode == 0
    path = f"{collection('ns-a')}/warned"
    cluster.http.delete(path).raise_for_status()
    merge(cluster, path, {"metadata": {"finalizers": None}}).raise_for_status()
    assert cluster.http.get(path).status_code == 404
