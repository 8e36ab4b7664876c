"""What makes the machine a node: containerd, the pod network, the kubelet and kube-proxy."""

import json
import os
from pathlib import Path

import tomli_w

from . import images, layout
from .commands import kubectl
from .control_plane import api, daemon, kubeconfig_for
from .layout import STATE


def start_containerd() -> None:
    network = {
        "type": "ptp",
        "ipam": {
            "type": "host-local",
            "subnet": layout.PODS,
            # ptp adds the route to other pods itself. There is no default route.
            "routes": [{"dst": cidr} for cidr in (layout.SERVICES, layout.NODES)],
        },
    }
    networks = STATE / "cni"
    networks.mkdir()
    (networks / "pods.conflist").write_text(
        json.dumps({"cniVersion": "1.0.0", "name": layout.LEASES.name, "plugins": [network]})
    )
    plugins = next(Path(os.environ["NODE_PACKAGES"]).glob("usr/lib*/cni/ptp")).parent
    snapshotters = ("aufs", "btrfs", "zfs", "devmapper")
    config = {
        "version": 2,
        "disabled_plugins": [
            *(f"io.containerd.snapshotter.v1.{name}" for name in snapshotters),
            # It would make /opt/containerd.
            "io.containerd.internal.v1.opt",
        ],
        "plugins": {
            "io.containerd.grpc.v1.cri": {
                "sandbox_image": images.PAUSE,
                "restrict_oom_score_adj": True,
                "disable_apparmor": True,
                "cni": {"bin_dir": str(plugins), "conf_dir": str(networks)},
            }
        },
    }
    (STATE / "containerd.toml").write_text(tomli_w.dumps(config))
    containerd = daemon("containerd", f"--config={STATE}/containerd.toml")
    containerd.wait_until(Path(layout.CONTAINERD).exists)


def start_kubelet() -> None:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{layout.CONTAINERD}",
        "authentication": {"x509": {"clientCAFile": str(layout.PKI / "ca.crt")}},
        "clusterDNS": [layout.DNS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "failCgroupV1": False,
        "failSwapOn": False,
        "oomScoreAdj": 0,
        # No image could be pulled again, and the machine's other loads are no reason to evict.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%"},
        "makeIPTablesUtilChains": False,
        "volumePluginDir": str(STATE / "volume-plugins"),
    }
    (STATE / "kubelet.json").write_text(json.dumps(config))
    kubelet = daemon(
        "kubelet",
        f"--config={STATE}/kubelet.json",
        f"--kubeconfig={STATE}/kubelet.conf",
        f"--node-ip={layout.ADDRESS}",
    )
    kubelet.wait_until(_is_ready)


def _is_ready() -> bool:
    response = api().get(f"/api/v1/nodes/{layout.NAME}")
    return response.is_success and any(
        (condition["type"], condition["status"]) == ("Ready", "True")
        for condition in response.json()["status"].get("conditions", [])
    )


def start_proxy() -> None:
    kubectl("create", "serviceaccount", "kube-proxy", "--namespace=kube-system")
    binding = ("clusterrolebinding", "kube-proxy", "--clusterrole=system:node-proxier")
    kubectl("create", *binding, "--serviceaccount=kube-system:kube-proxy")
    daemon(
        "kube-proxy",
        f"--kubeconfig={kubeconfig_for('kube-system', 'kube-proxy')}",
        "--proxy-mode=nftables",
        f"--cluster-cidr={layout.PODS}",
        "--oom-score-adj=0",
        # Any other values would be written to the machine's kernel.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )
