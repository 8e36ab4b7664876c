"""The manifests and the chart."""

import filecmp
import functools
import json
import re
import shutil
import subprocess
import tomllib

import httpx
import pytest
import tomli_w
import yaml

from lab.installed import ROOT
from lab.opensandbox import Server, installed_template
from lab.process import Process, eventually, free_port
from lab.sandgate import run
from support import NODE_LABEL, client, collection, create

CHART = ROOT / "charts/sandgate"
OPTIONS = [
    "certManager=true",
    "monitoring=true",
    "gateway.tlsSecret=public",
    "gateway.previewDomain=previews.example",
    "gateway.previewTlsSecret=previews",
    "webhook.clientCaConfigMap=api-server-ca",
    "webhook.clientNames={kube-apiserver}",
    "nodeSelector.pool=system",
    "scan.enabled=false",
    "config.upstream.proxy_capacity=300",
    "config.audit.file=/etc/sandgate/log/audit.jsonl",
    "volumes.log.emptyDir.sizeLimit=1Gi",
    "config.authentication.issuers[0].name=corp",
    "config.authentication.issuers[0].url=https://id.example",
    "config.authentication.issuers[0].audience=sandgate",
]


def helm(*args):
    return subprocess.run(["helm", *args], capture_output=True, text=True, check=True).stdout


def test_generated_files_are_current(tmp_path):
    for folder in ("charts", "manifests", "certs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    subprocess.run([ROOT / "hack/manifests", tmp_path], check=True)
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    assert filecmp.cmpfiles(ROOT, tmp_path, files, shallow=False)[0] == files, "run hack/manifests"


@pytest.mark.parametrize("resources", ["true", "false"])
def test_chart_has_both_webhooks_for_creates_and_updates(resources):
    printed = helm("template", CHART, "--set", f"tenantResources.enabled={resources}")
    for stage in ("Mutating", "Validating"):
        kind = f"{stage}WebhookConfiguration"
        [found] = (it for it in yaml.safe_load_all(printed) if it and it["kind"] == kind)
        rules = [rule for webhook in found["webhooks"] for rule in webhook["rules"]]
        ours = [rule["operations"] for rule in rules if "batchsandboxes" in rule["resources"]]
        assert ours == [["CREATE"], ["UPDATE"]]
        assert any("pods" in rule["resources"] for rule in rules) == (resources == "true")
    assert any("sandboxsnapshots/status" in rule["resources"] for rule in rules)


def required(*terms):
    nodes = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": nodes}}


@pytest.mark.parametrize(
    "pod",
    [
        # Values that YAML easily changes, in fields where the API server accepts them in a Pod.
        {
            "affinity": None,
            "nodeSelector": {"on": "no"},
            "dnsConfig": {"options": [{"name": "=", "value": "no"}]},
            "terminationGracePeriodSeconds": 10**7,
        },
        required(
            {"matchExpressions": [{"key": "zone", "operator": "Exists"}]},
            {"matchExpressions": [{"key": NODE_LABEL, "operator": "DoesNotExist"}]},
            {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]},
            {},
        ),
    ],
)
def test_own_template_gives_the_same_pod(stack, in_front, cleanup, tmp_path, pod):
    own = {"metadata": None, "spec": {"template": {"spec": pod}}}
    (tmp_path / "own.yaml").write_text(json.dumps(own))
    (tmp_path / "values.yaml").write_text(json.dumps({"server": {"template": own}}))
    rendered = helm("template", CHART, "--values", tmp_path / "values.yaml")

    def made(template):
        server = Server(tmp_path, stack.cluster, tenants_file=stack.published, template=template)
        with server, in_front(upstream={"url": server.url}) as gateway:
            sandbox = create(cleanup(client(gateway, "a")))
        spec = stack.cluster.http.get(f"{collection('ns-a')}/{sandbox}").json()["spec"]
        return json.dumps(spec["template"]).replace(sandbox, "")

    assert made(installed_template(tmp_path, rendered)) == made(tmp_path / "own.yaml")


def test_chart_lets_its_own_controllers_clean_up(tmp_path):
    values = {"config": {"webhook": {"controllers": ["system:serviceaccount:x:ours"]}}}
    (tmp_path / "values.yaml").write_text(json.dumps(values))
    only = ["--show-only", "templates/webhooks.yaml"]
    stock = helm("template", CHART, *only)
    ours = helm("template", CHART, *only, "--values", tmp_path / "values.yaml")
    assert ours.count("serviceaccount:x:ours") == stock.count("opensandbox-controller-manager") > 0
    assert "opensandbox-controller-manager" not in ours


def test_helm_installs_and_an_upgrade_keeps_what_sandgate_wrote(fresh_cluster):
    cluster = fresh_cluster
    cluster.add_namespaces("opensandbox-system")
    where = ["--kubeconfig", cluster.kubeconfig(), "--namespace", "elsewhere"]
    helm("install", "sandgate", CHART, "--create-namespace", *where)
    written = ["patch", "secret/sandgate-state", "-n", "elsewhere", "-p", '{"data":{"k":"dg=="}}']
    cluster.kubectl(*written).check_returncode()
    helm("upgrade", "sandgate", CHART, "--set", "replicas=3", *where)
    assert (
        "dg=="
        in cluster.kubectl("get", "secret/sandgate-state", "-n", "elsewhere", "-oyaml").stdout
    )

    webhook = cluster.kubectl("get", "validatingwebhookconfiguration/sandgate", "-ojson").stdout
    assert json.loads(webhook)["webhooks"][0]["clientConfig"]["service"]["namespace"] == "elsewhere"
    deployment = cluster.kubectl("get", "deployment/sandgate", "-n", "elsewhere", "-ojson").stdout
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.create("/api/v1/namespaces", {"metadata": {"name": "strict", "labels": restricted}})
    pod = json.loads(deployment)["spec"]["template"] | {"metadata": {"name": "sandgate"}}
    cluster.create("/api/v1/namespaces/strict/pods", pod)


@pytest.mark.parametrize(
    "options", [[], OPTIONS, ["certManager=true"], ["gateway.behindTlsProxy=true"]]
)
def test_each_rendering_has_a_configuration_that_loads_from_its_volumes(tmp_path, options):
    sets = [f"--set={option}" for option in options]
    rendered = helm("template", CHART, "--kube-version=1.34.0", *sets)
    objects = {
        (it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(rendered) if it
    }
    for mount in objects["Deployment", "sandgate"]["spec"]["template"]["spec"]["containers"][0][
        "volumeMounts"
    ]:
        subprocess.run(
            [ROOT / "certs/dev.sh", f"{tmp_path}{mount['mountPath']}"],
            check=True,
            capture_output=True,
        )
    text = objects["ConfigMap", "sandgate"]["data"]["sandgate.toml"]
    config = tomllib.loads(text.replace('"/', f'"{tmp_path}/'))
    (tmp_path / "sandgate.toml").write_text(tomli_w.dumps(config))
    checked = run("check", "--config", tmp_path / "sandgate.toml")
    assert checked.stdout == "ok: 0 tenants\n", checked.stderr


def test_chart_adds_the_previews_name_to_its_own_certificate_unless_they_have_one():
    domain, wildcard = "--set=gateway.previewDomain=previews.example:443", '"*.previews.example"'
    assert wildcard in helm("template", CHART, domain)
    assert wildcard not in helm("template", CHART, domain, "--set=gateway.previewTlsSecret=own")


def test_cert_manager_alternative_builds():
    built = subprocess.run(
        ["kubectl", "kustomize", ROOT / "certs"], capture_output=True, check=True
    )
    right = "mutatingwebhookconfigurations"
    assert b"inject-ca-from" in built.stdout and right.encode() in built.stdout
    # With the API server's certificate too, sandgate has nothing to write there.
    both = "certManager=true,webhook.clientCaConfigMap=ca"
    assert right not in helm("template", CHART, "--set", both)


def test_prometheus_takes_the_metrics_the_alerts_and_the_dashboards_queries(
    stack, a, tmp_path, cleanup
):
    a.get("/v1/pools")
    targets = [{"targets": [stack.sandgate.urls["admin"].removeprefix("http://")]}]
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(CHART / "files/alerts.yaml")],
        "scrape_configs": [{"job_name": "sandgate", "static_configs": targets}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"127.0.0.1:{free_port()}"
    cleanup(Process(["prometheus", f"--web.listen-address={address}"], tmp_path / "prometheus.log"))
    api = cleanup(httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False))

    def finds(query):
        answer = api.get("/query", params={"query": re.sub(r"\$__\w+", "5m", query)})
        return answer.is_success and answer.json()["data"]["result"]

    for panel in json.loads((CHART / "files/dashboard.json").read_text())["panels"]:
        eventually(functools.partial(finds, panel["targets"][0]["expr"]))
    alerts = api.get("/rules").json()["data"]["groups"][0]["rules"]
    assert {alert["health"] for alert in alerts} == {"ok"}
    assert all(finds(name) for it in alerts for name in re.findall(r"sandgate_\w+", it["query"]))
