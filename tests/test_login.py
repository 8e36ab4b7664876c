"""`sandgate login` and its kin, and the real clients with what they give."""

import json
import os
import subprocess

import pytest
from opensandbox.sync.sandbox import SandboxSync

from lab.oidc import Provider
from lab.opensandbox import sdk_config
from lab.sandgate import run
from support import log_in


@pytest.mark.parametrize("env", [{"BROWSER": "true"}, {}])
def test_login_whoami_kubectl_and_logout(stack, roles, provider, credentials_file, tmp_path, env):
    log_in(tmp_path, "only-a", "--gateway", roles.urls["gateway"], "--ca-file", stack.pki.ca, **env)
    assert credentials_file.stat().st_mode & 0o777 == 0o600
    me = json.loads(run("whoami", "-ojson").stdout)
    assert (me["subject"], me["groups"], me["tenants"][0]["name"]) == (
        "corp:only-a",
        ["corp:staff"],
        "a",
    )

    config = tmp_path / "kubeconfig"
    run("kubeconfig", "--out", config).check_returncode()
    assert run("token").stdout.strip() not in config.read_text()
    kubectl = [
        "kubectl",
        f"--kubeconfig={config}",
        f"--cache-dir={tmp_path}",
        "get",
        "ns",
        "-oname",
    ]
    assert subprocess.run(kubectl, capture_output=True, text=True).stdout == "namespace/ns-a\n"
    assert run("kubeconfig", "--out", credentials_file).returncode == 1

    revocations = provider.log.read_text().count("/revocation")
    run("logout").check_returncode()
    assert "token" not in credentials_file.read_text() and "not logged in" in run("whoami").stderr
    assert provider.log.read_text().count("/revocation") == revocations + 1


def test_token_is_refreshed_even_by_many_at_once(start, credentials_file, tmp_path, cleanup):
    provider = cleanup(Provider(tmp_path, seconds=30))
    issuers = [{"name": "corp", "url": provider.url, "audience": "sandgate"}]
    sandgate = start(gateway={}, authentication={"issuers": issuers})
    log_in(tmp_path, "ann", "--gateway", sandgate.urls["gateway"], BROWSER="true")
    asking = [
        subprocess.Popen([os.environ["SANDGATE_BIN"], "whoami"], stdout=subprocess.PIPE)
        for _ in range(4)
    ]
    assert all(b"corp:ann" in process.communicate()[0] for process in asking)
    assert provider.log.read_text().count("POST /token") == 5


@pytest.mark.parametrize("credential", ["key", "token"])
def test_sdk_and_osb(stack, roles, credentials_file, tmp_path, monkeypatch, credential):
    url, secret = roles.urls["gateway"], "a-edit"
    if credential == "token":
        log_in(tmp_path, "only-a", "--gateway", url, "--ca-file", stack.pki.ca, BROWSER="true")
        secret = run("token").stdout.strip()
    monkeypatch.setenv("SSL_CERT_FILE", str(stack.pki.ca))
    sandbox = SandboxSync.create("python:3.11", connection_config=sdk_config(url, secret))
    assert sandbox.is_healthy()
    sandbox.close()

    osb = [
        "osb",
        "--domain",
        url.removeprefix("https://"),
        "--protocol",
        "https",
        "--use-server-proxy",
        "sandbox",
    ]
    env = os.environ | {"OPEN_SANDBOX_API_KEY": secret, "HOME": str(tmp_path)}
    for command in (["get", sandbox.id, "-o", "json"], ["kill", sandbox.id]):
        done = subprocess.run([*osb, *command], env=env, capture_output=True, text=True)
        assert done.returncode == 0 and sandbox.id in done.stdout, done
