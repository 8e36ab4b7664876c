"""The last release writes its files and objects, and this build goes on with them."""

import json
import tomllib

import httpx
import pytest

from lab.installed import PUBLISHED, STATE, Installed
from lab.oidc import Provider
from lab.opensandbox import MANIFESTS
from lab.process import eventually, free_port
from lab.sandgate import KEY_HEADER, run, write_tenants
from resources import NAMESPACES, OWN, put, reason
from support import (
    KEYS,
    LABEL,
    client,
    collection,
    log_in,
    manifest,
    named_key,
    namespaces,
    rules,
    tenant,
    with_pod,
)

DEFAULTS = """
[defaults.policy]
registries = ["docker.io/library"]
max_cpu = 2

[defaults.limits]
requests_per_second = 1000
"""


def output(*arguments, **options):
    done = run(*arguments, **options)
    assert done.returncode == 0, done
    return done.stdout.strip()


def test_tenants_file_grants_the_same(release, start, provider, faulty, tmp_path):
    printed = run("key", "new", "--name=ci", "--role=view", "--expires=90d", binary=release.binary)
    new_key = max(printed.stderr.split(), key=len)
    file = tmp_path / "tenants.toml"
    members = [{"user": "corp:ann", "role": "edit"}]
    write_tenants(file, [tenant("a", members=members, policy={"max_cpu": 1}), tenant("b")])
    # The printed entry belongs to the last tenant.
    file.write_text(f"{file.read_text()}\n{printed.stdout}{DEFAULTS}")
    (tmp_path / "upstream.secret").write_text("0123456789abcdef" * 4)
    published = tmp_path / "server-tenants.toml"
    upstream = {"url": faulty.url, "secret_file": "upstream.secret", "publish_file": published.name}
    issuers = [{"name": "corp", "url": provider.url, "audience": "sandgate"}]

    def observe(binary):
        """What each credential opens, and the file with the keys that the server accepts."""
        published.unlink(missing_ok=True)
        sandgate = start(
            binary=binary, gateway={}, upstream=upstream, authentication={"issuers": issuers}
        )
        granted = []
        with sandgate, client(sandgate) as http:
            for credential in (KEYS["a"], KEYS["b"], new_key, provider.token("ann"), "unknown"):
                http.headers[KEY_HEADER] = credential
                granted.append(namespaces(http))
            return granted, eventually(lambda: published.exists() and published.read_text())

    before = observe(release.binary)
    roles = [{"ns-a": "admin"}, {"ns-b": "admin"}, {"ns-b": "view"}, {"ns-a": "edit"}, {}]
    assert before[0] == roles
    assert observe(None) == before
    output("check", "--config", tmp_path / "sandgate.toml")


@pytest.mark.parametrize("keyed", [False, True])
def test_audit_log_verifies_and_its_chain_goes_on(release, start, tmp_path, keyed):
    key_file = tmp_path / "audit.key"
    key_file.write_text("0123456789abcdef" * 4)
    audit = {"file": "audit.jsonl"} | ({"key_file": key_file.name} if keyed else {})
    verify = ["audit", "verify", *(["--key-file", key_file] if keyed else [])]

    def serve_one_denial(binary):
        """Returns the stopped process, and the chain's head after the denial."""
        sandgate = start(binary=binary, gateway={}, audit=audit)
        with client(sandgate, "a") as http:
            request_id = http.get("/v1/nothing").headers["X-Request-ID"]
        sandgate.record(request_id=request_id)
        head = httpx.get(sandgate.urls["admin"] + "/audit/head", trust_env=False).text.strip()
        assert sandgate.terminate() == 0
        return sandgate, head

    old, head = serve_one_denial(release.binary)
    log, old_records, old_text = old.audit_file, old.records(), old.audit_file.read_text()
    count = len(old_records)
    assert {record["version"] for record in old_records} == {1}
    assert output(*verify, "--head", head, log).startswith(f"ok: records 1 to {count},")
    denials = ["audit", "query", "--tenant=a", "--decision=deny", "--rule=route", "-ojson", log]
    assert [json.loads(output(*denials))] == old.records(decision="deny")

    new, _ = serve_one_denial(None)
    records = new.records()
    assert log.read_text().startswith(old_text)
    last, first = old_records[-1], records[count]
    assert (first["operation"], first["replica"]) == ("start", last["replica"])
    assert (first["seq"], first["prev"]) == (count + 1, last["hash"])
    assert output(*verify, "--head", head, log).startswith(f"ok: records 1 to {len(records)},")
    assert len(output(*denials).splitlines()) == 2

    log.write_text(log.read_text().replace('"tenant":"a"', '"tenant":"b"', 1))
    assert run(*verify, log).returncode == 1


def test_login_is_used_refreshed_and_revoked(release, start, tmp_path, cleanup, credentials_file):
    # A token with less than a minute left is refreshed at each use.
    provider = cleanup(Provider(tmp_path, seconds=30))
    settings = {
        "gateway": {"listen": f"127.0.0.1:{free_port()}"},
        "authentication": {
            "issuers": [{"name": "corp", "url": provider.url, "audience": "sandgate"}]
        },
    }
    with start(binary=release.binary, **settings) as old:
        gateway = old.urls["gateway"]
        log_in(tmp_path, "ann", "--gateway", gateway, binary=release.binary, BROWSER="true")
    stored = credentials_file.read_text()

    start(**settings)
    assert json.loads(output("whoami", "-ojson"))["subject"] == "corp:ann"
    assert credentials_file.read_text() != stored
    assert credentials_file.stat().st_mode & 0o777 == 0o600
    output("logout")
    assert "not logged in" in run("whoami").stderr
    provider.await_log("/revocation")


@pytest.mark.timeout(300)
def test_resources_namespaces_and_the_state_secret_are_taken_over(release, tmp_path, cleanup):
    installed = cleanup(
        Installed(tmp_path, [tenant("a")], True, release.manifests, shutdown={"delay_seconds": 0})
    )
    cluster, api = installed.cluster, installed.cluster.http
    old = installed.add_replica(binary=release.binary)
    installed.await_registration()

    def command(text, binary=None):
        return output(*text.split(), binary=binary, KUBECONFIG=str(cluster.kubeconfig()))

    blue = {
        "displayName": "Blue",
        "deletionPolicy": "Delete",
        "maxProjects": 3,
        "keys": [named_key("written", "view")],
        "members": [{"serviceAccount": "default/reader", "role": "view"}],
        "policy": {"registries": ["docker.io/library"]},
        "limits": {"requests_per_second": 1000},
        "quota": {"sandboxes": 20},
    }
    put(installed, "Tenant", "blue", **blue).check_returncode()
    eventually(lambda: reason(api, "tenants/blue") == "Ready")
    command("project create web --tenant blue --quota sandboxes=5", release.binary)
    command("grant --tenant blue --project web --user corp:ann --role edit", release.binary)
    keys = [
        KEYS["a"],
        "written",
        command("key new --tenant blue --name all --role admin --expires 90d", release.binary),
        command("key new --tenant blue --project web --name web", release.binary),
    ]
    # It trusts only the CA that the release made.
    http = cleanup(client(installed, verify=installed.trust()))

    def granted():
        found = []
        for key in keys:
            http.headers[KEY_HEADER] = key
            found.append(namespaces(http))
        return found

    def resources():
        return {
            f"{plural}/{resource['metadata']['name']}": resource
            for plural in ("tenants", "projects", "memberships")
            for resource in api.get(f"{OWN}/{plural}").json()["items"]
        }

    def stored():
        owned = (api.get(f"{NAMESPACES}/{name}").json() for name in ("blue", "blue-web"))
        return {
            "specs": {path: resource["spec"] for path, resource in resources().items()},
            "reasons": {path: reason(api, path) for path in resources()},
            "namespaces": [(one["metadata"]["uid"], one["metadata"]["labels"]) for one in owned],
            "state": api.get(STATE).json()["data"],
            "server's tenants": installed.secret(PUBLISHED, "tenants.toml"),
        }

    roles = [
        {"ns-a": "admin"},
        {"blue": "view", "blue-web": "view"},
        {"blue": "admin", "blue-web": "admin"},
        {"blue-web": "edit"},
    ]
    eventually(lambda: granted() == roles)
    eventually(lambda: list(stored()["reasons"].values()) == ["Ready"] * 3)
    eventually(lambda: "blue-web" in stored()["server's tenants"])
    before = stored()
    assert old.terminate() == 0

    cluster.kubectl("apply", "--kustomize", str(MANIFESTS)).check_returncode()
    new = installed.add_replica()
    installed.await_registration()
    # The new leader has been at work once it has provisioned and published this.
    command("tenant create later")
    eventually(lambda: "later" in installed.secret(PUBLISHED, "tenants.toml"))
    # Its first writes may have come before the webhook's new path, and are retried with back-off.
    eventually(lambda: set(stored()["reasons"].values()) == {"Ready"})

    after = stored()
    for part in ("specs", "reasons", "state"):
        assert {name: after[part][name] for name in before[part]} == before[part]
    for (uid, labels), (new_uid, new_labels) in zip(
        before["namespaces"], after["namespaces"], strict=True
    ):
        assert new_uid == uid and new_labels.items() >= labels.items()
    published_before, published_after = (
        tomllib.loads(state["server's tenants"])["tenants"] for state in (before, after)
    )
    assert [entry for entry in published_after if entry["namespace"] != "later"] == published_before
    assert granted() == roles
    assert "FAIL" not in command("tenant check blue")

    def dry_run(written):
        return api.post(f"{collection('blue-web')}?dryRun=All", json=written)

    assert dry_run(manifest("probe")).json()["metadata"]["labels"][LABEL] == "blue"
    foreign_image = with_pod({"containers": [{"name": "main", "image": "example.com/python"}]})
    assert rules(dry_run(foreign_image)) == {"images"}

    key_file = tmp_path / "audit.key"
    key_file.write_text(installed.secret(STATE, "audit.key"))
    assert old.record(operation="start")["key_id"] == new.record(operation="start")["key_id"]
    output("audit", "verify", "--key-file", key_file, old.audit_file, new.audit_file)

    # The deletion policy that the release stored still holds.
    command("project delete web --tenant blue")
    command("tenant delete blue")
    eventually(lambda: api.get(f"{NAMESPACES}/blue").status_code == 404, 90)
