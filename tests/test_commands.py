"""The command line, starting and stopping."""

import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml

from lab.pki import Pki
from lab.process import eventually
from lab.sandgate import run, write_tenants
from support import client, tenant

GOOD = """\
[tenants]
file = "tenants.toml"
[gateway]
listen = "127.0.0.1:0"
[upstream]
url = "http://127.0.0.1:1"
secret_file = "upstream.secret"
publish_file = "server-tenants.toml"
[webhook]
listen = "[::1]:0"
tls = { cert_file = "tls.crt", key_file = "tls.key" }
"""


@pytest.fixture
def config(tmp_path):
    Pki(tmp_path)
    write_tenants(tmp_path / "tenants.toml", [tenant("a"), tenant("b")])
    (tmp_path / "copy.toml").write_text((tmp_path / "tenants.toml").read_text())
    (tmp_path / "upstream.secret").write_text("secret-" * 8)
    (tmp_path / "short").write_text("secret-short")
    (tmp_path / "sandgate.toml").write_text(GOOD)
    return tmp_path / "sandgate.toml"


def test_check_accepts_good_files_and_writes_nothing(config):
    before = set(config.parent.iterdir())
    config.write_bytes(b"\xef\xbb\xbf" + GOOD.replace("\n", "\r\n").encode())
    checked = run("check", "--config", config)
    assert (checked.returncode, checked.stdout, checked.stderr) == (0, "ok: 2 tenants\n", "")
    assert set(config.parent.iterdir()) == before


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("listen", "listn", ":4: unknown field `listn`, expected one of `listen`"),
        ("[gateway]", "[gateways]", ":3: unknown field `gateways`"),
        ("127.0.0.1:0", "localhost:80", ":4: not an IP address and port"),
        ("127.0.0.1:0", "0.0.0.0:80", ":4: keys would cross the network in the clear"),
        ("http://127", "http://me:secret-word@127", ":6: the URL must be"),
        ('secret_file = "upstream.secret"', "", ":8: `url`, `secret_file` and `publish_file`"),
        ("upstream.secret", "short", ":7: the secret is shorter than 32 characters; make one"),
        ("upstream.secret", "absent", ":7: cannot read"),
        ("server-tenants.toml", "./tenants.toml", ":8: sandgate writes to this file"),
        ("server-tenants.toml", "copy.toml", "holds keys that sandgate did not write"),
        ("server-tenants.toml", "absent/x.toml", ":8: name a file in a directory that exists"),
        ("[webhook]", "long_timeout_seconds = 0\n[webhook]", ":9: write a whole number of seconds"),
        ('"tls.crt"', '"tls.key"', ":11: no readable certificate"),
        ('"tls.crt"', '"ca.crt"', ":11: this key does not go with the certificate"),
        (
            "[webhook]",
            '[kubernetes]\nkubeconfig = "short"\n[webhook]',
            ":10: not a valid kubeconfig",
        ),
        ('"tenants.toml"', '"absent.toml"', "absent.toml: cannot read the tenants file"),
        ("[webhook]", '[webhook]\nunmanaged_namespaces = ["ns-a"]', "tenants.toml:3: namespace"),
        (GOOD, "", "nothing to run"),
    ],
)
def test_check_and_serve_give_the_same_error(config, old, new, expected):
    config.write_text(GOOD.replace(old, new, 1))
    checked, served = (run(command, "--config", config) for command in ("check", "serve"))
    assert (checked.returncode, served.returncode) == (1, 1)
    assert expected in checked.stderr and checked.stderr == served.stderr
    assert "secret-" not in checked.stderr


def test_check_as_json(config):
    tenants = config.with_name("tenants.toml")
    write_tenants(tenants, [tenant("a", namespace="kube-system")])
    checked = run("check", "--config", config, "-o", "json")
    report = json.loads(checked.stdout)
    assert (checked.returncode, report["ok"]) == (1, False)
    assert [(error["file"], error["line"]) for error in report["errors"]] == [(str(tenants), 3)]


def test_tenants_file_that_is_not_small_utf8_text(config):
    tenants = config.with_name("tenants.toml")
    tenants.write_text(tenants.read_text(), encoding="utf-16")
    assert "save it as UTF-8" in run("check", "--config", config).stderr
    tenants.write_text("#" * (17 << 20))
    assert "limit of 16 MiB" in run("check", "--config", config).stderr


def test_tenants_file_defaults_to_the_servers(config, monkeypatch):
    config.write_text(GOOD.replace('file = "tenants.toml"', ""))
    (config.parent / ".opensandbox").mkdir()
    write_tenants(config.parent / ".opensandbox/tenants.toml", [tenant("a")])
    monkeypatch.setenv("HOME", str(config.parent))
    monkeypatch.delenv("SANDBOX_TENANTS_CONFIG_PATH", raising=False)
    assert run("check", "--config", config).stdout == "ok: 1 tenant\n"
    monkeypatch.setenv("SANDBOX_TENANTS_CONFIG_PATH", "~/copy.toml")
    assert run("check", "--config", config).stdout == "ok: 2 tenants\n"


def test_webhook_config(config):
    def printed(url="https://gate.example/", ca="ca.crt", *more):
        where = ["--url", url, "--ca-file", config.with_name(ca)]
        return run("webhook-config", "--config", config, *where, *more)

    objects = list(yaml.safe_load_all(printed().stdout))
    assert (
        json.loads(printed("https://gate.example", "ca.crt", "-ojson").stdout)["items"] == objects
    )
    urls = [item["webhooks"][0]["clientConfig"]["url"] for item in objects]
    assert urls == ["https://gate.example/mutate", "https://gate.example/validate"]
    assert printed(url="http://gate.example").returncode == 2
    leaky = printed(ca="tls.key")
    assert (leaky.returncode, leaky.stdout) == (1, "") and "private key" in leaky.stderr


def test_usage_errors_exit_2():
    assert [run(*args).returncode for args in ([], ["nonsense"], ["check", "--nope"])] == [2, 2, 2]


def test_audit_goes_to_standard_output_by_default(config):
    command = [os.environ["SANDGATE_BIN"], "serve", "--config", config]
    config.write_text(GOOD.partition("[webhook]")[0])
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as serving:
        try:
            url = next(line for line in serving.stderr if "listening" in line).split()[-1]
            httpx.get(f"{url}/v1/sandboxes", trust_env=False)
        finally:
            serving.terminate()
        records = list(map(json.loads, serving.stdout))
        assert [it.get("status", it["operation"]) for it in records] == ["start", 401, "stop"]


def test_sigterm_finishes_requests_under_way(start, faulty, cleanup):
    release = threading.Event()
    faulty.behave = lambda request: (release.wait(20), request.answer(202))
    sandgate = start(gateway={}, upstream={"url": faulty.url})
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(cleanup(client(sandgate, "a")).post, "/v1/sandboxes", json={})
        eventually(lambda: faulty.requests)
        sandgate.child.send_signal(signal.SIGTERM)
        eventually(lambda: sandgate.probe("/readyz") == 503)
        assert sandgate.probe("/healthz") == 200
        release.set()
        assert creating.result().status_code == 202
    assert sandgate.child.wait(10) == 0
    assert [record["status"] for record in sandgate.records(operation="sandbox.create")] == [202]


def test_drain_is_bounded_and_records_what_it_cuts_off(start, faulty, cleanup):
    faulty.behave = lambda request: time.sleep(60)
    sandgate = start(gateway={}, upstream={"url": faulty.url}, shutdown={"drain_seconds": 1})
    with ThreadPoolExecutor() as pool:
        pool.submit(cleanup(client(sandgate, "a")).post, "/v1/sandboxes", json={})
        eventually(lambda: faulty.requests)
        sandgate.child.send_signal(signal.SIGTERM)
        assert sandgate.child.wait(10) == 0
    assert [record["decision"] for record in sandgate.records(operation="sandbox.create")] == [
        "allow"
    ]
