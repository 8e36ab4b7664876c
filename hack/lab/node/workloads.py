"""What runs on the node: CoreDNS, sandgate's chart, and OpenSandbox."""

import re
import time
from collections.abc import Callable
from pathlib import Path
from string import Template
from typing import Any

import tomli_w
import yaml  # type: ignore[import-untyped]

from .. import crds, rights
from ..controller import Controller
from ..process import eventually
from ..released import Release
from . import images, layout
from .commands import apply, kubectl, run
from .control_plane import kubeconfig_for

SANDGATE = "sandgate-system"
OPENSANDBOX = rights.NAMESPACE
GATEWAY = f"https://sandgate.{SANDGATE}.svc:8443"
# The server's key while it is not connected to sandgate.
BARE_KEY = "the-key-of-the-server"


def wait_for(namespace: str, deployment: str) -> None:
    status = ("rollout", "status", f"deployment/{deployment}")
    kubectl(*status, f"--namespace={namespace}", "--timeout=120s")


def define_opensandbox() -> None:
    kubectl("create", "namespace", OPENSANDBOX)
    for account in (rights.SERVER, rights.CONTROLLER):
        kubectl("create", "serviceaccount", account, f"--namespace={OPENSANDBOX}")
    apply(*crds.definitions(), *rights.objects())
    kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")


def start_dns() -> None:
    template = Template(Path(__file__).with_name("coredns.yaml").read_text())
    apply(*yaml.safe_load_all(template.substitute(image=images.COREDNS, address=layout.DNS)))


def start_controller() -> None:
    """The stand-in, as a process on the node with the rights of the real one's service account."""
    Controller(layout.LOGS, kubeconfig_for(OPENSANDBOX, rights.CONTROLLER))


def install_sandgate(release: Release | None) -> None:
    """Installs the chart of `release`, or else the checkout's, as docs/install.md says."""
    options = [f"--namespace={SANDGATE}", "--create-namespace"]
    options.append(f"--set=image.repository={images.SANDGATE_REPOSITORY}")
    if release:
        options.append(f"--set=image.tag={images.RELEASED_TAG}")
    run("helm", "install", "sandgate", release.chart if release else layout.CHART, *options)
    wait_for(SANDGATE, "sandgate")


def start_server(connected: bool) -> None:
    """If `connected`, with the settings of step 4 of docs/install.md. Otherwise with one key."""
    stock = "/opt/server/opensandbox_server/examples/example.batchsandbox-template.yaml"
    config: dict[str, dict[str, Any]] = {
        "server": {"host": "0.0.0.0", "port": 80, "api_key": BARE_KEY},
        "runtime": {"type": "kubernetes", "execd_image": images.EXECD},
        "kubernetes": {
            "namespace": "opensandbox",
            "workload_provider": "batchsandbox",
            "batchsandbox_template_file": stock,
        },
    }
    container: dict[str, Any] = {
        "name": "main",
        "image": images.SERVER,
        "args": ["--config", "/etc/opensandbox/config.toml"],
        "ports": [{"name": "http", "containerPort": 80}],
        "readinessProbe": {
            "httpGet": {"path": "/health", "port": "http"},
            "periodSeconds": 1,
            "timeoutSeconds": 5,
        },
        "volumeMounts": [{"name": "config", "mountPath": "/etc/opensandbox"}],
    }
    name = rights.SERVER
    volumes: list[dict[str, Any]] = [{"name": "config", "configMap": {"name": name}}]
    if connected:
        del config["server"]["api_key"]
        config["kubernetes"]["batchsandbox_template_file"] = "/etc/sandgate/template.yaml"
        config["tenants"] = {}
        documented = _documented_values()
        container["env"] = documented["env"]
        container["volumeMounts"] += documented["volumeMounts"]
        volumes += documented["volumes"]

    labels, metadata = {"app.kubernetes.io/name": name}, {"name": name, "namespace": OPENSANDBOX}
    pod = {"serviceAccountName": name, "containers": [container], "volumes": volumes}
    template = {"metadata": {"labels": labels}, "spec": pod}
    deployment = {"selector": {"matchLabels": labels}, "template": template}
    service = {"selector": labels, "ports": [{"port": 80}]}
    files = {"config.toml": tomli_w.dumps(config)}
    apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "opensandbox"}},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": files},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
    )
    wait_for(OPENSANDBOX, name)


def _documented_values() -> Any:
    """The values for the server's chart, read from docs/install.md so that the page is tested."""
    page = (layout.CHECKOUT / "docs/install.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    [values] = (block for block in blocks if "SANDBOX_TENANTS_CONFIG_PATH" in block)
    return yaml.safe_load(values)["server"]


def refresh_mounts_until(check: Callable[[], object], seconds: float = 45) -> None:
    """Waits for the effect of a changed Secret.

    The kubelet takes a minute or so to pass one on, but does it at once when a pod changes.
    """
    deadline = time.monotonic() + seconds
    while True:
        stamp = f"lab.test/refreshed={time.time_ns()}"
        for namespace in (SANDGATE, OPENSANDBOX):
            kubectl("annotate", "pods", "--all", "--overwrite", f"--namespace={namespace}", stamp)
        try:
            eventually(check, 0)
            return
        except TimeoutError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"still false after {seconds} s: {check.__qualname__}") from None
        time.sleep(1)
