"""`pod-security` agrees with the API server's own Pod Security admission on generated pods."""

import json
import random

import pytest

from support import collection, rules, with_pod

PODS = 700
APPARMOR = "container.apparmor.security.beta.kubernetes.io/c0"
PROFILES = [
    {"type": "RuntimeDefault"},
    {"type": "Unconfined"},
    {"type": "Localhost", "localhostProfile": "p"},
]
SHARED = {
    "runAsNonRoot": [True, False],
    "runAsUser": [0, 1000],
    "seccompProfile": PROFILES,
    "appArmorProfile": PROFILES,
    "windowsOptions": [{"hostProcess": False}],
    "seLinuxOptions": [
        *({"type": f"{kind}_t"} for kind in ("container", "container_init", "container_kvm")),
        *({"type": kind} for kind in ("container_engine_t", "spc_t", "")),
        *({field: "s0"} for field in ("user", "role", "level")),
    ],
}
SYSCTLS = """kernel.shm_rmid_forced kernel.msgmax net.core.somaxconn net.ipv4.ip_local_port_range
    net.ipv4.ip_local_reserved_ports net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range
    net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes
    net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem net.ipv4.tcp_wmem net.ipv4.tcp_syncookies
    net/ipv4/tcp_syncookies net.ipv4.ip_forward""".split()  # noqa: SIM905
CAPABILITIES = """AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP
    SETGID SETPCAP SETUID SYS_CHROOT NET_RAW NET_ADMIN SYS_ADMIN ALL CAP_CHOWN chown""".split()  # noqa: SIM905
HANDLERS = [
    {kind: {"port": 80, **host}}
    for kind in ("httpGet", "tcpSocket")
    for host in ({}, {"host": ""}, {"host": "other.example"})
]
VOLUMES = [
    {"emptyDir": {}},
    {"hostPath": {"path": "/tmp"}},
    {"configMap": {"name": "c"}},
    {"downwardAPI": {}},
    {"projected": {"sources": []}},
    {"persistentVolumeClaim": {"claimName": "c"}},
    {"csi": {"driver": "d.example"}},
    {"nfs": {"server": "s", "path": "/"}},
    {"gitRepo": {"repository": "r"}},
    {"fc": {"wwids": ["w"]}},
]
POD_CHANGES = [
    *(
        (["spec", f], value)
        for f in ("hostPID", "hostIPC", "hostNetwork")
        for value in (True, False)
    ),
    *((["spec", "securityContext", f], v) for f, values in SHARED.items() for v in [*values, None]),
    *((["spec", "securityContext", "sysctls"], [{"name": n, "value": "1"}]) for n in SYSCTLS),
    *((["spec", "volumes"], [{"name": "v", **source}]) for source in VOLUMES),
    *(
        (["metadata", "annotations", APPARMOR], profile)
        for profile in ("", "runtime/default", "localhost/p", "unconfined")
    ),
]
CONTAINER_CHANGES = [
    *((["securityContext", f], value) for f, values in SHARED.items() for value in values),
    *((["securityContext", "capabilities", "add"], [name]) for name in CAPABILITIES),
    *((["securityContext", "capabilities", "drop"], drop) for drop in ([], ["all"], ["KILL"])),
    *((["securityContext", "allowPrivilegeEscalation"], value) for value in (True, None)),
    *((["securityContext", "procMount"], value) for value in ("Default", "Unmasked")),
    *((["securityContext"], context) for context in (None, {"privileged": True}, {})),
    (["securityContext", "privileged"], False),
    *((["ports"], [{"containerPort": 80, "hostPort": port}]) for port in (0, 80)),
    *(([f"{kind}Probe"], h) for kind in ("liveness", "readiness", "startup") for h in HANDLERS),
    *((["lifecycle", hook], h) for hook in ("postStart", "preStop") for h in HANDLERS),
]


def put(target, path, value):
    for step in path[:-1]:
        target[step] = target.get(step) or {}
        target = target[step]
    target[path[-1]] = json.loads(json.dumps(value))


def generate(seed):
    """A pod that meets both levels, after a few changes. The first seeds try each change alone."""
    chance = random.Random(seed)
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    containers = [{"name": f"c{n}", "image": "python"} for n in range(3)]
    for container in containers:
        put(container, ["securityContext"], context)
    spec = {
        "containers": containers[:2],
        "initContainers": [containers[2]],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }
    containers[2]["restartPolicy"] = "Always"
    pod = {"metadata": {"name": "generated"}, "spec": spec}
    changes = [(pod, *change) for change in POD_CHANGES]
    changes += [(chance.choice(containers), *change) for change in CONTAINER_CHANGES]
    for change in changes[seed : seed + 1] or chance.sample(changes, chance.randint(2, 4)):
        put(*change)
    if "Unmasked" in json.dumps(pod):
        spec["hostUsers"] = False
    elif seed >= len(changes) and chance.random() < 0.05:
        for container in containers:
            del container["securityContext"]
        host = chance.random() < 0.5
        spec["securityContext"] = {"runAsNonRoot": True, "windowsOptions": {"hostProcess": host}}
        spec |= {"os": {"name": "windows"}, "hostNetwork": host}
    return pod


@pytest.mark.parametrize(("level", "tenant"), [("baseline", "a"), ("restricted", "restricted")])
def test_agreement(cluster, level, tenant):
    labels = {"pod-security.kubernetes.io/enforce": level}
    cluster.create("/api/v1/namespaces", {"metadata": {"name": level, "labels": labels}})
    verdicts = []
    for pod in map(generate, range(PODS)):
        theirs = cluster.http.post(f"/api/v1/namespaces/{level}/pods?dryRun=All", json=pod)
        if theirs.status_code == 422:
            continue
        assert theirs.is_success or "violates PodSecurity" in theirs.text, theirs.text
        sandbox = with_pod(pod["spec"])
        sandbox["spec"]["template"]["metadata"] = pod["metadata"]
        ours = cluster.http.post(f"{collection(f'ns-{tenant}')}?dryRun=All", json=sandbox)
        assert rules(ours) <= {"pod-security", "storage"}, ours.text
        assert ("pod-security" not in rules(ours)) == theirs.is_success, (
            pod,
            theirs.text,
            ours.text,
        )
        verdicts.append(theirs.is_success)
    # A pod that is not valid says nothing about either.
    print(f"{level}: {len(verdicts)} valid pods, {sum(verdicts)} allowed")
    assert len(verdicts) >= 500
    assert min(verdicts.count(True), verdicts.count(False)) >= 100
