"""`sandgate review`."""

import json

import pytest

from lab.cluster import USERS
from lab.sandgate import run
from support import collection, create, with_pod, within
from test_rules import POD_CASES, attempt, main

YAML = """\
# A comment, and an empty document.
---
---
apiVersion: v1
kind: ConfigMap
---
apiVersion: sandbox.opensandbox.io/v1alpha1
kind: Pool
metadata: {name: warm, namespace: ns-a}
spec:
  template:
    spec:
      hostPID: %s
      containers: [{name: main, image: python}]
      volumes: [{name: v, configMap: {name: c, defaultMode: 0400}}]
"""


@pytest.fixture
def review(stack):
    def review(text, *options):
        return run("review", "--config", stack.sandgate.config_file, *options, "-", stdin=text)

    return review


def test_verdicts_are_the_webhooks(cluster, review):
    specs = [spec for _, *twins in POD_CASES for spec in twins]
    items = [with_pod(main() | spec, expireTime=within(5)) for spec in specs]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    done = review(listed, "-ojson", "--namespace=ns-tight")
    assert done.returncode == 1
    for written, result in zip(items, json.loads(done.stdout)["results"], strict=True):
        live = attempt(cluster, "tight", written)
        assert (result["decision"] == "allow") == live.is_success
        assert all(
            "[{rule}] {field}: {message}".format(**it) in live.json()["message"]
            for it in result["denials"]
        )


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_yaml_is_read_as_kubectl_reads_it(review, saved):
    allowed, denied = review(saved(YAML % "off")), review(saved(YAML % "yes"))
    assert (allowed.returncode, denied.returncode) == (0, 1), allowed
    assert "1 allowed, 0 warned, 0 denied, 1 of other kinds" in allowed.stdout
    assert "Pool ns-a/warm: deny\n  [pod-security] spec.template.spec.hostPID" in denied.stdout


def test_writer_comes_from_the_flag_or_the_review(cluster, a, review):
    made = create(a, networkPolicy={"defaultAction": "deny", "egress": []})
    stored = cluster.http.get(f"{collection('ns-a')}/{made}").json()
    del stored["metadata"]["annotations"]
    assert review(json.dumps(stored)).returncode == 1
    assert review(json.dumps(stored), "--as", USERS["server"]).returncode == 0

    kind = {"group": "sandbox.opensandbox.io", "version": "v1alpha1", "kind": "BatchSandbox"}
    request = {
        "uid": "1",
        "kind": kind,
        "operation": "CREATE",
        "namespace": "ns-a",
        "object": stored,
    }
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    reviews = (
        envelope | {"request": request | {"userInfo": {"username": USERS[role]}}}
        for role in ("server", "admin")
    )
    results = json.loads(review("\n".join(map(json.dumps, reviews)), "-ojson").stdout)["results"]
    assert [result["decision"] for result in results] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no object"),
        ("a: [", "line 1"),
        ("just text", "document 1: is no Kubernetes object"),
        (json.dumps(with_pod({})), "pass `--namespace`"),
        ("kind: Pool\nkind: Pool", "duplicate"),
    ],
)
def test_bad_input_fails_with_its_cause(review, text, words):
    done = review(text)
    assert done.returncode == 1 and words in done.stderr


def test_needs_none_of_the_certificates(tmp_path):
    (tmp_path / "tenants.toml").write_text("")
    (tmp_path / "sandgate.toml").write_text(
        """tenants.file = "tenants.toml"
        [webhook]
        listen = "127.0.0.1:1"
        tls = { cert_file = "absent", key_file = "absent" }
        mode = "warn"
        """
    )
    done = run("review", "--config", tmp_path / "sandgate.toml", "-", stdin=YAML % "no")
    assert done.returncode == 0 and "warning: [unowned-namespace]" in done.stdout
