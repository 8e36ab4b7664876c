"""With the scope `own`, a caller has what it made, and others' look as if they did not exist."""

import json
import re
import uuid
from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as websocket

from lab.process import eventually
from lab.sandgate import KEY_HEADER, run, write_tenants
from support import (
    CREATE,
    KEYS,
    UNDISTURBED,
    client,
    collection,
    create,
    execd,
    manifest,
    named_key,
    refusal,
    rules,
    tenant,
)
from team import OWN, TENANTS, mint

MAKER, SCOPE = "sandgate.io/maker", "sandgate.io/scope"
TABLE = (Path(__file__).parents[1] / "src/gateway/route/table.rs").read_text()
ROUTES = re.findall(r'route\("(\w+)",\s*"(/sandboxes/\{id\}[^"]*)"', TABLE)
BODIES = {"renew-expiration": {"expiresAt": "2999-01-01T00:00:00Z"}, "previews": {"port": 80}}
SANDBOXES, SNAPSHOTS = (
    f"/k8s{collection('ns-a', it)}" for it in ("BatchSandbox", "SandboxSnapshot")
)
PODS, EVENTS = (f"/k8s/api/v1/namespaces/ns-a/{it}" for it in ("pods", "events"))


@pytest.fixture(scope="module")
def bob(as_holder):
    return as_holder("bob")


@pytest.fixture(scope="module")
def admin(as_holder):
    return as_holder(KEYS["a"])


@pytest.fixture(scope="module")
def others(bob, admin, as_holder):
    """The ids of a sibling's sandbox, one of the whole tenant's, another tenant's, and none."""
    return [create(bob), create(admin), create(as_holder(KEYS["b"])), str(uuid.uuid4())]


def maker(http):
    return http.get("/v1/whoami").json()["maker"]


def call(http, method, pattern, id):
    body = BODIES.get(pattern.rpartition("/")[2], {}) if method not in ("GET", "HEAD") else None
    return http.request(method, "/v1" + pattern.format(id=id, port=44772, name="x"), json=body)


def seen(response, id):
    return response.status_code, response.text.replace(id, "ID")


def names(http, path, **query):
    listed = http.get(path, params=query).raise_for_status().json()
    return {it["metadata"]["name"] for it in listed["items"]}


def snapshot(http, sandbox, **body):
    id = http.post(f"/v1/sandboxes/{sandbox}/snapshots", json=body).raise_for_status().json()["id"]
    eventually(lambda: http.get(f"/v1/snapshots/{id}").json()["status"]["state"] == "Ready")
    return id


def test_every_route_of_a_sandbox_for_an_own_key_and_for_its_token(team, ann, as_holder, others):
    assert len(ROUTES) > 30
    own, siblings = create(ann), [create(ann), *others]
    token = as_holder(mint(ann, own))
    # Those that end the token or the sandbox go last.
    last = ["/sandboxes/{id}/tokens", "/sandboxes/{id}/pause", "/sandboxes/{id}"]
    for method, pattern in sorted(
        ROUTES, key=lambda it: last.index(it[1]) if it[1] in last and it[0] != "GET" else -1
    ):
        if pattern != "/sandboxes/{id}/pause" and (method, pattern) != ("DELETE", last[2]):
            opens = "/proxy/" in pattern or "/endpoints/" in pattern
            assert (call(token, method, pattern, own).status_code == 403) != opens, pattern
            assert {call(token, method, pattern, id).status_code for id in siblings} == {403}
        [(status, _)] = {seen(call(ann, method, pattern, id), id) for id in others}
        assert status == 404, pattern
        response = call(ann, method, pattern, own)
        record = team.replicas[0].record(request_id=response.headers["X-Request-ID"])
        assert record["decision"] == "allow" and "SANDBOX_NOT_FOUND" not in response.text, pattern
    refused = team.replicas[0].record(name=others[0], operation="sandbox.delete")
    assert (refused["decision"], refused["rules"]) == ("deny", ["scope"])


def test_lists_count_and_page_only_the_callers_own(ann, bob, admin):
    tag = {"batch": uuid.uuid4().hex}
    made = [create(http, metadata=tag) for http in (ann, bob, ann, admin, ann)]

    def page(http, filter=f"batch={tag['batch']}", **query):
        return http.get("/v1/sandboxes", params={"metadata": filter, **query}).json()

    first, second = (page(ann, pageSize=2, page=number) for number in (1, 2))
    assert {it["id"] for it in first["items"] + second["items"]} == set(made[::2])
    assert (second["pagination"]["totalItems"], second["pagination"]["hasNextPage"]) == (3, False)
    assert [it["metadata"] for it in page(admin)["items"]] == [tag] * 5
    of_bob = f"batch={tag['batch']}&{MAKER}={maker(bob)}"
    assert [it["id"] for it in page(admin, of_bob)["items"]] == [made[1]]
    assert made[1] not in json.dumps([page(ann, of_bob), ann.get("/sandboxes?pageSize=200").json()])


def test_maker_is_recorded_and_neither_api_sets_or_changes_it(team, ann, bob, admin):
    own, forged = create(ann), {MAKER: maker(bob)}
    by_hand = admin.post(SANDBOXES, json=manifest("by-hand")).raise_for_status().json()
    assert by_hand["metadata"]["labels"][MAKER] == maker(admin)
    for http in (ann, admin):
        id = create(http)
        labels = team.workloads.kubelet.pod("ns-a", id)["metadata"]["labels"]
        assert (labels[MAKER], labels.get(SCOPE)) == (maker(http), "own" if http is ann else None)
        assert "metadata" not in http.get(f"/v1/sandboxes/{id}").json()
        assert http.post("/v1/sandboxes", json=CREATE | {"metadata": forged}).status_code == 400
        for patch, status in ((forged, 400), ({SCOPE: None}, 400), ({"team": "x"}, 200)):
            assert http.patch(f"/v1/sandboxes/{own}/metadata", json=patch).status_code == status

    assert rules(admin.post(SANDBOXES, json=manifest("forged", labels=forged))) == {"maker"}
    kind = {"Content-Type": "application/merge-patch+json"}
    for patch in (
        {"metadata": {"labels": forged}},
        {"spec": {"template": {"metadata": {"labels": {SCOPE: None}}}}},
    ):
        assert rules(admin.patch(f"{SANDBOXES}/{own}", json=patch, headers=kind)) == {"maker"}

    # `kubectl replace` need not repeat the label.
    body = manifest("replaced", annotations=UNDISTURBED)
    body["metadata"]["resourceVersion"] = admin.post(SANDBOXES, json=body).json()["metadata"][
        "resourceVersion"
    ]
    replaced = admin.put(f"{SANDBOXES}/replaced", json=body).raise_for_status().json()
    assert replaced["metadata"]["labels"][MAKER] == maker(admin)


def test_snapshots_are_their_makers_and_lead_to_nobody_elses_image(team, ann, bob, admin):
    sandbox, bobs = create(ann), create(bob)
    for id in (sandbox, bobs):
        team.workloads.kubelet.pod("ns-a", id)
    made = [
        snapshot(http, of)
        for http, of in [(ann, sandbox), (bob, bobs), (admin, sandbox), (ann, sandbox)]
    ]
    pages = [
        ann.get("/v1/snapshots", params={"sandboxId": sandbox, "pageSize": 1, "page": it}).json()
        for it in (1, 2, 3)
    ]
    assert [[it["id"] for it in page["items"]] for page in pages] == [[made[3]], [made[0]], []]
    assert {page["pagination"]["totalItems"] for page in pages} == {2}
    assert not {made[1], made[2]} & {it["id"] for it in ann.get("/v1/snapshots").json()["items"]}
    by_admin = f"{SNAPSHOTS}/osb-snap-{uuid.UUID(made[2]).hex}"
    assert admin.get(by_admin).json()["metadata"]["labels"][MAKER] == maker(admin)
    assert ann.get(by_admin).status_code == ann.delete(by_admin).status_code == 404

    restore = {name: value for name, value in CREATE.items() if name != "image"}
    for use, status in (
        (lambda id: ann.get(f"/v1/snapshots/{id}"), 200),
        (lambda id: ann.post("/v1/sandboxes", json=restore | {"snapshotId": id}), 202),
        (lambda id: ann.delete(f"/v1/snapshots/{id}"), 204),
    ):
        [(refused, _)] = {seen(use(id), id) for id in (made[1], made[2], str(uuid.uuid4()))}
        assert (refused, use(made[0]).status_code) == (404, status)
    [image] = (it for it, (_, pod) in team.workloads.committer.pushed.items() if pod == f"{bobs}-0")
    by_image = CREATE | {"image": {"uri": image}}
    assert [it.post("/v1/sandboxes", json=by_image).status_code for it in (ann, admin)] == [
        403,
        202,
    ]


def test_a_claims_name_is_each_makers_own_and_nothing_shared_is_used(team, ann, bob, admin):
    def claim(http, name):
        id = create(http, volumes=[{"name": "v", "mountPath": "/v", "pvc": {"claimName": name}}])
        volumes = team.workloads.kubelet.pod("ns-a", id)["spec"]["volumes"]
        [found] = (it["persistentVolumeClaim"] for it in volumes if it["name"] == "v")
        return found["claimName"]

    anns, bobs, shared = (claim(http, "data") for http in (ann, bob, admin))
    assert shared == "data" and len({anns, bobs, shared, claim(ann, bobs)}) == 4
    assert claim(ann, "data") == anns
    for response in (
        ann.post("/v1/sandboxes", json={"extensions": {"poolRef": "*"}}),
        ann.get("/v1/pools"),
        ann.get("/v1/templates"),
        ann.post(SANDBOXES, json=manifest("by-ann")),
        ann.get("/k8s/api/v1/namespaces/ns-a/resourcequotas"),
    ):
        assert response.status_code == 403 and "scope `own`" in response.text


def test_kubernetes_api_shows_only_the_callers_objects_pods_logs_and_events(
    team, ann, admin, others
):
    own, bobs, absent = create(ann), others[0], others[-1]
    for id in (bobs, own):
        team.workloads.kubelet.pod("ns-a", id)
        about = {"kind": "Pod", "name": f"{id}-0", "namespace": "ns-a"}
        event = {"metadata": {"name": f"{id}-0.1"}, "involvedObject": about, "message": id}
        team.cluster.create(EVENTS.removeprefix("/k8s"), event)
    table = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
    for path, suffix in ((SANDBOXES, ""), (PODS, "-0"), (EVENTS, "-0.1")):
        assert {own + suffix, bobs + suffix} <= names(admin, path)
        for query in (
            {},
            {"limit": 1},
            {"labelSelector": "!x"},
            {"watch": 1, "resourceVersion": 0, "timeoutSeconds": 1},
        ):
            for headers in ({}, table):
                text = ann.get(path, params=query, headers=headers).raise_for_status().text
                assert own in text and bobs not in text and '"continue":"e' not in text, (
                    path,
                    query,
                )
        assert ann.get(f"{path}/{own}{suffix}").status_code == 200
        [(status, _)] = {seen(ann.get(f"{path}/{id}{suffix}"), id) for id in (bobs, absent)}
        assert status == 404
    assert len({seen(ann.get(f"{PODS}/{id}-0/log"), id) for id in (bobs, absent)}) == 1
    assert ann.delete(f"{SANDBOXES}/{bobs}").status_code == 404
    ann.delete(
        SANDBOXES, params={"labelSelector": f"opensandbox.io/id in ({own},{bobs})"}
    ).raise_for_status()
    assert {own, bobs} & names(admin, SANDBOXES) == {bobs}


def test_narrowing_a_scope_ends_streams_to_others_sandboxes(team, others, cleanup):
    def give(scope):
        write_tenants(
            team.tenants_file,
            [tenant("a", keys=[*OWN, named_key("cy", "edit", scope=scope)]), tenant("b")],
        )

    give("tenant")
    http = cleanup(client(team.replicas[0], verify=team.trust()))
    eventually(lambda: http.get(execd(others[0]), headers={KEY_HEADER: "cy"}).is_success)
    url = f"{team.replicas[0].urls['gateway'].replace('https', 'wss')}{execd(others[0])}/shout"
    with websocket(
        url, additional_headers={KEY_HEADER: "cy"}, ssl=team.trust(), proxy=None
    ) as stream:
        stream.recv()
        give("own")
        with pytest.raises(ConnectionClosed):
            stream.recv(10)
    write_tenants(team.tenants_file, TENANTS)


def test_commands_and_self_service_give_the_scope(team, as_holder):
    def do(command):
        return run(*command.split(), KUBECONFIG=str(team.cluster.kubeconfig()))

    def scope(key):
        [found] = eventually(lambda: as_holder(key).get("/v1/whoami").json().get("tenants"))
        return found["namespaces"][0]["scope"]

    do("tenant create shop").check_returncode()
    assert scope(do("key new --tenant shop --name a --scope own").stdout.strip()) == "own"
    key = do("key new --tenant shop --name b --role admin").stdout.strip()
    assert scope(key) == "tenant"
    admin, new = as_holder(key), {"name": "c", "scope": "own"}
    assert refusal(admin.post("/v1/keys", json=new | {"role": "admin"}))[0] == 400
    assert scope(admin.post("/v1/keys", json=new | {"role": "edit"}).json()["key"]) == "own"
    assert do("key new --name d --role admin --scope own").returncode == 2
    assert 'scope = "own"' in do("key new --name d --scope own").stdout

    # A second grant does not widen it unasked.
    for options in ("--role edit --scope own", "--role view"):
        do(f"grant --tenant shop --user cert:dee {options}").check_returncode()
    eventually(
        lambda: (
            [(it["role"], it["scope"]) for it in admin.get("/v1/members").json()["items"]]
            == [("view", "own")]
        )
    )


def test_without_a_cluster_the_server_says_who_made_a_sandbox(in_front, tmp_path, cleanup):
    write_tenants(tmp_path / "tenants.toml", TENANTS)
    sandgate = in_front()
    ann, bob = (cleanup(client(sandgate)) for _ in range(2))
    ann.headers[KEY_HEADER], bob.headers[KEY_HEADER] = "ann", "bob"
    id = create(ann)
    for path in (f"/v1/sandboxes/{id}", execd(id), f"/v1/sandboxes/{id}/endpoints/80"):
        assert [it.get(path).status_code for it in (ann, bob)] == [200, 404]
    assert refusal(ann.post(f"/v1/sandboxes/{id}/tokens")) == (501, "NOT_CONFIGURED")
