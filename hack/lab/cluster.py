"""etcd and kube-apiserver, with OpenSandbox's kinds. No pod runs without `Workloads`."""

import json
import random
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx

from . import crds, rights
from .crds import GROUP as GROUP
from .crds import PLURALS as PLURALS
from .pki import Pki
from .process import Process, eventually, free_port

API = f"/apis/{GROUP}/v1alpha1"
USERS = {
    "admin": "admin",
    "server": f"system:serviceaccount:{rights.NAMESPACE}:{rights.SERVER}",
    "controller": f"system:serviceaccount:{rights.NAMESPACE}:{rights.CONTROLLER}",
    "kubelet": f"system:node:{rights.NODE}",
    "collector": "system:serviceaccount:kube-system:generic-garbage-collector",
}


def _groups(user: str) -> str:
    if user.startswith("system:serviceaccount:"):
        return f"system:serviceaccounts,system:serviceaccounts:{user.split(':')[2]}"
    return "system:nodes" if user.startswith("system:node:") else "system:masters"


class Cluster(ExitStack):
    def __init__(
        self, directory: Path, pki: Pki, managed: bool = False, templates: bool = False
    ) -> None:
        """`managed` is for kube-controller-manager. `templates` defines SandboxTemplate."""
        super().__init__()
        self.managed = managed
        self.directory, self.pki = directory, pki
        self.services = f"127.64.{random.randrange(256)}.0/24"
        self.audit_log = directory / "kube-audit.jsonl"
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.tokens = {role: secrets.token_hex(16) for role in USERS}
        (directory / "tokens.csv").write_text(
            "".join(f'{self.tokens[r]},{user},{r},"{_groups(user)}"\n' for r, user in USERS.items())
        )
        headers = {"Authorization": f"Bearer {self.tokens['admin']}"}
        self.http = self.enter_context(
            httpx.Client(
                base_url=self.url, verify=pki.trust(), headers=headers, timeout=60, trust_env=False
            )
        )
        self.etcd, self._etcd_peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._start_etcd()
        self.start_api_server()
        for grant in (*rights.objects(), *rights.node_objects()):
            self.create(f"/apis/{grant['apiVersion']}/{grant['kind'].lower()}s", grant)
        self._install(*crds.definitions(), *([crds.sandbox_template()] if templates else []))

    def start_controller_manager(self) -> None:
        """It finds new kinds only every few minutes, so define them first."""
        controllers = "namespace,resourcequota,garbagecollector,serviceaccount,job,replicaset"
        command = [
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig()}",
            f"--controllers={controllers}",
            "--use-service-account-credentials",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]
        self.enter_context(Process(command, self.directory / "kube-controller-manager.log"))
        eventually(
            lambda: self.http.get("/api/v1/namespaces/default/serviceaccounts/default").is_success
        )

    def back_up(self) -> Path:
        """Of etcd's files, while nothing writes."""
        return Path(shutil.copytree(self.directory / "etcd", self.directory / "etcd-backup"))

    def restore(self, backup: Path) -> None:
        self.api_server.stop()
        self._etcd.stop()
        shutil.rmtree(self.directory / "etcd")
        backup.rename(self.directory / "etcd")
        self._start_etcd()
        self.start_api_server()

    def _start_etcd(self) -> None:
        client, peer = self.etcd, self._etcd_peer
        command = [
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        self._etcd = self.enter_context(Process(command, self.directory / "etcd.log"))

    def start_api_server(self) -> None:
        command = [
            "kube-apiserver",
            f"--etcd-servers={self.etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--tls-cert-file={self.pki.cert}",
            f"--tls-private-key-file={self.pki.key}",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={self.pki.key}",
            f"--service-account-signing-key-file={self.pki.key}",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-cluster-ip-range={self.services}",
            f"--disable-admission-plugins={'' if self.managed else 'ServiceAccount'}",
            "--allow-privileged=true",
            "--audit-policy-file=audit-policy.json",
            f"--audit-log-path={self.audit_log}",
        ]
        writes = {"level": "Metadata", "verbs": ["create"], "resources": [{"group": GROUP}]}
        ours = {
            "level": "Metadata",
            "verbs": ["create", "update", "patch", "delete"],
            "userGroups": ["system:serviceaccounts:sandgate-system"],
        }
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [writes, ours]}
        (self.directory / "audit-policy.json").write_text(json.dumps(policy))
        self.api_server = self.enter_context(
            Process(command, self.directory / "kube-apiserver.log")
        )
        self.api_server.wait_until(lambda: self.http.get("/readyz").is_success)

    def define(self, group: str, version_name: str, kind: str, plural: str) -> None:
        """Adds a kind that takes any fields."""
        self._install(crds.definition(group, version_name, kind, plural))

    def _install(self, *definitions: dict[str, Any]) -> None:
        for definition in definitions:
            self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        paths = [
            f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            for spec in (definition["spec"] for definition in definitions)
        ]
        eventually(lambda: all(self.http.get(path).is_success for path in paths))

    def create(self, collection: str, body: dict[str, Any]) -> Any:
        response = self.http.post(collection, json=body)
        if not response.is_success:
            raise RuntimeError(f"POST {collection}: {response.text}")
        return response.json()

    def add_namespaces(self, *names: str) -> None:
        for name in names:
            self.create("/api/v1/namespaces", {"metadata": {"name": name}})

    def kubeconfig(self, role: str = "admin", token: str | None = None) -> Path:
        path = self.directory / f"{role}.kubeconfig"
        cluster = {"server": self.url, "certificate-authority": str(self.pki.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": role, "user": {"token": token or self.tokens[role]}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": role}}],
            "current-context": "lab",
        }
        if not path.exists():
            path.write_text(json.dumps(config))
        return path

    def kubectl(self, *args: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        cache = self.directory / "kubectl-cache"
        command = ["kubectl", f"--kubeconfig={self.kubeconfig()}", f"--cache-dir={cache}", *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)
