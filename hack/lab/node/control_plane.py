"""etcd, the API server, the controller manager and the scheduler, with kubeadm's certificates."""

import functools
import json
import ssl
from pathlib import Path

import httpx
import yaml  # type: ignore[import-untyped]

from ..process import Process
from . import layout
from .commands import kubectl, run
from .layout import PKI, STATE

URL = f"https://{layout.ADDRESS}:6443"


def daemon(program: str, *arguments: str) -> Process:
    """Starts a program that runs until the node ends."""
    return Process([program, *arguments], layout.LOGS / f"{program}.log")


@functools.cache
def api() -> httpx.Client:
    """A client of the API server, with every right."""
    trust = ssl.create_default_context(cafile=PKI / "ca.crt")
    trust.load_cert_chain(
        PKI / "apiserver-kubelet-client.crt", PKI / "apiserver-kubelet-client.key"
    )
    return httpx.Client(base_url=URL, verify=trust, timeout=30, trust_env=False)


def kubeconfig_for(namespace: str, account: str) -> Path:
    """Writes a kubeconfig with a token of this service account."""
    token = kubectl("create", "token", account, f"--namespace={namespace}", "--duration=168h")
    cluster = {"server": URL, "certificate-authority": str(PKI / "ca.crt")}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": account, "user": {"token": token.strip()}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": account}}],
        "current-context": "node",
    }
    path = STATE / f"{account}.conf"
    path.write_text(json.dumps(config))
    return path


def start() -> None:
    _make_credentials()
    daemon("etcd", f"--data-dir={STATE / 'etcd'}")
    server = daemon(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={layout.ADDRESS}",
        f"--service-cluster-ip-range={layout.SERVICES}",
        f"--tls-cert-file={PKI}/apiserver.crt",
        f"--tls-private-key-file={PKI}/apiserver.key",
        f"--client-ca-file={PKI}/ca.crt",
        f"--kubelet-client-certificate={PKI}/apiserver-kubelet-client.crt",
        f"--kubelet-client-key={PKI}/apiserver-kubelet-client.key",
        "--kubelet-preferred-address-types=InternalIP",
        f"--service-account-key-file={PKI}/sa.pub",
        f"--service-account-signing-key-file={PKI}/sa.key",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction",
        "--allow-privileged=true",
    )
    server.wait_until(lambda: api().get("/readyz").is_success)
    # As kubeadm does. This is the group of the certificate that `api` and the API server use.
    binding = ("clusterrolebinding", "kubeadm:cluster-admins", "--clusterrole=cluster-admin")
    kubectl("create", *binding, "--group=kubeadm:cluster-admins")


def start_controllers() -> None:
    """The controller manager is slow to find new kinds, so define them first."""
    alone = ("--leader-elect=false", "--secure-port=0")
    daemon("kube-scheduler", f"--kubeconfig={STATE}/scheduler.conf", *alone)
    daemon(
        "kube-controller-manager",
        f"--kubeconfig={STATE}/controller-manager.conf",
        "--use-service-account-credentials",
        f"--root-ca-file={PKI}/ca.crt",
        f"--flex-volume-plugin-dir={STATE}/volume-plugins",
        "--kube-api-qps=200",
        "--kube-api-burst=200",
        *alone,
    )


def _make_credentials() -> None:
    version = "kubeadm.k8s.io/v1beta4"
    node = {
        "apiVersion": version,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": layout.ADDRESS},
        "nodeRegistration": {"name": layout.NAME, "criSocket": f"unix://{layout.CONTAINERD}"},
    }
    cluster = {
        "apiVersion": version,
        "kind": "ClusterConfiguration",
        "kubernetesVersion": run("kubeadm", "version", "--output=short").strip(),
        "certificatesDir": str(PKI),
        "encryptionAlgorithm": "ECDSA-P256",
        "networking": {"serviceSubnet": layout.SERVICES},
    }
    config = STATE / "kubeadm.yaml"
    config.write_text(yaml.safe_dump_all([node, cluster]))
    phase = ("kubeadm", "init", "phase")
    run(*phase, "certs", "all", f"--config={config}")
    run(*phase, "kubeconfig", "all", f"--config={config}", f"--kubeconfig-dir={STATE}")
