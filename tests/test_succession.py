"""What passes from a tenant to a later one of its name, and from an admin to whom it lets in."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from lab.process import eventually
from resources import OWN
from support import (
    CREATE,
    INTRUDER,
    collection,
    denial,
    manifest,
    merge,
    namespaces,
    refusal,
    rules,
)

SINCE = "sandgate.io/data-since"
TEMPLATES = {"policy": {"allow_templates": True}}
RESTORE = {name: value for name, value in CREATE.items() if name != "image"}


@pytest.fixture
def admin_of(installed, do, caller):
    """Makes the tenant, and returns a client with an admin's key once the server knows it."""

    def admin_of(name, options="", **spec):
        do(f"tenant create {name} {options}")
        merge(installed.cluster, f"{OWN}/tenants/{name}", {"spec": spec}).raise_for_status()
        http = caller(do(f"key new --tenant {name} --name first --role admin"))
        eventually(lambda: http.get("/v1/sandboxes").is_success)
        return http

    return admin_of


@pytest.fixture
def add_data(installed):
    """Makes so many snapshots and templates, and returns their paths."""

    def add_data(http, namespace, count=1):
        sandbox = eventually(lambda: http.post("/v1/sandboxes", json=CREATE).json().get("id"))
        installed.workloads.kubelet.pod(namespace, sandbox)
        template = {"image": "python", "publish": f"oci://r.example/{namespace}/t"}
        paths = set()
        for _ in range(count):
            made = http.post(f"/v1/sandboxes/{sandbox}/snapshots", json={}).raise_for_status()
            path = f"/v1/snapshots/{made.json()['id']}"
            eventually(lambda path=path: http.get(path).json()["status"]["state"] == "Ready")
            made = http.post("/v1/templates", json=template).raise_for_status()
            paths |= {path, f"/v1/templates/{made.json()['templateId']}"}
        return paths

    return add_data


def listed(http, size=20):
    """The paths of all rows, from pages whose counts must agree with them."""
    paths = set()
    for table, id in (("snapshots", "id"), ("templates", "templateId")):
        pages = []
        while not pages or pages[-1]["pagination"]["hasNextPage"]:
            query = {"pageSize": size, "page": len(pages) + 1}
            pages.append(http.get(f"/v1/{table}", params=query).raise_for_status().json())
        found = [f"/v1/{table}/{it[id]}" for page in pages for it in page["items"]]
        counts = {(it["pagination"]["totalItems"], it["pagination"]["totalPages"]) for it in pages}
        assert counts == {(len(found), -(-len(found) // size))}
        paths |= set(found)
    return paths


@pytest.mark.timeout(240)
def test_new_tenant_starts_empty(installed, api, do, admin_of, add_data):
    first = admin_of("cust", "--delete-namespace", **TEMPLATES)
    old = add_data(first, "cust", 3)
    assert listed(first, 2) == old
    do("tenant delete cust")
    eventually(lambda: api.get("/api/v1/namespaces/cust").status_code == 404, 90)

    second = admin_of("cust", **TEMPLATES)
    assert listed(second) == listed(second, 2) == set()
    for path in old:
        table, id = path.split("/")[2:]
        never = second.get(path.replace(id, id[:-4] + "0000"))
        assert refusal(second.get(path)) == refusal(second.delete(path)) == refusal(never)
        asked = RESTORE | {"snapshotId": id} if table == "snapshots" else {"templateId": id}
        assert refusal(second.post("/v1/sandboxes", json=asked)) == refusal(never)
    new = add_data(second, "cust", 3)
    assert listed(second) == listed(second, 2) == listed(second, 1) == new

    # Nothing was deleted, and only an administrator can show it again.
    path, everything = "/api/v1/namespaces/cust", {"metadata": {"labels": {SINCE: "0"}}}
    assert rules(merge(installed.cluster, path, everything, headers=INTRUDER)) == {"fence"}
    merge(installed.cluster, path, everything).raise_for_status()
    eventually(lambda: listed(second) == old | new, 5)


@pytest.mark.timeout(240)
def test_new_tenant_cannot_commit_under_a_name_of_the_old_one(api, do):
    """Or a leftover Job would make the old one's image pass for its own."""

    def snapshot(sandbox):
        made = manifest("s", kind="SandboxSnapshot") | {"spec": {"sandboxName": sandbox}}
        return api.post(collection("heir", "SandboxSnapshot"), json=made, params={"dryRun": "All"})

    def offered():
        return re.search(r'such as "(.*?)"', denial(snapshot("dev")))[1]

    do("tenant create heir --delete-namespace")
    assert rules(snapshot(old := offered())) == set()
    do("tenant delete heir")
    eventually(lambda: api.get("/api/v1/namespaces/heir").status_code == 404, 90)
    do("tenant create heir")
    assert rules(snapshot(old)) == {"snapshots"}
    assert rules(snapshot(offered())) == set()


@pytest.mark.timeout(240)
def test_adopted_or_restored_namespace_keeps_its_data(installed, api, do, admin_of, add_data):
    data = add_data(admin_of("kept", **TEMPLATES), "kept")
    do("tenant delete kept")
    assert listed(admin_of("kept", "--adopt")) == data

    path = "/api/v1/namespaces/kept"
    backup = {it: api.get(path).json()["metadata"][it] for it in ("name", "labels", "annotations")}
    do("tenant delete kept")
    api.delete(path).raise_for_status()
    eventually(lambda: api.get(path).status_code == 404, 90)
    installed.cluster.create("/api/v1/namespaces", {"metadata": backup})
    assert listed(admin_of("kept", "--adopt")) == data


def account(installed, caller, name):
    installed.cluster.kubectl("create", "serviceaccount", name).check_returncode()
    token = installed.cluster.kubectl("create", "token", name, "--audience=sandgate").stdout
    return caller(token.strip()), {"serviceAccount": f"default/{name}"}


def test_invitation_changes_neither_where_calls_land_nor_whose_limits_they_use(
    installed, caller, admin_of
):
    home, other = admin_of("zulu"), admin_of("alpha")
    member, who = account(installed, caller, "member")
    home.post("/v1/members", json=who | {"role": "edit"}).raise_for_status()
    sandbox = eventually(lambda: member.post("/v1/sandboxes", json=CREATE).json().get("id"))
    other.post("/v1/members", json=who | {"role": "admin"}).raise_for_status()
    eventually(lambda: namespaces(member) == {"zulu": "edit", "alpha": "admin"}, 2)

    [replica] = installed.ready
    for path in (f"/v1/sandboxes/{sandbox}", "/k8s/apis", "/k8s/version"):
        answer = member.get(path).raise_for_status()
        assert replica.record(request_id=answer.headers["X-Request-ID"])["tenant"] == "zulu"
    chosen = member.get("/v1/sandboxes", headers={"X-Sandgate-Tenant": "alpha"})
    assert chosen.json()["items"] == []


def test_invitation_counts_only_once_it_is_used(installed, caller, admin_of):
    early, wanted = admin_of("early"), admin_of("wanted")
    member, who = account(installed, caller, "newcomer")
    for admin in (early, wanted):
        admin.post("/v1/members", json=who | {"role": "edit"}).raise_for_status()
        assert namespaces(member)
    assert refusal(member.get("/v1/sandboxes")) == (400, "AMBIGUOUS_TENANT")

    member.get("/v1/sandboxes", headers={"X-Sandgate-Tenant": "wanted"}).raise_for_status()
    eventually(lambda: member.get("/v1/sandboxes").is_success)
    member.get("/v1/sandboxes", headers={"X-Sandgate-Tenant": "early"}).raise_for_status()
    # Neither a new role nor a new process undoes it.
    wanted.post("/v1/members", json=who | {"role": "view"}).raise_for_status()
    [old] = installed.ready
    new = installed.add_replica()
    old.stop()
    eventually(lambda: installed.ready == [new] and installed.leaders())
    request_id = member.get("/v1/sandboxes").raise_for_status().headers["X-Request-ID"]
    assert new.record(request_id=request_id)["tenant"] == "wanted"

    def landing():
        return member.get("/k8s/api/v1/namespaces/default").json()["metadata"]["name"]

    member.put("/v1/default-tenant", headers={"X-Sandgate-Tenant": "early"}).raise_for_status()
    eventually(lambda: landing() == "early", 2)
    foreign = member.put("/v1/default-tenant", headers={"X-Sandgate-Tenant": "a"})
    assert refusal(foreign) == (403, "FORBIDDEN")
    assert refusal(early.put("/v1/default-tenant")) == (409, "CONFLICT")


def test_what_an_expiring_key_makes_expires_with_it(installed, api, do, caller, admin_of):
    lasting = admin_of("brief")
    (guest, who), (_, regular) = (account(installed, caller, it) for it in ("guest", "regular"))
    lasting.post("/v1/members", json=regular | {"role": "view"}).raise_for_status()
    end = (datetime.now(UTC) + timedelta(seconds=12)).strftime("%Y-%m-%dT%H:%M:%SZ")
    hour = lasting.post("/v1/keys", json={"name": "hour", "role": "admin", "expires": end}).json()
    brief = caller(hour["key"])

    far = {"expires": "2099-01-01T00:00:00Z"}
    made = [
        brief.post("/v1/keys", json={"name": "minted", "role": "admin"}),
        brief.post("/v1/keys", json={"name": "far", "role": "admin"} | far),
        brief.post("/v1/members", json=who | {"role": "admin"}),
        guest.post("/v1/keys", json={"name": "by-guest", "role": "admin"}),
    ]
    made = [it.raise_for_status().json() for it in made]
    assert {it["expires"] for it in made} == {end}
    makers = [*["key:brief/brief/hour"] * 3, "system:serviceaccount:default:guest"]
    assert [it["createdBy"] for it in made] == makers
    assert brief.post("/v1/members", json=regular | {"role": "admin"}).status_code == 409
    assert brief.post("/v1/projects", json={"name": "p"}).json()["createdBy"] == makers[0]
    kept = lasting.post("/v1/keys", json={"name": "kept", "role": "view"}).json()
    assert kept["expires"] is None

    stored = api.get(f"{OWN}/tenants/brief").json()
    assert stored["metadata"]["annotations"]["sandgate.io/created-by"] == "admin"
    assert stored["spec"]["keys"][0]["createdBy"] == "admin"
    holders = [guest, *(caller(it["key"]) for it in made if "key" in it)]
    assert all(map(namespaces, holders))
    eventually(lambda: not any(map(namespaces, holders)), 15)
    assert namespaces(caller(kept["key"]))
