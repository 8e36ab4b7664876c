"""Each rule, denied and allowed, through the real API server."""

import copy
import json
import uuid

import pytest

from lab.cluster import USERS
from lab.controller.names import ENDPOINTS
from lab.process import Process, eventually
from support import (
    CAPACITY,
    INTRUDER,
    LABEL,
    NODE_LABEL,
    UNDISTURBED,
    acting_as,
    attempt,
    collection,
    create,
    denial,
    manifest,
    merge,
    rules,
    with_pod,
    within,
)

OVERRIDES = "sandbox.opensandbox.io/pod-label-overrides"


def main(**fields):
    limits = {"limits": {"cpu": 1, "memory": "1Gi"}}
    return {"containers": [{"name": "main", "image": "python", "resources": limits} | fields]}


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


def claim(storage_class, **spec):
    spec["storageClassName"] = storage_class
    return volume(ephemeral={"volumeClaimTemplate": {"spec": spec}})


def apart(kind, **term):
    term |= {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


POD_CASES = [
    ("pod-security", {"hostPID": False}, {"hostPID": True}),
    ("pod-security", volume(emptyDir={}), volume(hostPath={"path": "/"})),
    ("pod-security", volume(configMap={"name": "c"}), volume(secret={"secretName": "s"})),
    ("pod-security", {"serviceAccountName": "default"}, {"serviceAccountName": "admin"}),
    ("pod-security", {}, {"automountServiceAccountToken": True}),
    ("scheduling", {"nodeSelector": {"zone": "a"}}, {"nodeName": "node"}),
    ("scheduling", {"priorityClassName": "low"}, {"priorityClassName": "system-node-critical"}),
    ("scheduling", {"runtimeClassName": "kata"}, {"runtimeClassName": "runc"}),
    ("scheduling", apart("podAntiAffinity"), apart("podAntiAffinity", namespaceSelector={})),
    (
        "scheduling",
        apart("podAffinity", namespaces=["ns-tight"]),
        apart("podAffinity", namespaces=["ns-b"]),
    ),
    ("images", main(image="docker.io/library/go"), main(image="docker.io/library-x/go")),
    ("storage", volume(nfs={"server": "s", "path": "/"}), volume(csi={"driver": "d"})),
    ("storage", claim("small"), claim("fast")),
    ("storage", claim("small"), claim("small", selector={"matchLabels": {"for": "b"}})),
    ("storage", claim("small"), claim("small", volumeName="of-b")),
    ("resources", main(), main(resources={"limits": {"cpu": "1001m", "memory": "1Gi"}})),
    ("resources", main(), main(resources={"limits": {"cpu": 1, "memory": "1.1G"}})),
    ("unclear-pod", volume(emptyDir={}), volume(fromTheFuture={})),
]


@pytest.mark.parametrize("place", ["BatchSandbox", "Pool", "shard patch"])
@pytest.mark.parametrize(("rule", "allowed", "denied"), POD_CASES)
def test_rule_about_pods(cluster, place, rule, allowed, denied):
    def written(spec):
        if place == "shard patch":
            return with_pod(main(), shardPatches=[{}, {"spec": spec}], expireTime=within(5))
        return with_pod(main() | spec, kind=place, expireTime=within(5))

    assert rules(attempt(cluster, "tight", written(allowed))) == set()
    assert rules(attempt(cluster, "tight", written(denied))) == {rule}


@pytest.mark.parametrize(
    ("rule", "pod"),
    [
        ("scheduling", {"spec": {"schedulerName": "volcano"}}),
        ("scheduling", {"spec": {"resourceClaims": [{"name": "c", "resourceClaimName": "nic"}]}}),
        ("scheduling", {"spec": {"tolerations": [{"key": "sandboxes", "operator": "Exists"}]}}),
        ("pod-security", {"metadata": {"annotations": {"k8s.v1.cni.cncf.io/networks": "b"}}}),
    ],
)
def test_what_reaches_beyond_the_tenant_needs_a_setting(cluster, rule, pod):
    in_template = with_pod(pod.get("spec", {}))
    in_template["spec"]["template"]["metadata"] = pod.get("metadata", {})
    for written in (in_template, with_pod({}, shardPatches=[pod])):
        assert rules(attempt(cluster, "a", written)) == {rule}
        assert rules(attempt(cluster, "placed", written)) == set()


def test_only_harmless_annotations_pass(cluster):
    def found(key):
        written = with_pod({})
        written["spec"]["template"]["metadata"]["annotations"] = {key: "x"}
        return rules(attempt(cluster, "a", written))

    for key in (
        "cni.projectcalico.org/ipAddrs",
        "ovn.kubernetes.io/ip_address",
        "io.kubernetes.cri-o.Devices",
        "sandbox.opensandbox.io/checkpoint-provider",
    ):
        assert found(key) == {"pod-security"}, key
    assert found("note") == found("prometheus.io/port") == found("helm.sh/hook") == set()


def test_defaults_are_stamped(cluster):
    stored = attempt(cluster, "tight", with_pod(main(), expireTime=within(5))).json()
    spec = stored["spec"]["template"]["spec"]
    assert (spec["automountServiceAccountToken"], spec["runtimeClassName"]) == (False, "kata")


def test_replicas_and_lifetime(cluster):
    def found(kind="BatchSandbox", **spec):
        return rules(attempt(cluster, "tight", with_pod(main(), kind=kind, **spec)))

    assert found(replicas=2, expireTime=within(60)) == set()
    assert found("Pool", capacitySpec=CAPACITY | {"poolMax": 2}) == set()
    assert found(replicas=3, expireTime=within(5)) == {"resources"}
    assert found("Pool", capacitySpec=CAPACITY | {"poolMax": 3}) == {"resources"}
    assert found(expireTime=within(61)) == found() == {"resources"}


def test_pods_cannot_be_relabelled_past_the_template(cluster):
    for value, expected in (("a", set()), ("b", {"tenant-label"}), (None, {"tenant-label"})):
        patched = with_pod({}, shardPatches=[{"metadata": {"labels": {LABEL: value}}}])
        overridden = with_pod({})
        overridden["metadata"]["annotations"] = {OVERRIDES: json.dumps({LABEL: value})}
        assert rules(attempt(cluster, "a", patched)) == expected
        assert rules(attempt(cluster, "a", overridden)) == expected


def test_uncertain_patch_is_denied_saying_so(cluster):
    for spec, words in (({"HOSTPID": True}, "letter case"), ({"$patch": "replace"}, "implement")):
        message = denial(attempt(cluster, "a", with_pod({}, shardPatches=[{"spec": spec}])))
        assert "[unclear-pod]" in message and words in message and "cannot be judged" in message


def test_controller_fields(cluster):
    cluster.create(collection("ns-a"), manifest("pointed", annotations=UNDISTURBED))
    path, patch = f"{collection('ns-a')}/pointed", {"annotations": {ENDPOINTS: '["127.0.0.9"]'}}
    for role, expected in (("admin", 1), ("server", 1), ("controller", 0)):
        answer = merge(cluster, path, {"metadata": patch}, headers=acting_as(USERS[role]))
        assert rules(answer) == ({"controller-fields"} if expected else set())
    assert rules(merge(cluster, path, {"metadata": {"labels": {"x": "y"}}})) == set()
    assert rules(attempt(cluster, "a", with_pod({}) | {"metadata": {"name": "x", **patch}}))


def test_only_the_controller_writes_status(cluster):
    cluster.create(collection("ns-a"), manifest("status", annotations=UNDISTURBED))
    counts = ["replicas", "allocated", "ready", "taskPending", "taskRunning", "taskSucceed"]
    patch = {"status": dict.fromkeys([*counts, "taskFailed", "taskUnknown"], 0)}
    path = f"{collection('ns-a')}/status/status"
    assert rules(merge(cluster, path, patch, headers=INTRUDER)) == {"controller-fields"}
    assert rules(merge(cluster, path, patch, headers=acting_as(USERS["controller"]))) == set()


def test_caller_tenant(cluster):
    account = acting_as("system:serviceaccount:ns-b:ci")
    assert rules(attempt(cluster, "b", with_pod({}), headers=account)) == set()
    assert rules(attempt(cluster, "a", with_pod({}), headers=account)) == {"caller-tenant"}


def test_duplicate_id(cluster, a):
    taken = create(a)
    named, labelled = with_pod({}, taken), with_pod({})
    labelled["metadata"]["labels"] = {"opensandbox.io/id": taken}
    eventually(lambda: not attempt(cluster, "b", named).is_success, 5)
    for written in (named, labelled):
        refused = attempt(cluster, "b", written)
        assert rules(refused) == {"duplicate-id"} and "ns-a" not in refused.text
    assert rules(attempt(cluster, "a", labelled)) == set()
    assert rules(attempt(cluster, "b", with_pod({}, str(uuid.uuid4())))) == set()
    cluster.http.delete(f"{collection('ns-a')}/{taken}").raise_for_status()
    eventually(lambda: attempt(cluster, "b", named).is_success, 5)


def test_duplicate_id_is_off_with_no_cluster_and_unready_with_no_list(stack, start):
    webhook = {"tls": stack.pki.tls_table()}
    with start(webhook=webhook) as alone:
        alone.await_log("duplicate-id is off")
    stranger = {"kubeconfig": str(stack.cluster.kubeconfig("stranger", token="not-a-token"))}
    blind = start(webhook=webhook, kubernetes=stranger)
    eventually(lambda: "cannot watch BatchSandboxes" in blind.log.read_text())
    assert blind.probe("/readyz") == 503


def test_warn_mode_for_one_rule_and_tenant(stack, cluster):
    written = json.dumps(with_pod({}, "on-trial"))
    made = cluster.kubectl("create", "-n", "ns-trial", "-f-", stdin=written)
    assert made.returncode == 0 and "Warning: [images]" in made.stderr
    record = stack.sandgate.record(name="on-trial", stage="validate")
    assert (record["decision"], record["rules"]) == ("warn", ["images"])
    assert rules(attempt(cluster, "trial", with_pod({"hostPID": True}))) == {"pod-security"}


def test_dedicated_nodes_with_the_real_scheduler(stack, cluster, cleanup, tmp_path):
    def add_node(name, tenant=None, tainted=False):
        labels = {"kubernetes.io/hostname": name} | ({NODE_LABEL: tenant} if tenant else {})
        room = {"cpu": "8", "memory": "8Gi", "pods": "100"}
        cluster.create("/api/v1/nodes", {"metadata": {"name": name, "labels": labels}})
        path = f"/api/v1/nodes/{name}"
        taints = [{"key": NODE_LABEL, "value": tenant, "effect": "NoSchedule"}] if tainted else []
        merge(cluster, path, {"spec": {"taints": taints}}).raise_for_status()
        merge(cluster, f"{path}/status", {"status": {"allocatable": room}}).raise_for_status()

    def node_of(tenant, spec):
        """Makes the pod as the controller would, and returns where it lands, if anywhere."""
        template = attempt(cluster, tenant, with_pod(spec)).json()["spec"]["template"]
        pods, pod = f"/api/v1/namespaces/ns-{tenant}/pods", copy.deepcopy(template)
        pod["metadata"]["generateName"] = "placed-"
        path = f"{pods}/{cluster.create(pods, pod)['metadata']['name']}"
        eventually(lambda: cluster.http.get(path).json()["status"].get("conditions"))
        return cluster.http.get(path).json()["spec"].get("nodeName")

    add_node("shared")
    add_node("own", "dedicated", tainted=True)
    add_node("foreign", "someone-else")
    add_node("control-plane")
    taint = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
    merge(cluster, "/api/v1/nodes/control-plane", {"spec": {"taints": [taint]}}).raise_for_status()
    command = ["kube-scheduler", f"--kubeconfig={cluster.kubeconfig()}", "--secure-port=0"]
    cleanup(Process([*command, "--leader-elect=false"], tmp_path / "scheduler.log"))

    assert node_of("dedicated", {}) == "own"
    for tenant, home in (("a", "shared"), ("dedicated", "own")):
        for node in ("shared", "own", "foreign", "control-plane"):
            by_name = {"key": "metadata.name", "operator": "In", "values": [node]}
            required = {"nodeSelectorTerms": [{"matchFields": [by_name]}]}
            affinity = {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            }
            for aim in ({"nodeSelector": {"kubernetes.io/hostname": node}}, {"affinity": affinity}):
                landed = node_of(tenant, aim | {"tolerations": [{"operator": "Exists"}]})
                assert landed == (node if node == home else None), (tenant, aim)
            patched = with_pod({}, shardPatches=[{"spec": {"affinity": affinity}}])
            assert rules(attempt(cluster, tenant, patched)) == {"scheduling"}
