"""Nothing is admitted that the controller could not decode or hold."""

import copy
import json
import random

import pytest

from lab.cluster import USERS
from lab.controller.names import ALLOC_STATUS
from support import (
    CAPACITY,
    UNDISTURBED,
    acting_as,
    attempt,
    collection,
    manifest,
    merge,
    rules,
    with_pod,
)

FATAL = {"shared-controller"}


def task(**process):
    return {"taskTemplate": {"spec": {"process": process}}}


# The CRDs let each of these through. Tenants of `placed` have no ceiling on replicas.
CASES = [
    ("BatchSandbox", task(command=["echo", "hi"]), task(command="echo hi")),
    (
        "BatchSandbox",
        task(env=[{"name": "N", "value": "1"}]),
        task(env=[{"name": "N", "value": 1}]),
    ),
    (
        "BatchSandbox",
        {"expireTime": "2099-01-01T00:00:00Z"},
        {"expireTime": "2099-01-01t00:00:00z"},
    ),
    ("BatchSandbox", {"replicas": 100_000}, {"replicas": 3_000_000_000}),
    ("BatchSandbox", {"replicas": 0}, {"replicas": 100_001}),
    ("BatchSandbox", {"shardPatches": []}, {"shardPatches": {}}),
    ("BatchSandbox", {"shardTaskPatches": [{}]}, {"shardTaskPatches": "none"}),
    ("Pool", {"capacitySpec": CAPACITY}, {"capacitySpec": CAPACITY | {"bufferMax": 1 << 31}}),
    ("Pool", {"capacitySpec": CAPACITY}, {"capacitySpec": CAPACITY | {"poolMax": 2_000_000_000}}),
    (
        "Pool",
        {"scaleStrategy": {"maxUnavailable": "10%"}},
        {"scaleStrategy": {"maxUnavailable": 1 << 31}},
    ),
    ("Pool", {}, {"template": {"spec": {"hostIPC": "true"}}}),
]


@pytest.fixture
def warning(fresh_cluster, start):
    """A cluster whose webhook is in warn mode, and where ns-legacy is unmanaged."""
    fresh_cluster.add_namespaces("ns-legacy")
    webhook = {"tls": fresh_cluster.pki.tls_table(), "unmanaged_namespaces": ["ns-legacy"]}
    return fresh_cluster, start(webhook=webhook | {"mode": "warn"})


def test_refused_in_warn_mode_and_in_unmanaged_namespaces_too(warning):
    cluster, sandgate = warning
    cluster.create(collection("ns-a"), with_pod({}, "stored", **task(command="echo hi")))
    for kind, _, bad in CASES:
        attempt(cluster, "a", with_pod({}, kind=kind, **bad)).raise_for_status()
    sandgate.register(cluster)
    for where in ("a", "legacy"):
        for kind, good, bad in CASES:
            assert rules(attempt(cluster, where, with_pod({}, kind=kind, **good))) == set(), good
            assert rules(attempt(cluster, where, with_pod({}, kind=kind, **bad))) >= FATAL, bad
        for text, expected in (('{"pods":["p"]}', False), ('{"pods":"p"}', True), ("{", True)):
            written = manifest("allocated", annotations={ALLOC_STATUS: text})
            assert (rules(attempt(cluster, where, written)) >= FATAL) == expected

    path = f"{collection('ns-a')}/stored"
    for change in ({"replicas": 2}, task(command=["echo", "hi"])):
        merge(cluster, path, {"spec": change}).raise_for_status()
    assert rules(merge(cluster, path, {"spec": task(args=1)})) >= FATAL


def test_no_more_pods_are_released_than_a_sandbox_has(cluster):
    held = UNDISTURBED | {ALLOC_STATUS: '{"pods":["p"]}'}
    cluster.create(collection("ns-a"), manifest("releasing", annotations=UNDISTURBED))
    path, controller = f"{collection('ns-a')}/releasing", acting_as(USERS["controller"])
    merge(cluster, path, {"metadata": {"annotations": held}}, headers=controller).raise_for_status()
    for pods, expected in ((["p"] * 50_000, FATAL), (["p"], set())):
        release = {"sandbox.opensandbox.io/alloc-release": json.dumps({"pods": pods})}
        assert rules(merge(cluster, path, {"metadata": {"annotations": release}})) == expected


def test_replicas_have_a_ceiling_that_no_setting_lifts(cluster):
    def found(tenant, replicas):
        return rules(attempt(cluster, tenant, with_pod({}, replicas=replicas)))

    assert found("a", 1000) == found("placed", 100_000) == set()
    assert found("a", 1001) == {"resources"}
    assert found("placed", 2_000_000_000) == FATAL


# One field of each Go type that a pod has.
TEMPLATE = {
    "metadata": {
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "labels": {"a": "b"},
        "generation": 1,
    },
    "spec": {
        "hostIPC": False,
        "activeDeadlineSeconds": 1,
        "securityContext": {"supplementalGroups": [1]},
        "volumes": [{"name": "v", "emptyDir": {"sizeLimit": "1Gi"}}],
        "containers": [
            {
                "name": "main",
                "image": "python",
                "args": ["x"],
                "ports": [{"containerPort": 80}],
                "readinessProbe": {"tcpSocket": {"port": 80}},
                "resources": {"requests": {"cpu": "1"}},
            }
        ],
    },
}
VALUES = [None, True, "", "x", "1", [], {}, [[]], ["x"], [1], [{}], {"x": 1}, 0, -1, 1.5, 1e30]
VALUES += [(1 << 31) - 1, 1 << 31, -(1 << 31) - 1, (1 << 63) - 1, 1 << 63]
PIECES = {
    "creationTimestamp": [
        ["2099-01-01", "2099-01-01", "2099-02-30", "2099-1-01", "20990101", "+002099-01-01"],
        ["T", "T", "T", "t", " "],
        ["00:00:00", "23:59:59.5", "00:00:00.", "24:00:00", "23:59:60", "00:00"],
        ["Z", "Z", "+01:00", "-23:59", "z", "", "+0100", "+01", "Z[UTC]"],
    ],
    "sizeLimit": [
        ["", "", "", "+", "-", "--", " "],
        ["1", "1", "10", "1.5", ".5", "1.", "1.2.3", "0x1", "1_0", "\u0661"],
        ["", "m", "k", "Ki", "Gi", "E", "e3", "E-2", "K", "ki", "GiB", " Gi", "e", "e1.5", "n"],
    ],
}


def places(tree, path=()):
    if isinstance(tree, dict | list):
        for step, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield (*path, step)
            yield from places(value, (*path, step))


def changed(path, value):
    template = parent = copy.deepcopy(TEMPLATE)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    return template


def test_agrees_with_the_api_servers_decoder(warning):
    """A PodTemplate holds the same Go type. A 400 is from its decoder, and a 422 from later."""
    (cluster, sandgate), seeded = warning, random.Random(1)
    sandgate.register(cluster)
    cases = [(path, value) for path in places(TEMPLATE) for value in VALUES]
    for path in places(TEMPLATE):
        pieces = PIECES.get(path[-1], [])
        cases += [(path, "".join(map(seeded.choice, pieces))) for _ in range(150 * bool(pieces))]

    verdicts = {(True, True): [], (True, False): [], (False, True): [], (False, False): []}
    for path, value in cases:
        template = changed(path, value)
        native = {"metadata": {"name": "t"}, "template": template}
        theirs = cluster.http.post("/api/v1/namespaces/ns-a/podtemplates?dryRun=All", json=native)
        assert theirs.status_code in (201, 400, 422), theirs.text
        ours = attempt(cluster, "legacy", manifest("t") | {"spec": {"template": template}})
        verdicts[theirs.status_code != 400, not rules(ours)].append((path[-1], value))
    assert verdicts[False, True] == []
    # We also refuse a null in a list or a map, which Go takes for an empty value.
    assert [it for it in verdicts[True, False] if it[1] is not None] == []
    assert len(verdicts[True, True]) > 150 and len(verdicts[False, False]) > 400
