"""The recommended set-up, whole: sandgate in front of a shared server, and behind an API server."""

import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .cluster import Cluster
from .opensandbox import Server
from .pki import Pki
from .process import eventually, free_port
from .sandgate import Sandgate, write_tenants
from .workloads import Workloads


class Stack(ExitStack):
    def __init__(self, directory: Path, tenants: list[dict[str, Any]], **webhook: Any) -> None:
        super().__init__()
        self.pki = Pki(directory)
        self.cluster = self.enter_context(Cluster(directory, self.pki, templates=True))
        self.cluster.add_namespaces("opensandbox", *(tenant["namespace"] for tenant in tenants))
        # Far more than the manifests grant, so that only the gateway confines a tenant on /k8s.
        everything = ["--clusterrole=cluster-admin", "--user=sandgate:tenant"]
        self.cluster.kubectl(
            "create", "clusterrolebinding", "too-much", *everything
        ).check_returncode()
        workloads = self.enter_context(Workloads(directory, self.cluster))
        self.kubelet, self.committer = workloads.kubelet, workloads.committer

        write_tenants(directory / "tenants.toml", tenants)
        (directory / "upstream.secret").write_text(secrets.token_hex(32))
        self.published = directory / "server-tenants.toml"
        port = free_port()
        self.sandgate = self.enter_context(
            Sandgate(
                directory,
                gateway={},
                upstream={
                    "url": f"http://127.0.0.1:{port}",
                    "secret_file": "upstream.secret",
                    "publish_file": self.published.name,
                },
                webhook={"tls": self.pki.tls_table(), **webhook},
                kubernetes={"kubeconfig": str(self.cluster.kubeconfig())},
            )
        )
        eventually(lambda: self.sandgate.probe("/readyz") == 200)
        self.sandgate.register(self.cluster)
        eventually(self.published.exists)
        self.server = self.enter_context(
            Server(directory, self.cluster, port=port, tenants_file=self.published)
        )
