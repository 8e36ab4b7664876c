"""What is provisioned for a tenant, and that nobody gets past it."""

from lab.cluster import USERS
from lab.process import eventually
from resources import NAMESPACES, PARTS, SANDBOXES, put
from support import (
    INTRUDER,
    KEYS,
    LABEL,
    acting_as,
    collection,
    manifest,
    merge,
    rules,
)

POD = {"containers": [{"name": "main", "image": "python"}]}
POOL = manifest("warm", kind="Pool")


def test_tenants_of_the_file_are_fenced_by_default(api, caller):
    for part in PARTS:
        eventually(lambda part=part: api.get(part.format("ns-a")).is_success)
    pods = f"{NAMESPACES}/ns-a/pods?dryRun=All"
    eventually(lambda: api.get(f"{NAMESPACES}/ns-a/serviceaccounts/default").is_success)
    for spec, expected in ((POD, set()), (POD | {"hostNetwork": True}, {"pod-security"})):
        assert rules(api.post(pods, json={"metadata": {"name": "p"}, "spec": spec})) == expected
    assert caller(KEYS["a"]).get("/v1/pools").json() == {"items": []}


def test_check_finds_a_layer_that_is_missing(installed, do):
    put(installed, "Tenant", "lax", policy={"warn": ["pod-security"]}).check_returncode()
    do("tenant create lax")
    installed.cluster.kubectl(
        "create",
        "rolebinding",
        "x",
        "-n",
        "lax",
        "--clusterrole=cluster-admin",
        "--serviceaccount=lax:default",
    )
    failed = [line for line in do("tenant check lax", 1).splitlines() if line.startswith("FAIL")]
    assert any("on the host" in line for line in failed) and any(
        "secrets" in line for line in failed
    )


def test_what_is_provisioned_and_that_drift_is_repaired(installed, api, do):
    cluster = installed.cluster
    for name in ("cheap", "fast"):
        cluster.create(
            "/apis/storage.k8s.io/v1/storageclasses",
            {"metadata": {"name": name}, "provisioner": "x.example/y"},
        )
    put(installed, "Tenant", "kept", policy={"storage_classes": ["cheap"]})
    do("tenant create kept")

    def state():
        parts = [api.get(part.format("kept")).json() for part in PARTS]
        return [it.get("spec") or it.get("subjects") for it in parts] + [
            api.get(f"{NAMESPACES}/kept").json()["metadata"]["labels"]
        ]

    quota, _, network, *_ = before = state()
    assert quota["hard"]["fast.storageclass.storage.k8s.io/persistentvolumeclaims"] == "0"
    assert SANDBOXES in quota["hard"] and "cheap" not in str(quota)
    assert "169.254.0.0/16" in network["egress"][0]["to"][0]["ipBlock"]["except"]
    admitted = [
        value
        for peer in network["ingress"][0]["from"]
        for value in peer["namespaceSelector"]["matchLabels"].values()
    ]
    assert admitted == ["opensandbox-system", "sandgate-system"]
    peers = f"{PARTS[2].format('kept')}-peers"
    assert rules(api.delete(peers, headers=INTRUDER)) == {"fence"}
    api.delete(peers).raise_for_status()
    eventually(lambda: api.get(peers).is_success)

    merge(
        cluster, PARTS[0].format("kept"), {"spec": {"hard": {SANDBOXES: "9999", "pods": "1"}}}
    ).raise_for_status()
    merge(cluster, PARTS[2].format("kept"), {"spec": {"ingress": [{}]}}).raise_for_status()
    merge(
        cluster,
        f"{NAMESPACES}/kept",
        {"metadata": {"labels": dict.fromkeys([LABEL, "sandgate.io/owner"])}},
    ).raise_for_status()
    for part in PARTS[1::2]:
        api.delete(part.format("kept")).raise_for_status()
    eventually(lambda: state() == before, 10)


def test_fence_guards(installed, api, do):
    cluster = installed.cluster
    do("tenant create walled")
    cluster.add_namespaces("plain")
    for subresource in ("", "/status", "/finalize"):
        for name, label in (("walled", "other"), ("walled", None), ("plain", "walled")):
            stored = api.get(f"{NAMESPACES}/{name}").json()
            stored["metadata"]["labels"] = {
                k: v for k, v in (stored["metadata"]["labels"] | {LABEL: label}).items() if v
            }
            assert rules(
                api.put(f"{NAMESPACES}/{name}{subresource}", json=stored, headers=INTRUDER)
            ) == {"fence"}
    born = {"metadata": {"name": "born", "labels": {"sandgate.io/tenant-id": "x"}}}
    assert rules(api.post(NAMESPACES, json=born, headers=INTRUDER)) == {"fence"}
    assert (
        rules(
            merge(
                cluster,
                f"{NAMESPACES}/walled",
                {"metadata": {"labels": {"x": "y"}}},
                headers=INTRUDER,
            )
        )
        == set()
    )

    for path in (part.format("walled") for part in PARTS):
        assert rules(api.delete(path, headers=INTRUDER)) == {"fence"}
        assert rules(api.delete(path.removesuffix("/sandgate"), headers=INTRUDER)) == {"fence"}
        assert rules(
            merge(cluster, path, {"metadata": {"labels": {"x": "y"}}}, headers=INTRUDER)
        ) == {"fence"}

    def further(**spec):
        written = {"metadata": {"name": "more"}, "spec": {"podSelector": {}, **spec}}
        return rules(
            api.post(
                PARTS[2].format("walled").replace("/sandgate", "?dryRun=All"),
                json=written,
                headers=INTRUDER,
            )
        )

    def named(name):
        return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}

    assert further(ingress=[{"from": [{"podSelector": {}}]}]) == set()
    for peers in (
        [],
        [{"namespaceSelector": {}}],
        [named("ns-a")],
        [named("walled")],
        [{"ipBlock": {"cidr": "10.0.0.0/8"}}],
    ):
        assert further(ingress=[{"from": peers}]) == further(egress=[{"to": peers}]) == {"fence"}


def test_pods_claims_and_jobs(installed, api, do):
    put(installed, "Tenant", "direct", policy={"storage_classes": ["cheap"]})
    do("tenant create direct")
    pods, controller = f"{NAMESPACES}/direct/pods", acting_as(USERS["controller"])
    eventually(lambda: api.get(f"{NAMESPACES}/direct/serviceaccounts/default").is_success)
    plain = installed.cluster.create(pods, {"metadata": {"name": "plain"}, "spec": POD})
    assert plain["metadata"]["labels"][LABEL] == "direct" and "volumes" not in plain["spec"]
    assert (
        rules(merge(installed.cluster, f"{pods}/plain", {"metadata": {"labels": {"x": "y"}}}))
        == set()
    )
    debugger = {"name": "debug", "image": "x", "securityContext": {"privileged": True}}
    assert rules(
        merge(
            installed.cluster,
            f"{pods}/plain/ephemeralcontainers",
            {"spec": {"ephemeralContainers": [debugger]}},
        )
    ) == {"pod-security"}

    cordoned = POD | {
        "tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    }
    for user, expected in (("daemon-set", set()), ("replicaset", {"scheduling"})):
        headers = acting_as(f"system:serviceaccount:kube-system:{user}-controller")
        written = {"metadata": {"name": "daemon"}, "spec": cordoned}
        assert rules(api.post(f"{pods}?dryRun=All", json=written, headers=headers)) == expected

    on_host = POD | {
        "volumes": [{"name": "v", "hostPath": {"path": "/run"}}],
        "restartPolicy": "Never",
    }
    assert rules(api.post(pods, json={"metadata": {"name": "host"}, "spec": on_host})) == {
        "pod-security"
    }
    assert (
        rules(
            api.post(pods, json={"metadata": {"name": "host"}, "spec": on_host}, headers=controller)
        )
        == set()
    )
    for name, expected in (("cheap", set()), ("other", {"storage"})):
        spec = {
            "storageClassName": name,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        }
        assert (
            rules(
                api.post(
                    f"{NAMESPACES}/direct/persistentvolumeclaims?dryRun=All",
                    json={"metadata": {"name": "c"}, "spec": spec},
                )
            )
            == expected
        )

    jobs = "/apis/batch/v1/namespaces/direct/jobs"

    def job(name, **metadata):
        return {
            "metadata": {"name": name},
            "spec": {"template": {"metadata": metadata, "spec": on_host}},
        }

    made = api.post(jobs, json=job("snapshot"), headers=controller).raise_for_status().json()
    assert rules(
        api.post(
            jobs,
            json=job("forged", annotations=made["spec"]["template"]["metadata"]["annotations"]),
        )
    ) == {"fence"}
    api.post(jobs, json=job("tenants")).raise_for_status()
    eventually(lambda: "[pod-security]" in api.get(f"{NAMESPACES}/direct/events").text)
    eventually(lambda: api.get(pods, params={"labelSelector": "job-name=snapshot"}).json()["items"])
    assert api.get(pods, params={"labelSelector": "job-name=tenants"}).json()["items"] == []


def test_ways_past_the_fence_are_refused_or_reported(installed, api, do):
    installed.cluster.add_namespaces("leaky")
    policy = {"metadata": {"name": "old"}, "spec": {"podSelector": {}, "egress": [{}]}}
    installed.cluster.create(PARTS[2].format("leaky").removesuffix("/sandgate"), policy)
    do("tenant create leaky --adopt")
    assert '"old" reaches beyond' in do("tenant check leaky", 1)
    assert "system namespace" in do("tenant create default --adopt", 1)
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for plural, spec, more in (
        ("services", {"ports": [{"port": 80}]}, {"externalIPs": ["192.0.2.1"]}),
        ("persistentvolumeclaims", claim, {"volumeName": "theirs"}),
        ("persistentvolumeclaims", claim, {"selector": {"matchLabels": {"for": "them"}}}),
    ):
        for written, expected in ((spec, set()), (spec | more, {"fence"})):
            body = {"metadata": {"name": "x"}, "spec": written}
            answer = api.post(
                f"{NAMESPACES}/leaky/{plural}?dryRun=All", json=body, headers=INTRUDER
            )
            assert rules(answer) == expected


def test_with_sandgate_down_other_namespaces_work_and_teardown_completes(installed, api, do):
    do("tenant create last")
    installed.cluster.add_namespaces("unrelated")
    for namespace in ("last", "unrelated"):
        eventually(
            lambda namespace=namespace: (
                api.get(f"{NAMESPACES}/{namespace}/serviceaccounts/default").is_success
            )
        )
    pod = {"metadata": {"name": "p"}, "spec": POD}
    installed.cluster.create(f"{NAMESPACES}/last/pods", pod)
    eventually(lambda: api.post(collection("last", "Pool"), json=POOL).is_success)
    installed.cluster.create(collection("last"), manifest("pooled") | {"spec": {"poolRef": "warm"}})
    taken = installed.workloads.kubelet.pod("last", "pooled")["metadata"]["name"]
    pooled = f"{collection('last')}/pooled"
    assert api.get(pooled).json()["metadata"]["finalizers"]
    installed.ready[0].stop()

    # The controller notes the pod as released, in the patch that removes its finalizer.
    noted = {"metadata": {"annotations": {"note": "as when it allocates"}}}
    assert merge(installed.cluster, pooled, noted).status_code == 500
    assert merge(
        installed.cluster, pooled, noted, headers=acting_as(USERS["controller"])
    ).is_success
    api.delete(pooled).raise_for_status()
    for path in (pooled, f"{NAMESPACES}/last/pods/{taken}"):
        eventually(lambda path=path: api.get(path).status_code == 404)

    installed.cluster.add_namespaces("while-down")
    installed.cluster.create(f"{NAMESPACES}/unrelated/pods", pod)
    assert (
        api.post(f"{NAMESPACES}/last/pods", json=pod | {"metadata": {"name": "q"}}).status_code
        == 500
    )
    api.delete(f"{NAMESPACES}/last").raise_for_status()
    eventually(lambda: api.get(f"{NAMESPACES}/last").status_code == 404, 90)
