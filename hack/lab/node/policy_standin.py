"""A stand-in for a network plugin: translates the stored NetworkPolicies into nftables rules.

It knows IPv4, selectors, ipBlocks, and named ports and ranges. It judges a connection when it
opens, after kube-proxy has chosen the Service's pod. The node itself may call any pod. An address
that it has not seen on a pod yet exchanges nothing with other pods.
"""

import ipaddress
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx

from . import layout
from .commands import run
from .control_plane import api

Object = dict[str, Any]


def selects(selector: Object, labels: dict[str, str]) -> bool:
    def holds(term: Object) -> bool:
        present, listed = term["key"] in labels, labels.get(term["key"]) in term.get("values", [])
        results = {"In": listed, "NotIn": not listed, "Exists": present}
        return (results | {"DoesNotExist": not present})[term["operator"]]

    equal = selector.get("matchLabels", {}).items() <= labels.items()
    return bool(equal) and all(map(holds, selector.get("matchExpressions", [])))


@dataclass
class Pod:
    address: str
    namespace: str
    labels: dict[str, str]
    namespace_labels: dict[str, str]
    ports: dict[tuple[str, str], int]
    """Named ports, by name and protocol."""

    def is_peer(self, peer: Object, policy_namespace: str) -> bool:
        if "namespaceSelector" in peer:
            in_namespace = selects(peer["namespaceSelector"], self.namespace_labels)
        else:
            in_namespace = self.namespace == policy_namespace
        return in_namespace and selects(peer.get("podSelector", {}), self.labels)


def running(pods: list[Object], namespaces: list[Object]) -> list[Pod]:
    """The pods that hold an address. A finished one still shows its last."""
    labels = {it["metadata"]["name"]: it["metadata"]["labels"] for it in namespaces}
    return [
        Pod(
            pod["status"]["podIP"],
            pod["metadata"]["namespace"],
            pod["metadata"].get("labels", {}),
            labels.get(pod["metadata"]["namespace"], {}),
            {
                (port.get("name"), port["protocol"]): port["containerPort"]
                for container in pod["spec"]["containers"]
                for port in container.get("ports", [])
            },
        )
        for pod in pods
        if pod["status"].get("podIP")
        and pod["status"]["phase"] not in ("Succeeded", "Failed")
        and not pod["spec"].get("hostNetwork")
    ]


def _peers(peers: list[Object], field: str, namespace: str, pods: list[Pod]) -> Iterator[str]:
    """An nftables match for each of a rule's peers. A rule with none is for everyone."""
    if not peers:
        yield ""
    for peer in peers:
        if not (block := peer.get("ipBlock")):
            yield from (f"ip {field} {pod.address}" for pod in pods if pod.is_peer(peer, namespace))
        elif ipaddress.ip_network(block["cidr"], strict=False).version == 4:
            excepted = (f"ip {field} != {cidr}" for cidr in block.get("except", []))
            yield " ".join([f"ip {field} {block['cidr']}", *excepted])


def _ports(ports: list[Object], pods: list[Pod]) -> Iterator[str]:
    """An nftables match for each of a rule's ports. A name means what the called pod says."""
    if not ports:
        yield ""
    for entry in ports:
        protocol, port = entry["protocol"].lower(), entry.get("port")
        if port is None:
            yield f"meta l4proto {protocol}"
        elif isinstance(port, int):
            yield f"{protocol} dport {port}" + (
                f"-{entry['endPort']}" if "endPort" in entry else ""
            )
        else:
            for pod in pods:
                if number := pod.ports.get((port, entry["protocol"])):
                    yield f"ip daddr {pod.address} {protocol} dport {number}"


def _chain(direction: str, pods: list[Pod], policies: list[Object]) -> Iterator[str]:
    """Rules that return for what the policies allow in this direction, and drop the rest."""
    own, other, key = {"Ingress": ("daddr", "saddr", "from"), "Egress": ("saddr", "daddr", "to")}[
        direction
    ]
    for pod in pods:
        specs = [
            policy["spec"]
            for policy in policies
            if policy["metadata"]["namespace"] == pod.namespace
            and direction in policy["spec"]["policyTypes"]
            and selects(policy["spec"].get("podSelector", {}), pod.labels)
        ]
        for rule in (rule for spec in specs for rule in spec.get(direction.lower(), [])):
            for peer in _peers(rule.get(key, []), other, pod.namespace, pods):
                for port in _ports(rule.get("ports", []), pods):
                    yield f"ip {own} {pod.address} {peer} {port} return"
        yield f"ip {own} {pod.address} {'drop' if specs else 'return'}"


def ruleset(pods: list[Pod], policies: list[Object]) -> str:
    known = ", ".join([layout.ADDRESS, *(pod.address for pod in pods)])
    opened = "ct state established,related accept"
    chains = {
        "from_pod": list(_chain("Egress", pods, policies)),
        "to_pod": list(_chain("Ingress", pods, policies)),
        "to_node": ["type filter hook input priority filter", opened, "jump from_pod"],
        "between_pods": [
            "type filter hook forward priority filter",
            opened,
            f"ip saddr != {{ {known} }} drop",
            f"ip daddr != {{ {known} }} drop",
            "jump from_pod",
            "jump to_pod",
        ],
    }
    # One transaction. The table is added first, so that there is one to delete.
    lines = ["add table ip policies", "delete table ip policies", "table ip policies {"]
    for name, rules in chains.items():
        lines += [f"chain {name} {{", *rules, "}"]
    return "\n".join([*lines, "}\n"])


def main() -> None:
    def listed(path: str) -> Any:
        return api().get(path).raise_for_status().json()["items"]

    applied = ""
    while True:
        try:
            pods = running(listed("/api/v1/pods"), listed("/api/v1/namespaces"))
            rules = ruleset(pods, listed("/apis/networking.k8s.io/v1/networkpolicies"))
        except httpx.HTTPError as error:
            print(error, flush=True)
        else:
            if rules != applied:
                run("nft", "--file", "-", stdin=rules)
                applied = rules
        time.sleep(0.25)


if __name__ == "__main__":
    main()
