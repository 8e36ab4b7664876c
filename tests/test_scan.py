"""`sandgate scan`, and the periodic scan of `serve`."""

import json

from lab.process import eventually
from lab.sandgate import run
from support import CAPACITY, LABEL, collection, create, manifest, with_pod

REPORTS = "/apis/wgpolicyk8s.io/v1alpha2/namespaces/{}/policyreports/sandgate"
QUIET = {"automountServiceAccountToken": False}


def scan(sandgate, *options):
    done = run("scan", "-ojson", "--config", sandgate.config_file, *options)
    report = json.loads(done.stdout)
    assert done.returncode == (1 if report["offenders"] else 0)
    found = {it["name"]: {f["rule"] for f in it["findings"]} for it in report["offenders"]}
    return found, report


def labelled(name, label, spec=QUIET):
    written = manifest(name, label, label)
    written["spec"]["template"]["spec"] |= spec
    return written


def test_what_server_and_controller_wrote_is_no_finding(stack, a):
    image = {"uri": "python:3.11", "auth": {"username": "u", "password": "p"}}
    made = create(a, image=image, networkPolicy={"defaultAction": "deny", "egress": []})
    found, report = scan(stack.sandgate)
    assert made not in found
    assert "opensandbox/egress:release-1.3.0" in report["excused_images"]


def test_findings_and_fix(fresh_cluster, start):
    cluster = fresh_cluster
    for number in range(230):
        cluster.create(collection("ns-a"), labelled(f"clean-{number}", "a"))
    kubernetes = {"kubeconfig": str(cluster.kubeconfig())}
    sandgate = start(webhook={"tls": cluster.pki.tls_table()}, kubernetes=kubernetes)
    assert scan(sandgate)[0] == {}

    installer = {"name": "execd-installer", "securityContext": {"privileged": True}}
    for namespace, written in [
        ("ns-a", labelled("wrong", "b")),
        ("ns-a", labelled("posing", "a", QUIET | {"initContainers": [installer]})),
        ("ns-b", with_pod(QUIET, "unlabelled", "Pool")),
        ("default", labelled("stray", None)),
    ]:
        cluster.create(collection(namespace, written["kind"]), written)
    sandgate.register(cluster)
    stays = {"wrong": {"tenant-label"}, "posing": {"pod-security"}, "stray": {"unowned-namespace"}}
    found, report = scan(sandgate)
    assert (found, report["objects"]) == (stays | {"unlabelled": {"tenant-label"}}, 234)
    assert (
        "BatchSandbox ns-a/wrong\n  [tenant-label] "
        in run("scan", "-c", sandgate.config_file).stdout
    )

    found, report = scan(sandgate, "--fix")
    assert (found, report["fixed"]) == (stays, 1)
    pool = cluster.http.get(f"{collection('ns-b', 'Pool')}/unlabelled").json()
    spec = labelled("", "b")["spec"] | {"capacitySpec": CAPACITY}
    assert (pool["metadata"]["labels"], pool["spec"]) == ({LABEL: "b"}, spec)


def test_scan_that_cannot_list_fails(stack, start):
    stranger = {"kubeconfig": str(stack.cluster.kubeconfig("stranger", token="not-a-token"))}
    done = run("scan", "--config", start(gateway={}, kubernetes=stranger).config_file)
    assert (done.returncode, done.stdout) == (1, "") and "cannot list" in done.stderr


def test_policy_reports(fresh_cluster, start):
    cluster = fresh_cluster
    cluster.create(collection("ns-a"), labelled("good", "a"))
    cluster.create(collection("ns-b"), labelled("bad", "a"))
    kubernetes = {"kubeconfig": str(cluster.kubeconfig())}
    sandgate = start(gateway={}, kubernetes=kubernetes, scan={"interval_seconds": 1})
    eventually(lambda: "no PolicyReport kind" in sandgate.log.read_text())

    cluster.define("wgpolicyk8s.io", "v1alpha2", "PolicyReport", "policyreports")
    eventually(lambda: cluster.http.get(REPORTS.format("ns-b")).is_success)
    good, bad = (cluster.http.get(REPORTS.format(name)).json() for name in ("ns-a", "ns-b"))
    assert (good["summary"]["pass"], good["summary"]["fail"], bad["summary"]["fail"]) == (1, 0, 2)
    result = bad["results"][0]
    assert (result["policy"], result["resources"][0]["name"]) == ("tenant-label", "bad")

    cluster.http.delete(f"{collection('ns-b')}/bad").raise_for_status()
    eventually(lambda: cluster.http.get(REPORTS.format("ns-b")).status_code == 404)
