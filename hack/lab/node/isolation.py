"""Prepares the new namespaces, so that nothing that the node does reaches the machine."""

import os
import socket
import sys
from pathlib import Path

from . import cgroups, layout
from .commands import run

PRIVATE = ("/run", "/var/lib", "/var/log")
# The kubelet writes these, and they belong to no namespace.
KUBELET_SYSCTLS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)


def isolate() -> None:
    if os.getpid() != 1:
        sys.exit("error: this would change the machine; run hack/node")
    _mount_private_directories()
    _protect_sysctls()
    cgroups.mount_sys()
    _make_network()
    _set_environment()
    # The kubelet needs this. `unshare` has already cut these mounts off from the machine's.
    run("mount", "--make-rshared", "/")


def _mount_private_directories() -> None:
    """All of the node's files are in memory, and so go with the mount namespace."""
    programs = os.environ["PATH"].split(":")
    needed: list[str | Path] = [layout.CHECKOUT, sys.prefix, sys.base_prefix, *programs]
    needed += [os.environ["NODE_PACKAGES"], Path(os.environ["SANDGATE_BIN"]).parent]
    needed += filter(None, [os.environ.get("OPENSANDBOX_CRDS")])
    # Some CI systems keep their checkouts and caches in /var/lib.
    hidden = {
        path: os.open(path, os.O_PATH)
        for path in sorted(map(Path, needed))
        if path.is_dir() and any(map(path.is_relative_to, PRIVATE))
    }
    for directory in PRIVATE:
        run("mount", "--no-mtab", "--types=tmpfs", "--options=mode=755", "tmpfs", directory)
    for path, descriptor in hidden.items():
        path.mkdir(parents=True, exist_ok=True)
        run("mount", "--no-canonicalize", "--bind", f"/proc/1/fd/{descriptor}", path)
    for path in (layout.STATE, layout.LOGS, layout.STATE / "tmp", layout.STATE / "bin"):
        path.mkdir()


def _protect_sysctls() -> None:
    for name in ("vm", "kernel", "fs"):
        run("mount", "--bind", "--read-only", f"/proc/sys/{name}", f"/proc/sys/{name}")
    for name in KUBELET_SYSCTLS:
        sysctl = Path("/proc/sys", name)
        _cover(sysctl, sysctl.read_text())


def _cover(file: Path, text: str) -> None:
    copy = layout.STATE / file.name
    copy.write_text(text)
    run("mount", "--bind", copy, file)


def _make_network() -> None:
    """A bridge with no ports, and no default route: nothing can leave."""
    socket.sethostname(layout.NAME)
    commands = f"""
        link set lo up
        link add node type bridge
        address add {layout.ADDRESS}/24 dev node
        link set node up
        route add {layout.SERVICES} dev node src {layout.ADDRESS}
    """
    run("ip", "-batch", "-", stdin=commands)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")

    # Programs on the node can then call Services by name.
    resolver = f"nameserver {layout.DNS}\nsearch cluster.local\noptions ndots:3\n"
    file = Path("/etc/resolv.conf").resolve()
    if any(map(file.is_relative_to, PRIVATE)):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    _cover(file, resolver)
    _cover(Path("/etc/hosts"), f"127.0.0.1 localhost\n{layout.ADDRESS} {layout.NAME}\n")


def _set_environment() -> None:
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("KUBERNETES_", "HELM_")):
            del os.environ[name]
    (layout.STATE / "bin/sandgate").symlink_to(os.environ["SANDGATE_BIN"])
    os.environ.update(
        PATH=f"{layout.STATE / 'bin'}:{os.environ['PATH']}",
        TMPDIR=str(layout.STATE / "tmp"),
        HISTFILE=str(layout.STATE / "history"),
        KUBECONFIG=str(layout.KUBECONFIG),
        KUBECACHEDIR=str(layout.STATE / "kubectl"),
        HELM_CACHE_HOME=str(layout.STATE / "helm"),
        HELM_CONFIG_HOME=str(layout.STATE / "helm"),
        HELM_DATA_HOME=str(layout.STATE / "helm"),
        SANDGATE_NODE="1",
    )
