"""sandgate as the manifests install it, with stand-ins for the kubelet and kube-proxy.

Each replica is a process with the ConfigMap's configuration and the service account's token.
"""

import base64
import itertools
import ssl
import threading
import time
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import httpx

from .balancer import Balancer
from .cluster import API, GROUP, Cluster
from .opensandbox import MANIFESTS, Server, installed_template
from .pki import Pki
from .process import eventually, free_port
from .sandgate import Sandgate, write_tenants
from .workloads import Workloads

ROOT = Path(__file__).parents[2]
HOME = "/api/v1/namespaces/sandgate-system"
STATE = f"{HOME}/secrets/sandgate-state"
PUBLISHED = "/api/v1/namespaces/opensandbox-system/secrets/sandgate-server-tenants"


class Installed(ExitStack):
    def __init__(
        self,
        directory: Path,
        tenants: list[dict[str, Any]],
        managed: bool = False,
        manifests: Path = MANIFESTS,
        **changes: Any,
    ) -> None:
        """`changes` are merged into the configuration's tables."""
        super().__init__()
        self.directory, self.changes, self.numbers = directory, changes, itertools.count()
        self.cluster = cluster = self.enter_context(
            Cluster(directory, Pki(directory), managed, templates=True)
        )
        cluster.add_namespaces("opensandbox-system", *(tenant["namespace"] for tenant in tenants))
        cluster.kubectl("apply", "--kustomize", str(manifests)).check_returncode()
        if managed:
            cluster.start_controller_manager()
        token = cluster.kubectl("create", "token", "sandgate", "--namespace=sandgate-system").stdout
        self.kubeconfig = cluster.kubeconfig("sandgate", token.strip())
        self.tenants_file = directory / "tenants.toml"
        write_tenants(self.tenants_file, tenants)
        self.published, self.server_port = directory / "server-tenants.toml", free_port()

        self.replicas: list[Sandgate] = []
        self.ready: list[Sandgate] = []
        address = cluster.http.get(f"{HOME}/services/sandgate").json()["spec"]["clusterIP"]
        port = free_port()
        self.urls = {"gateway": f"https://127.0.0.1:{port}"}
        self.enter_context(Balancer(address, 9443, lambda: self._ready("webhook")))
        self.enter_context(Balancer("127.0.0.1", port, lambda: self._ready("gateway")))
        self._running = True
        self.callback(setattr, self, "_running", False)
        threading.Thread(target=self._kubelet, daemon=True).start()

    def add_replica(
        self, kubeconfig: Path | None = None, under: Sequence[str] = (), binary: Path | None = None
    ) -> Sandgate:
        text = self.cluster.http.get(f"{HOME}/configmaps/sandgate").json()["data"]["sandgate.toml"]
        config = tomllib.loads(text)
        for listener in ("gateway", "webhook", "admin"):
            del config[listener]["listen"]
        if "audit" in config:
            config["audit"] |= {"file": "audit.jsonl", "print": False}
        config["tenants"]["file"] = str(self.tenants_file)
        config["upstream"]["url"] = f"http://127.0.0.1:{self.server_port}"
        config["gateway"]["pod_cidrs"] = ["127.0.0.0/8"]
        config["kubernetes"]["kubeconfig"] = str(kubeconfig or self.kubeconfig)
        config["certificates"]["names"].append("127.0.0.1")
        for table, values in self.changes.items():
            config[table] = config.get(table, {}) | values
        home = self.directory / f"replica-{next(self.numbers)}"
        home.mkdir()
        replica = self.enter_context(Sandgate(home, binary, under, **config))
        self.replicas.append(replica)
        eventually(lambda: replica in self.ready)
        return replica

    def start_server(self) -> Server:
        eventually(lambda: self.published.exists() and self.published.read_text())
        settings: dict[str, Any] = {"port": self.server_port, "tenants_file": self.published}
        settings["template"] = installed_template(self.directory)
        return self.enter_context(Server(self.directory, self.cluster, **settings))

    def start_controller(self) -> Workloads:
        """With the stand-ins that run its pods."""
        return self.enter_context(Workloads(self.directory, self.cluster))

    def secret(self, path: str, key: str) -> str:
        return base64.b64decode(
            self.cluster.http.get(path).json().get("data", {}).get(key, "")
        ).decode()

    def trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.secret(STATE, "ca.crt"))

    def await_registration(self) -> None:
        """Until the leader has written the webhook's path and its CA."""
        path = f"{API}/namespaces/default/pools?dryRun=All"
        pool = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "Pool", "metadata": {"name": "probe"}}
        eventually(lambda: self.cluster.http.post(path, json=pool).status_code == 403)

    def leaders(self) -> list[Sandgate]:
        return [replica for replica in self.ready if replica.metrics()["sandgate_leader"]]

    def _ready(self, listener: str) -> list[str]:
        return [replica.urls[listener] for replica in self.ready if replica.child.poll() is None]

    def _kubelet(self) -> None:
        """Probes the replicas, and keeps the server's mounted Secret current."""
        probe = httpx.Client(trust_env=False, timeout=5)

        def is_ready(replica: Sandgate) -> bool:
            with suppress(httpx.TransportError):
                return probe.get(replica.urls["admin"] + "/readyz").is_success
            return False

        mounted = ""
        while self._running:
            self.ready = list(filter(is_ready, self.replicas))
            with suppress(httpx.TransportError, RuntimeError):
                if (text := self.secret(PUBLISHED, "tenants.toml")) not in ("", mounted):
                    self.published.with_suffix(".new").write_text(mounted := text)
                    self.published.with_suffix(".new").rename(self.published)
            time.sleep(0.2)
