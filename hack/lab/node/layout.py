"""Addresses and paths. They are fixed, because each run has a network and mounts of its own."""

from pathlib import Path

NAME = "node"
ADDRESS = "10.200.0.1"
NODES = "10.200.0.0/24"
PODS = "10.244.0.0/24"
SERVICES = "10.96.0.0/24"
DNS = "10.96.0.10"

CHECKOUT = Path(__file__).parents[3]
CHART = CHECKOUT / "charts/sandgate"
STATE = Path("/var/lib/lab")
LOGS = Path("/var/log/lab")
PKI = STATE / "pki"
KUBECONFIG = STATE / "super-admin.conf"
CONTAINERD = "/run/containerd/containerd.sock"
# host-local's state: a file for each address in use, and the last one that it gave out.
LEASES = Path("/var/lib/cni/networks/pods")
