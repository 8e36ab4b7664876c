"""RBAC for OpenSandbox's server and controller, and for the lab's stand-in node."""

from typing import Any

from .crds import GROUP, PLURALS

NAMESPACE = "opensandbox-system"
SERVER, CONTROLLER = "opensandbox-server", "opensandbox-controller-manager"
NODE = "lab-node"
RBAC = "rbac.authorization.k8s.io"
READ = "get list watch"
WRITE = f"{READ} create update patch delete"

# Each rule is an API group, resources and verbs.
Rule = tuple[str, str, str]

# What servers 1.3.1, 0.2.3 and 0.1.14 call, with the `batchsandbox` provider and tenants in a file.
_SERVER: list[Rule] = [
    (GROUP, "batchsandboxes pools", f"{READ} create patch delete"),
    (GROUP, "sandboxsnapshots", f"{READ} create delete"),
    ("sandbox.fast.io", "sandboxes sandboxpools sandboxsnapshots", READ),
    ("sandbox.fast.io", "sandboxtemplates", f"{READ} create delete"),
    ("", "namespaces pods/log", "get"),
    ("", "pods", "get list patch"),
    ("", "events", "list"),
    ("", "secrets", "get create update delete"),
    ("", "persistentvolumeclaims", "get list create patch delete"),
    ("node.k8s.io", "runtimeclasses", "get"),
]
# As much as upstream's own role grants.
_CONTROLLER: list[Rule] = [
    (GROUP, " ".join(PLURALS.values()), WRITE),
    (GROUP, " ".join(f"{plural}/status" for plural in PLURALS.values()), "get update patch"),
    (GROUP, " ".join(f"{plural}/finalizers" for plural in PLURALS.values()), "update"),
    ("", "pods events", WRITE),
    ("", "pods/status", "get update patch"),
    ("", "pods/exec", "create"),
    ("", "configmaps secrets", READ),
    ("batch", "jobs", WRITE),
    ("batch", "jobs/status", "get update patch"),
]
_NODE: list[Rule] = [
    ("", "pods", f"{READ} delete"),
    ("", "pods/status", "update patch"),
    # The lab has no scheduler, and mostly no Job controller, so the node does their part too.
    ("", "pods/binding", "create"),
    ("batch", "jobs", READ),
    ("batch", "jobs/status", "patch"),
]


def objects() -> list[dict[str, Any]]:
    """ClusterRoles and their bindings, for the server's and the controller's service accounts."""
    account = {"kind": "ServiceAccount", "namespace": NAMESPACE}
    return [
        *_grant(SERVER, account | {"name": SERVER}, _SERVER),
        *_grant(CONTROLLER, account | {"name": CONTROLLER}, _CONTROLLER),
    ]


def node_objects() -> list[dict[str, Any]]:
    """The same for the stand-in kubelet and image committer."""
    return _grant(NODE, {"apiGroup": RBAC, "kind": "User", "name": f"system:node:{NODE}"}, _NODE)


def _grant(name: str, subject: dict[str, str], rules: list[Rule]) -> list[dict[str, Any]]:
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": name}}
    written = [
        {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}
        for group, resources, verbs in rules
    ]
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": name}
    return [
        {**common, "kind": "ClusterRole", "rules": written},
        {**common, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]},
    ]
