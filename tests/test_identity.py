"""Each way to prove who is calling."""

import base64
import json
import time
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.exceptions import ConnectionClosed

from lab.oidc import Provider
from lab.pki import Pki
from lab.process import eventually
from lab.sandgate import KEY_HEADER, run, write_tenants
from support import KEYS, FaultyServer, client, named_key, refusal, shout, tenant


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def seats(answer):
    tenants = answer.raise_for_status().json()["tenants"]
    return [(it["name"], own["role"]) for it in tenants for own in it["namespaces"]]


def member(role="edit", **who):
    return {"role": role, **who}


def test_new_key_is_printed_once_and_only_its_digest_is_stored(start, cleanup):
    sandgate = start(gateway={})
    made = run("key", "new", "--name=ci", "--role=view", "--expires=30d")
    [key] = [word for word in made.stderr.split() if word.startswith("sandgate_")]
    assert key not in made.stdout
    sandgate.tenants_file.write_text(sandgate.tenants_file.read_text() + made.stdout)
    http = cleanup(client(sandgate))
    me = eventually(lambda: http.get("/v1/whoami", headers=bearer(key)).json().get("subject"), 2)
    assert me == "key:b/ns-b/ci"
    assert seats(http.get("/whoami", headers={KEY_HEADER: key})) == [("b", "view")]


def test_expiry_ends_a_key_and_its_open_streams(in_front, proxy, tmp_path, cleanup):
    sandgate = in_front()
    key = named_key(KEYS["a"], "edit", expires=datetime.now(UTC) + timedelta(seconds=4))
    write_tenants(tmp_path / "tenants.toml", [{"name": "a", "namespace": "ns-a", "keys": [key]}])
    sandgate.record(operation="reload")
    with shout(sandgate, proxy) as socket, pytest.raises(ConnectionClosed):
        assert "host" in socket.recv()
        socket.recv(timeout=10)
    assert "expired" in cleanup(client(sandgate, "a")).get("/v1/sandboxes").json()["message"]


def test_issuer_audience_expiry_and_algorithm_are_checked(holding, provider):
    def status(token):
        return holding(token).get("/v1/sandboxes").status_code

    good, now = provider.token("only-a"), int(time.time())
    claims = jwt.decode(good, options={"verify_signature": False})
    other = provider.token("only-b").split(".")
    assert status(good) == status(provider.token("only-a", aud=["x", "sandgate"])) == 200
    for token in [
        provider.token("only-a", iss=provider.url + "/"),
        provider.token("only-a", aud="another"),
        provider.token("only-a", aud=None),
        provider.token("only-a", exp=now - 1),
        provider.token("only-a", exp=None),
        provider.token("only-a", nbf=now + 600),
        provider.token(""),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, "x" * 32, "HS256", {"kid": provider.key_id}),
        jwt.encode(claims, provider.key, "PS256", {"kid": provider.key_id}),
        ".".join([other[0], other[1], good.split(".")[2]]),
    ]:
        assert status(token) == 401, token
    assert refusal(holding(provider.token("nobody")).get("/v1/sandboxes")) == (403, "FORBIDDEN")


def test_caller_in_several_tenants_chooses(holding, provider, sandbox):
    both, path = holding(provider.token("both")), f"/v1/sandboxes/{sandbox}"
    assert seats(both.get("/v1/whoami")) == [("a", "edit"), ("b", "edit")]
    assert refusal(both.get(path)) == (400, "AMBIGUOUS_TENANT")
    assert "tenant a (namespace ns-a), tenant b (namespace ns-b)" in both.get(path).text
    assert [both.get(path, headers={"X-Sandgate-Tenant": it}).status_code for it in "ab"] == [
        200,
        404,
    ]
    assert both.get(path, headers={"X-Sandgate-Namespace": "ns-a"}).status_code == 200

    theirs, nobodys = (
        holding("b-admin").get(path, headers={"X-Sandgate-Tenant": it}) for it in "az"
    )
    assert (theirs.status_code, theirs.text) == (403, nobodys.text)


def test_new_signing_key_is_fetched_and_random_ids_cause_one_fetch(start, tmp_path, cleanup):
    first = cleanup(Provider(tmp_path))
    issuers = [{"name": "corp", "url": first.url, "audience": "sandgate"}]
    http = cleanup(client(start(gateway={}, authentication={"issuers": issuers})))
    assert http.get("/v1/whoami", headers=bearer(first.token("ann"))).status_code == 200
    first.stop()
    assert http.get("/v1/whoami", headers=bearer(first.token("bob"))).status_code == 200

    second = cleanup(Provider(tmp_path, first.port))
    time.sleep(10)  # The least time between fetches. After it, the first try must succeed.
    assert http.get("/v1/whoami", headers=bearer(second.token("ann"))).status_code == 200
    assert http.get("/v1/whoami", headers=bearer(first.token("eve"))).status_code == 401
    began, (_, claims, signature) = time.monotonic(), second.token("ann").split(".")
    for number in range(1000):
        header = base64.urlsafe_b64encode(json.dumps({"alg": "RS256", "kid": str(number)}).encode())
        token = f"{header.decode().rstrip('=')}.{claims}.{signature}"
        assert http.get("/v1/whoami", headers=bearer(token)).status_code in (401, 429)
    assert second.log.read_text().count("GET /jwks") <= 1 + (time.monotonic() - began + 1) // 10


def test_token_is_tried_against_two_keys_at_most_and_a_failure_is_remembered(
    start, cleanup, tmp_path
):
    """A mock issuer, since a real one publishes no such set."""
    pairs = [ec.generate_private_key(ec.SECP256R1()) for _ in range(3)]
    keys = [jwt.algorithms.ECAlgorithm.to_jwk(it.public_key(), as_dict=True) for it in pairs]
    issuer = cleanup(FaultyServer())
    document = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys", "keys": keys}
    issuer.behave = lambda request: request.answer(200, document)
    issuers = [{"name": "corp", "url": issuer.url, "audience": "sandgate"}]
    write_tenants(tmp_path / "tenants.toml", [tenant("a", members=[member(user="corp:ann")])])
    http = cleanup(client(start(gateway={}, authentication={"issuers": issuers})))

    def token(pair, **more):
        claims = {"iss": issuer.url, "aud": "sandgate", "sub": "ann", "exp": time.time() + 600}
        return bearer(jwt.encode(claims | more, pair, "ES256"))

    assert [http.get("/v1/whoami", headers=token(it)).status_code for it in pairs] == [
        200,
        200,
        401,
    ]
    # It would be valid in two seconds, with the minute that is allowed for clocks.
    early = token(pairs[0], nbf=int(time.time()) + 63)
    assert http.get("/v1/whoami", headers=early).status_code == 401
    time.sleep(4)
    assert http.get("/v1/whoami", headers=early).status_code == 401
    eventually(lambda: http.get("/v1/whoami", headers=early).is_success, 10, every=0.2)
    # Past its address's allowance, a right token waits its turn and is not refused.
    for number in range(300):
        http.get("/v1/whoami", headers=token(pairs[2], jti=str(number)))
    assert http.get("/v1/whoami", headers=token(pairs[0])).is_success


def test_tenants_own_issuer_vouches_for_it_alone(start, provider, tmp_path, cleanup):
    def issuer(name, audience, url=provider.url):
        return {"name": name, "url": url, "audience": audience}

    gone = "http://127.0.0.1:1"
    a = tenant("a", issuers=[issuer("corp", "of-a")], members=[member(group="a/corp:admins")])
    b = tenant("b", members=[member(user="corp:ann"), member(group="corp:admins")])
    write_tenants(tmp_path / "tenants.toml", [a, b])
    sandgate = start(
        gateway={},
        authentication={"issuers": [issuer("corp", "sandgate"), issuer("gone", "sandgate", gone)]},
    )
    http = cleanup(client(sandgate))

    def ask(**claims):
        return http.get(
            "/v1/whoami", headers=bearer(provider.token("ann", groups=["admins"], **claims))
        )

    assert (seats(ask(aud="of-a")), seats(ask())) == ([("a", "edit")], [("b", "edit")])
    assert ask(aud="of-a").json()["subject"] == "a/corp:ann"
    assert refusal(ask(iss=gone)) == (503, "AUTHENTICATION_UNAVAILABLE")
    assert [it["name"] for it in http.get("/v1/login").json()["issuers"]] == ["corp", "gone"]


def test_client_certificates_and_the_front_proxy(start, tmp_path, cleanup):
    (tmp_path / "proxy").mkdir()
    users, proxies = Pki(tmp_path), Pki(tmp_path / "proxy")
    a = tenant("a", members=[member(user="cert:ann"), member("view", group="cert:staff")])
    write_tenants(tmp_path / "tenants.toml", [a, tenant("b", members=[member(user="proxy:ann")])])
    front = {"ca_file": str(proxies.ca), "names": ["front"]}
    sandgate = start(
        gateway={"tls": users.tls_table()},
        authentication={"client_ca_file": str(users.ca), "front_proxy": front},
    )

    def ask(certificate, **headers):
        trust = users.trust()
        if certificate:
            trust.load_cert_chain(*certificate)
        return cleanup(client(sandgate, verify=trust)).get("/v1/whoami", headers=headers)

    forged = {"X-Remote-User": "ann", "X-Remote-Group": "staff"}
    assert seats(ask(users.client("ann"))) == [("a", "edit")]
    assert seats(ask(users.client("bob", "staff"))) == [("a", "view")]
    assert seats(ask(proxies.client("front"), **forged)) == [("b", "edit")]
    assert seats(ask(users.client("front"), **forged)) == []
    for refused in (
        ask(None, **forged),
        ask(proxies.client("ann"), **forged),
        ask(proxies.client("front")),
        ask(users.client("ann"), **bearer("wrong")),
    ):
        assert refused.status_code == 401


def test_service_account_tokens(stack, cluster, start, faulty, tmp_path, cleanup):
    def token(namespace, *options):
        cluster.kubectl("create", "serviceaccount", "ci", "-n", namespace)
        return cluster.kubectl("create", "token", "ci", "-n", namespace, *options).stdout.strip()

    own = {
        name: {"url": f"{faulty.url}".replace("127.0.0.1", host), "api_key": f"secret-{name}"}
        for name, host in (("a", "127.0.0.1"), ("b", "localhost"))
    }
    entries = [
        tenant(it, members=[member(service_account=f"ns-{it}/ci")], upstream=own[it]) for it in "ab"
    ]
    write_tenants(tmp_path / "tenants.toml", entries)
    tokens = {name: token(f"ns-{name}", "--audience=sandgate") for name in "ab"}
    with start(gateway={}, kubernetes={"kubeconfig": str(cluster.kubeconfig())}) as sandgate:
        http = cleanup(client(sandgate))
        for name in "abab":
            assert seats(http.get("/v1/whoami", headers=bearer(tokens[name]))) == [(name, "edit")]
        for refused in ("Bearer", f"Bearer {token('ns-a')}", f"Bearer {tokens['a'][:-6]}AAAAAA"):
            assert http.get("/v1/sandboxes", headers={"Authorization": refused}).status_code == 401

    stranger = {"kubeconfig": str(cluster.kubeconfig("stranger", token="not-a-token"))}
    http = cleanup(client(start(gateway={}, kubernetes=stranger)))
    assert http.get("/v1/sandboxes", headers=bearer(tokens["a"])).status_code == 503
    assert faulty.requests == []


def test_a_token_is_never_sent_to_the_server(start, provider, faulty, tmp_path, cleanup):
    write_tenants(tmp_path / "tenants.toml", [tenant("a", members=[member(user="corp:ann")])])
    issuers = [{"name": "corp", "url": provider.url, "audience": "sandgate"}]
    sandgate = start(gateway={}, upstream={"url": faulty.url}, authentication={"issuers": issuers})
    answer = cleanup(client(sandgate)).get("/v1/sandboxes", headers=bearer(provider.token("ann")))
    assert (answer.status_code, faulty.requests) == (503, []) and "derived keys" in answer.text
