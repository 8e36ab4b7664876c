"""Tenants as cluster resources, with kube-controller-manager and the manifests' service account."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from opensandbox.sync.sandbox import SandboxSync

from lab.installed import ROOT
from lab.opensandbox import sdk_config
from lab.process import eventually
from lab.sandgate import KEY_HEADER
from resources import NAMESPACES, OWN, PARTS, put, reason
from support import (
    LABEL,
    client,
    collection,
    manifest,
    merge,
    named_key,
    namespaces,
    rules,
)


def test_one_command_a_key_and_a_create_with_no_restart(installed, api, do, tmp_path, monkeypatch):
    for _ in range(2):
        assert (
            do("tenant create blue --display-name=Blue") == "Tenant blue is ready in namespace blue"
        )
    key = do("key new --tenant blue --name first")
    assert key not in api.get(f"{OWN}/tenants/blue").text
    (tmp_path / "ca.crt").write_text(
        installed.secret("/api/v1/namespaces/sandgate-system/secrets/sandgate-state", "ca.crt")
    )
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    with client(installed, verify=installed.trust()) as http:
        eventually(lambda: http.get("/v1/sandboxes", headers={KEY_HEADER: key}).is_success, 10)
        assert http.get("/v1/pools", headers={KEY_HEADER: key}).json() == {"items": []}
    eventually(lambda: "hard" in api.get(PARTS[0].format("blue")).json()["status"])
    sandbox = SandboxSync.create(
        "python:3.11", connection_config=sdk_config(installed.urls["gateway"], key)
    )
    sandbox.close()
    assert (
        api.get(f"{collection('blue')}/{sandbox.id}").json()["metadata"]["labels"][LABEL] == "blue"
    )
    assert (
        "Blue" in do("tenant list") and "True" in installed.cluster.kubectl("get", "tenants").stdout
    )
    assert "FAIL" not in do("tenant check blue") and "cannot see" in do("tenant check a")
    assert "0 with findings" in do(f"scan --config {installed.ready[0].config_file}")


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Tenant", {"keys": [{"name": "k", "role": "edit", "sha256": "a-plain-key"}]}),
        ("Tenant", {"policy": {"max_cpu": "lots"}}),
        ("Tenant", {"policy": {"maxCpu": 1}}),
        ("Tenant", {"quota": {"sandboxes": "many"}}),
        ("Project", {"tenant": "blue"}),
        ("Membership", {"tenant": "blue", "role": "view"}),
        ("Membership", {"tenant": "blue", "role": "view", "user": "no-source"}),
        ("Tenant", {"limits": {"burst_seconds": "unlimited"}}),
    ],
)
def test_schemas_refuse(installed, kind, spec):
    assert put(installed, kind, "refused", **spec).returncode == 1


def test_conflicts_take_nothing_from_an_owner(installed, api, do, caller):
    installed.cluster.add_namespaces("was-there")
    do("tenant create first")
    put(installed, "Tenant", "second", keys=[named_key("contested", "view")])
    eventually(lambda: reason(api, "tenants/second") == "Ready")
    put(installed, "Tenant", "first", keys=[named_key("contested", "admin")])
    eventually(lambda: reason(api, "tenants/first") == "KeyTaken")
    assert namespaces(caller("contested")) == {"second": "view"}
    for command, words in [
        ("thief --namespace first --adopt", "belongs to another"),
        ("thief-2 --namespace ns-a --adopt", "belongs to another"),
        ("a", "the tenants file has"),
        ("system --namespace kube-system --adopt", "system namespace"),
        ("was-there", "set adoptNamespace"),
    ]:
        assert words in do(f"tenant create {command}", 1)
    assert LABEL not in api.get(f"{NAMESPACES}/was-there").text
    do("tenant create was-there --adopt")
    assert "cannot change" in do("tenant create first --namespace other", 1)


def test_projects_inherit_and_are_picked_by_header_or_key(installed, api, do, caller):
    put(
        installed,
        "Tenant",
        "green",
        policy={"registries": ["docker.io"]},
        keys=[named_key("green", "edit")],
    )
    do("tenant create green-web")
    long = do(f"project create {'x' * 63} --tenant green").split()[-1]
    web = do("project create web --tenant green").split()[-1]
    assert len(long) == 63 and web.startswith("green-web-")
    assert do("project create web --tenant green").split()[-1] == web
    assert len(json.loads(do("project list --tenant green -ojson"))) == 2

    whole, bound = caller("green"), caller(do("key new --tenant green --project web --name web"))
    assert (namespaces(whole).keys(), namespaces(bound).keys()) == ({"green", long, web}, {web})
    path = f"/k8s{collection('default')}?dryRun=All"
    for http, headers, expected in (
        (whole, {}, "green"),
        (whole, {"X-Sandgate-Project": "web"}, web),
        (bound, {}, web),
    ):
        post = partial(http.post, path, json=manifest("x"), headers=headers)
        made = eventually(lambda post=post: post().json().get("metadata"))
        assert (made["namespace"], made["labels"][LABEL]) == (expected, "green")
    assert bound.get("/v1/sandboxes", headers={"X-Sandgate-Namespace": "green"}).status_code == 403

    merge(
        installed.cluster,
        f"{OWN}/projects/green.web",
        {"spec": {"policy": {"registries": ["*"], "max_replicas": 0}}},
    )
    eventually(lambda: reason(api, "projects/green.web") == "Loosens")
    foreign = manifest("x")
    foreign["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/x"
    assert rules(bound.post(path, json=foreign)) == {"images", "resources"}


def test_secrets_are_inherited_only_where_the_chart_allows(installed, api, do):
    cluster, chosen = installed.cluster, {"secrets": ["pull"], "configMaps": ["settings"]}
    do("tenant create heir")
    do("project create one --tenant heir")
    for name in ("pull", "private"):
        cluster.kubectl("create", "secret", "generic", name, "-n", "heir", "--from-literal=k=v")
    cluster.kubectl("create", "configmap", "settings", "-n", "heir", "--from-literal=k=v")
    merge(cluster, f"{OWN}/tenants/heir", {"spec": {"inherit": chosen}}).raise_for_status()
    eventually(lambda: reason(api, "tenants/heir") == "NotInherited")

    render = [
        "helm",
        "template",
        ROOT / "charts/sandgate",
        "-n",
        "sandgate-system",
        "--kube-version=1.34.0",
    ]
    only = [
        "--set=tenantResources.inherit=true",
        "-s",
        "templates/rbac.yaml",
        "-s",
        "templates/tenant-rbac.yaml",
    ]
    cluster.kubectl("apply", "-f-", stdin=subprocess.check_output([*render, *only], text=True))
    copy = f"{NAMESPACES}/heir-one/secrets/pull"
    eventually(lambda: api.get(copy.replace("secrets/pull", "configmaps/settings")).is_success)
    assert api.get(copy).json()["data"] == {"k": "dg=="}
    assert api.get(copy.replace("pull", "private")).status_code == 404
    merge(cluster, f"{OWN}/tenants/heir", {"spec": {"inherit": None}}).raise_for_status()
    eventually(lambda: api.get(copy).status_code == 404)
    eventually(lambda: api.get(PARTS[-1].format("heir") + "-inherit").status_code == 404)


def test_tenant_with_a_quota_and_its_project_can_be_applied_together(installed, api):
    project = {"metadata": {"name": "together.web"}, "spec": {"tenant": "together", "name": "web"}}
    types = {"apiVersion": "sandgate.io/v1alpha1", "kind": "Project"}
    api.post(f"{OWN}/projects", json=types | project).raise_for_status()
    put(installed, "Tenant", "together", quota={"sandboxes": 20}).check_returncode()
    eventually(
        lambda: reason(api, "tenants/together") == reason(api, "projects/together.web") == "Ready",
        20,
    )


def test_quota_holds_across_projects_under_concurrent_creates(api, do):
    do("tenant create small --quota sandboxes=6")
    for name in ("one", "two"):
        do(f"project create {name} --tenant small")
    spaces = ["small", "small-one", "small-two"]

    def made():
        return sum(len(api.get(collection(it)).json()["items"]) for it in spaces)

    def attempt(number, among=spaces):
        written = manifest(None, generateName="x-")
        return api.post(collection(among[number % len(among)]), json=written).status_code

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(attempt, range(120))) <= {201, 403, 409}
    # Some of the quota may have been on its way between namespaces.
    eventually(lambda: [attempt(number) for number in range(3)] and made() >= 6, 60)
    assert made() == 6
    api.delete(collection("small")).raise_for_status()
    api.delete(collection("small-one")).raise_for_status()
    # One project can come to use it all, and keeps it in the count once it is deleted.
    eventually(lambda: attempt(0, ["small-two"]) and made() == 6, 60)
    do("project delete two --tenant small")
    for number in range(10):
        time.sleep(0.5)
        assert attempt(number, spaces[:2]) == 403


def test_grant_revoke_and_deletion(installed, api, do, caller):
    cluster = installed.cluster
    do("tenant create gone")
    do("project create extra --tenant gone")
    cluster.kubectl("create", "serviceaccount", "ci")
    account = caller(cluster.kubectl("create", "token", "ci", "--audience=sandgate").stdout.strip())
    who = "--tenant gone --service-account default/ci"
    for command, expected in [
        (f"grant {who} --project extra --role admin", {"gone-extra": "admin"}),
        (f"grant {who} --role edit", {"gone": "edit", "gone-extra": "admin"}),
        (f"grant {who} --role view", {"gone": "view", "gone-extra": "admin"}),
        (f"revoke {who} --project extra", {"gone": "view", "gone-extra": "view"}),
        (f"revoke {who} --project extra", {"gone": "view", "gone-extra": "view"}),
    ]:
        do(command)
        eventually(lambda expected=expected: namespaces(account) == expected, 1)

    key = caller(do("key new --tenant gone --name k"))
    cluster.kubectl("create", "configmap", "data", "-n", "gone").check_returncode()
    do("tenant delete gone")
    eventually(lambda: key.get("/v1/whoami").status_code == 401 and namespaces(account) == {}, 1)
    do("tenant delete gone")
    assert "set adoptNamespace" in do("tenant create gone", 1)
    do("tenant create gone --adopt --delete-namespace")
    assert namespaces(account) == {} and api.get(f"{NAMESPACES}/gone/configmaps/data").is_success
    do("tenant delete gone")
    eventually(lambda: api.get(f"{NAMESPACES}/gone").status_code == 404, 60)
    assert api.get(f"{NAMESPACES}/gone-extra").json()["status"]["phase"] == "Active"


def test_admin_manages_its_own_and_no_more(installed, api, do, caller):
    put(
        installed,
        "Tenant",
        "own",
        maxProjects=1,
        keys=[named_key("own-admin", "admin"), named_key("own-edit", "edit")],
    )
    do("tenant create own")
    do("tenant create neighbour")
    theirs = do("grant --tenant neighbour --service-account default/default --role view").split()[1]
    admin = caller("own-admin")
    assert caller("own-edit").get("/v1/keys").status_code == 403
    for field in (
        {"namespace": "kube-system"},
        {"adoptNamespace": True},
        {"quota": {}},
        {"tenant": "neighbour"},
    ):
        assert admin.post("/v1/projects", json={"name": "p", **field}).status_code == 400
    made = admin.post("/v1/projects", json={"name": "p"}).json()
    assert (made["namespace"], made["ready"]) == ("own-p", True)
    assert admin.post("/v1/projects", json={"name": "q"}).status_code == 409

    key = admin.post("/v1/keys", json={"name": "ci", "role": "admin", "project": "p"}).json()["key"]
    assert (
        namespaces(caller(key)) == {"own-p": "admin"}
        and caller(key).get("/v1/keys").status_code == 403
    )
    assert (
        "sha256" not in admin.get("/v1/keys").raise_for_status().text
        and key not in installed.ready[0].audit_file.read_text()
    )
    admin.delete("/v1/keys/ci").raise_for_status()
    eventually(lambda: caller(key).get("/v1/whoami").status_code == 401, 1)

    member = admin.post(
        "/v1/members", json={"serviceAccount": "default/default", "role": "admin"}
    ).json()
    invited = caller(
        installed.cluster.kubectl(
            "create", "token", "default", "--audience=sandgate"
        ).stdout.strip()
    )
    assert namespaces(invited).keys() == {"neighbour", "own", "own-p"}
    # An invitation does not change where its calls land.
    assert invited.get("/k8s/api/v1/namespaces/default").json()["metadata"]["name"] == "neighbour"
    assert admin.get("/v1/members").json() == {"items": [member]}
    assert admin.delete(f"/v1/members/{theirs}").status_code == 404
    for path in (f"/v1/members/{member['name']}", "/v1/projects/p"):
        assert admin.delete(path).status_code == 204


@contextmanager
def unchecked_settings(cluster):
    """As under a registration from before Tenants' settings were checked."""

    def select(selector):
        webhook = {"name": "settings.validate.sandgate.io", "objectSelector": selector}
        patch = ["patch", "validatingwebhookconfiguration/sandgate", "-p"]
        cluster.kubectl(*patch, json.dumps({"webhooks": [webhook]})).check_returncode()

    select({"matchLabels": {"no": "object"}})
    yield
    select(None)


def test_retain_is_in_force_before_a_deletion_is_allowed(installed, api, do):
    do("tenant create mind --delete-namespace")
    # The controller leaves the namespace of an invalid Tenant as it is.
    changed = {"deletionPolicy": "Retain", "upstream": {"url": "http://127.0.0.1:1"}}
    with unchecked_settings(installed.cluster):
        patch = partial(merge, installed.cluster, f"{OWN}/tenants/mind", {"spec": changed})
        eventually(lambda: patch().is_success)
    assert "would still be deleted" in do("tenant delete mind", 1)
    merge(installed.cluster, f"{OWN}/tenants/mind", {"spec": {"upstream": None}})
    do("tenant create mind --keep-namespace")
    assert "ownerReferences" not in api.get(f"{NAMESPACES}/mind").json()["metadata"]
    do("tenant delete mind")


def test_quota_is_checked_tightened_and_moves_to_where_it_is_wanted(installed, api, do):
    assert "has an unknown key" in do("tenant create few --quota sandbox=1", 1)
    do("tenant create few --quota sandboxes=1,pods=1")
    do("tenant create few --quota pods=")
    assert api.get(f"{OWN}/tenants/few").json()["spec"]["quota"] == {"sandboxes": "1"}
    do("project create one --tenant few")
    for namespace in ("few-one", "few", "few-one"):
        post = partial(api.post, collection(namespace), json=manifest("x"))
        eventually(lambda post=post: post().is_success, 15)
        api.delete(f"{collection(namespace)}/x").raise_for_status()
    for quota in ("sandboxes=2", "sandboxes=,services.nodeports=1"):
        assert "more than the tenant's" in do(f"project create one --tenant few --quota {quota}", 1)
    assert api.get(PARTS[0].format("few-one")).json()["spec"]["hard"]["services.nodeports"] == "0"


def test_nothing_passes_to_a_later_project_or_tenant_of_the_same_name(installed, api, do, caller):
    do("tenant create again")
    assert "no such project" in do("grant --tenant again --project p --role view --user x:y", 1)
    early = {"tenant": "again", "project": "later", "serviceAccount": "a/b", "role": "admin"}
    put(installed, "Membership", "early", **early).check_returncode()
    do("project create p --tenant again")
    bound = caller(do("key new --tenant again --project p --name contractor"))
    admin = caller(do("key new --tenant again --name admin --role admin"))
    assert bound.get("/v1/whoami").status_code == 200
    assert admin.delete("/v1/projects/p").status_code == 403
    typo = {"name": "q", "policy": {"maxCpu": 1}}
    assert "maxCpu" in admin.post("/v1/projects", json=typo).json()["message"]

    do("project delete p --tenant again")
    assert "another tenant" in do("tenant create taker --namespace again-p --adopt", 1)
    do("tenant delete taker")
    do("project create p --tenant again")
    do("tenant create again")
    assert bound.get("/v1/whoami").status_code == 401
    do("tenant check again")
    do("key delete --tenant again --name admin")
    eventually(lambda: admin.get("/v1/whoami").status_code == 401, 1)
    do("tenant delete again")
    eventually(lambda: api.get(f"{OWN}/memberships/early").status_code == 404)


def test_answer_is_503_until_the_first_sync(installed, start, cleanup):
    stranger = {"kubeconfig": str(installed.cluster.kubeconfig("stranger", token="not-a-token"))}
    sandgate = start(
        gateway={}, tenants={"file": "tenants.toml", "resources": True}, kubernetes=stranger
    )
    assert (
        cleanup(client(sandgate, "a")).get("/v1/whoami").status_code
        == sandgate.probe("/readyz")
        == 503
    )


@pytest.mark.timeout(900)
def test_a_thousand_tenants_converge_and_then_nothing_is_written(installed, api):
    def add(number):
        written = {
            "apiVersion": "sandgate.io/v1alpha1",
            "kind": "Tenant",
            "metadata": {"name": f"t{number}", "labels": {"many": "yes"}},
        }
        api.post(f"{OWN}/tenants", json=written).raise_for_status()

    def ready():
        tenants = api.get(f"{OWN}/tenants?labelSelector=many").json()["items"]
        return sum(
            it.get("status", {}).get("conditions", [{}])[0].get("status") == "True"
            for it in tenants
        )

    def writes():
        events = (
            line
            for line in installed.cluster.audit_log.open()
            if "sandgate-system:sandgate" in line
        )
        return [
            json.loads(it)["requestURI"]
            for it in events
            if not any(kind in it for kind in ("/leases/", "/secrets/", "webhookconfigurations/"))
        ]

    def settled():
        count = len(writes())
        time.sleep(3)
        return count == len(writes()) and count

    began = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(1000)))
    eventually(lambda: ready() == 1000, 800, every=3)
    print(f"converged in {time.monotonic() - began:.0f} s")
    # A pass that began on a view from before the last statuses sends those again.
    before = eventually(settled, 60)
    time.sleep(12)
    assert before > 5000 and writes()[before:] == []


def test_each_new_cause_gets_an_event_with_its_own_message(installed, api):
    def notes():
        events = api.get("/apis/events.k8s.io/v1/namespaces/default/events").json()["items"]
        return {event["note"] for event in events if event["regarding"]["name"] == "reported"}

    keys = [named_key(name, "view") for name in ("shared-one", "shared-two")]
    put(installed, "Tenant", "holder", keys=keys)
    eventually(lambda: reason(api, "tenants/holder") == "Ready")
    for key in keys:
        put(installed, "Tenant", "reported", keys=[key])
        note = f"key {key['name']} is in use already; make a new one"
        eventually(lambda note=note: note in notes())
