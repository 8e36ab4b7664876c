"""A minted token opens ports of one sandbox, and ends when it should, on every replica."""

import secrets
import time
from datetime import datetime

import httpx
import pytest
from opensandbox import SandboxSync
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as websocket

from lab.cluster import USERS
from lab.installed import STATE
from lab.kubelet import POD_CIDR
from lab.opensandbox import sdk_config
from lab.process import eventually
from lab.sandgate import KEY_HEADER, write_tenants
from support import (
    KEYS,
    acting_as,
    client,
    collection,
    create,
    execd,
    manifest,
    merge,
    named_key,
    refusal,
    rules,
    tenant,
)
from team import OWN, TENANTS, mint


def test_token_opens_its_ports_on_every_replica_and_is_named_in_the_log(team, ann, as_holder):
    id = create(ann)
    minted = ann.post(f"/v1/sandboxes/{id}/tokens", json={"ttlSeconds": 600, "ports": [44772]})
    token, expires = minted.json()["token"], datetime.fromisoformat(minted.json()["expiresAt"])
    assert abs(expires.timestamp() - time.time() - 600) < 30
    assert minted.headers["Cache-Control"] == "no-store"
    holder = as_holder("", replica=1)
    used = holder.get(execd(id), headers={"Authorization": f"Bearer {token}"})
    assert used.status_code == 200 and token not in used.text
    assert as_holder(token).get(f"/v1/sandboxes/{id}/proxy/80").status_code == 403
    made, use = (
        it.record(request_id=of.headers["X-Request-ID"])
        for it, of in zip(team.replicas, (minted, used), strict=True)
    )
    assert (made["operation"], use["auth"]) == ("token.create", "sandbox-token")
    assert (use["token_id"], use["subject"]) == (made["token_id"], "key:a/ns-a/ann")
    assert all(token not in it.audit_file.read_text() + it.log.read_text() for it in team.replicas)


def test_sdk_connects_with_a_token_and_gets_nothing_that_gives_more(team, ann, as_holder, cleanup):
    id = create(ann, networkPolicy={"defaultAction": "deny"})
    secure = {"metadata": {"annotations": {"opensandbox.io/secure-access-token": "secret"}}}
    merge(
        team.cluster, f"{collection('ns-a')}/{id}", secure, headers=acting_as(USERS["controller"])
    ).raise_for_status()
    eventually(lambda: ann.get(execd(id)).status_code == 401)
    token = mint(ann, id)
    assert as_holder(token).get(execd(id)).status_code == 200

    transport = cleanup(httpx.HTTPTransport(verify=team.trust()))
    config = sdk_config(team.urls["gateway"], token, False).model_copy(
        update={"transport": transport}
    )
    sandbox = SandboxSync.connect(id, connection_config=config)
    assert sandbox.is_healthy()
    path, sidecars = f"/v1/sandboxes/{id}/endpoints/18080", "OPENSANDBOX-EGRESS-AUTH"
    assert sidecars in ann.get(path).json()["headers"]
    headers = as_holder(token).get(path).json()["headers"]
    assert headers[KEY_HEADER] == token and sidecars not in headers
    # At an ingress, the sandbox's own secret would open every port, for good.
    path, for_one_port = f"/v1/sandboxes/{id}/endpoints/80", mint(ann, id, ports=[80])
    assert "secret" in ann.get(path).json()["headers"].values()
    assert as_holder(for_one_port).get(path).json()["headers"] == {KEY_HEADER: for_one_port}
    assert as_holder(token).get(path, params={"expires": int(time.time()) + 60}).status_code == 403


@pytest.mark.parametrize(
    "end", ["expiry", "revocation", "deletion", "lost access", "revocation, named"]
)
def test_token_ends_with_its_open_streams(team, as_holder, end):
    write_tenants(
        team.tenants_file, [tenant("a", keys=[*OWN, named_key("cy", "edit")]), tenant("b")]
    )
    cy = as_holder("cy")
    eventually(lambda: all(as_holder("cy", it).get("/v1/whoami").is_success for it in (0, 1)))
    if end == "revocation, named":
        cy.post(f"/k8s{collection('ns-a')}", json=manifest(id := "named")).raise_for_status()
        team.workloads.kubelet.pod("ns-a", id)
    else:
        id = create(cy)
    token = mint(cy, id, ttlSeconds=3 if end == "expiry" else 600)
    holder, url = (
        as_holder(token, replica=1),
        team.replicas[1].urls["gateway"].replace("https", "wss"),
    )
    headers = {KEY_HEADER: token}
    with (
        websocket(
            f"{url}{execd(id)}/shout", additional_headers=headers, ssl=team.trust(), proxy=None
        ) as stream,
        holder.stream("GET", f"{execd(id)}/events?pause=30") as events,
    ):
        stream.recv()
        if end.startswith("revocation"):
            assert cy.delete(f"/v1/sandboxes/{id}/tokens").status_code == 204
            assert as_holder(token).get(execd(id)).status_code == 401
        elif end == "deletion":
            cy.delete(f"/v1/sandboxes/{id}").raise_for_status()
        elif end == "lost access":
            write_tenants(team.tenants_file, TENANTS)
        with pytest.raises(ConnectionClosed):
            stream.recv(10)
        with pytest.raises(httpx.RemoteProtocolError):
            events.read()
    eventually(lambda: holder.get(execd(id)).status_code == 401)


def test_revocation_spares_later_tokens_and_endpoints_and_cannot_be_undone(ann, as_holder):
    id = create(ann)
    endpoint = ann.get(f"/v1/sandboxes/{id}/endpoints/44772").json()["headers"][KEY_HEADER]
    earlier = mint(ann, id)
    as_holder("ann", replica=1).delete(f"/v1/sandboxes/{id}/tokens").raise_for_status()
    later = mint(ann, id)
    statuses = [
        as_holder(it, replica=1).get(execd(id)).status_code for it in (earlier, later, endpoint)
    ]
    assert statuses == [401, 200, 200]
    undo = {"metadata": {"annotations": {"sandgate.io/token-revocations": "0"}}}
    kind = {"Content-Type": "application/merge-patch+json"}
    assert rules(
        as_holder(KEYS["a"]).patch(f"/k8s{collection('ns-a')}/{id}", json=undo, headers=kind)
    ) == {"maker"}


def test_keys_in_the_state_secret_rotate_without_a_restart(team, ann, as_holder):
    def works(token):
        return {as_holder(token, it).get(execd(id)).status_code for it in (0, 1)}

    def change(patch, keys):
        before = [it.log.read_text().count(f"have changed keys={keys}") for it in team.replicas]
        merge(team.cluster, STATE, patch).raise_for_status()
        for replica, count in zip(team.replicas, before, strict=True):
            eventually(
                lambda it=replica, count=count: (
                    it.log.read_text().count(f"have changed keys={keys}") > count
                )
            )

    old = mint(ann, id := create(ann))
    change({"stringData": {"token-key.1": secrets.token_hex(32)}}, 2)
    assert works(old) == works(mint(ann, id)) == {200}
    change({"data": {"token-key.0": None}}, 1)
    assert (works(old), works(new := mint(ann, id))) == ({401}, {200})
    # A key that is too short is left out, and sandgate makes a new one.
    change({"data": {"token-key.1": None}, "stringData": {"token-key.2": "short"}}, 1)
    assert (works(new), works(mint(ann, id))) == ({401}, {200})


def test_keys_in_a_file_rotate_and_a_bad_one_keeps_no_removed_key_in_use(
    stack, sandbox, in_front, tmp_path, cleanup
):
    (file := tmp_path / "token.keys").write_text(f"\ufeff# first\r\n{'0' * 32}\r\n\r\n")
    gateway = {"sandbox_traffic": "direct", "pod_cidrs": [POD_CIDR], "token_key_file": file.name}
    sandgate = in_front(gateway, kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())})
    http = cleanup(client(sandgate, "a"))
    old = {KEY_HEADER: mint(http, sandbox)}
    file.write_text(f"{'0' * 32}\n{'1' * 32}")
    sandgate.await_log("have changed keys=2")
    assert http.get(execd(sandbox), headers=old).status_code == 200
    file.write_text(f"{'1' * 32}\nshort")
    sandgate.await_log("1 of 2 token keys are in use")
    assert http.get(execd(sandbox), headers=old).status_code == 401
    assert http.get(execd(sandbox), headers={KEY_HEADER: mint(http, sandbox)}).status_code == 200
    assert refusal(http.post(f"/v1/sandboxes/{sandbox}/previews", json={"port": 80})) == (
        501,
        "NOT_CONFIGURED",
    )
