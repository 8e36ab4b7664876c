"""The manual's code blocks, taken from the Markdown and run as a reader would run them.

Each page has one test, which fails unless every block is used or listed in `NOT_RUN`. A test
replaces what is specific to the reader's site: addresses, paths, keys and names. No pods run here,
so a command that follows `kubectl exec` runs locally, on the files of a replica.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
import yaml

from lab.cluster import Cluster
from lab.installed import ROOT, STATE, Installed
from lab.kubelet import EXECD_PORT
from lab.oidc import sign_in
from lab.opensandbox import Server
from lab.pki import Pki
from lab.process import Process, eventually, free_port
from lab.sandgate import run, write_tenants
from manual import PAGES, Page, anchors, code_blocks, links
from support import KEYS, LABEL, NODE_LABEL, collection, create, execd, tenant, with_pod

NEEDS_DOCKER = "needs a Docker engine and a registry"
NEEDS_KUBELET = "needs sandgate in a real pod, which only hack/node has"
PINNED = "hack/clients/install or hack/tools.sh installs a pinned version"
# For each page: text that identifies a block, and why no test here runs that block.
NOT_RUN = {
    "README.md": {
        "hack/demo": "the test of docs/getting-started.md runs the same command",
        "cargo install": "test_distribution.py installs it, and hack/test would run itself",
    },
    "docs/clients.md": {
        "pip install opensandbox\n": PINNED,
        "pip install opensandbox-cli": PINNED,
        "pip install opensandbox-mcp": PINNED,
        "npm install": PINNED,
    },
    "docs/install.md": {
        "docker build": NEEDS_DOCKER,
        "port-forward": NEEDS_KUBELET,
        "logs -l": NEEDS_KUBELET,
    },
    "docs/upgrade.md": {"docker build": NEEDS_DOCKER},
}
TESTED = set()
EXAMPLE_KEY = "a-long-random-key"


def follows(name):
    """Makes a function of a `page`, and of any fixtures, the test of that page."""
    TESTED.add(name)
    return pytest.mark.parametrize("page", [name], indirect=True)


@pytest.fixture
def page(request, tmp_path):
    failed = request.session.testsfailed
    with Page(request.param, tmp_path) as page:
        page.callback(page.stop_jobs)
        yield page
    if request.session.testsfailed == failed:
        unused = [block for block in page.blocks if block not in page.used]
        assert unused == listed_blocks(page.name), "each block must be either run or in NOT_RUN"


def listed_blocks(name):
    listed = NOT_RUN.get(name, {})
    found = [block for block in code_blocks(name) if any(text in block for text in listed)]
    assert len(found) == len(listed), f"each entry of NOT_RUN must match one block of {name}"
    return found


@pytest.fixture(scope="module")
def installed(tmp_path_factory, provider):
    """As in conftest.py, and with the issuer `corp`."""
    home = tmp_path_factory.mktemp("installed")
    issuers = [{"name": "corp", "url": provider.url, "audience": "sandgate"}]
    with Installed(home, [tenant("a")], True, authentication={"issuers": issuers}) as it:
        it.add_replica()
        it.await_registration()
        it.start_server()
        it.workloads = it.start_controller()
        yield it


@pytest.fixture(scope="module")
def bare_cluster(tmp_path_factory):
    """One without sandgate. A test removes whatever it installs."""
    home = tmp_path_factory.mktemp("bare")
    with Cluster(home, Pki(home), managed=True, templates=True) as cluster:
        cluster.add_namespaces("opensandbox-system", "opensandbox", "ns-a", "ns-c")
        cluster.start_controller_manager()
        yield cluster


@pytest.fixture(scope="module")
def clients():
    """The directory with the JavaScript SDK and the MCP server, and the path of jq."""
    printed = subprocess.check_output([ROOT / "hack/clients/install"], text=True)
    return [Path(line) for line in printed.splitlines()]


@pytest.fixture
def jq(page, clients):
    (page.directory / "bin/jq").symlink_to(clients[1])


@pytest.fixture
def configured(page):
    """Gives the page a valid sandgate.toml and tenants.toml."""
    write_tenants(page.directory / "tenants.toml", [tenant("a")])
    page.configure(
        tenants={"file": "tenants.toml"},
        gateway={"listen": f"127.0.0.1:{free_port()}"},
        upstream={"url": f"http://127.0.0.1:{free_port()}"},
    )


def list_status(url, key, **options):
    headers = {"OPEN-SANDBOX-API-KEY": key}
    return httpx.get(f"{url}/v1/sandboxes", headers=headers, trust_env=False, **options).status_code


def await_tenant(http):
    eventually(lambda: http.get("/v1/sandboxes").is_success)


@pytest.mark.parametrize("name", PAGES)
def test_page_has_a_test_or_nothing_to_run(name):
    assert name in TESTED or code_blocks(name) == listed_blocks(name)


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / name).parent / path if path else ROOT / name
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(name) if "://" not in link and not resolves(link)] == []


@follows("README.md")
def test_readme(page, bare_cluster, cleanup):
    port, server_port = page.use_free_ports("127.0.0.1:8080", "127.0.0.1:8081")
    page.save("# tenants.toml", "tenants.toml")
    page.save("# sandgate.toml", "sandgate.toml")
    assert "ok: 1 tenant" in page.shell("sandgate serve")
    published = page.directory / "server-tenants.toml"
    eventually(published.exists)
    cleanup(Server(page.directory, bare_cluster, port=server_port, tenants_file=published))
    eventually(lambda: list_status(f"http://127.0.0.1:{port}", EXAMPLE_KEY) == 200)
    assert '"items":[]' in page.shell("curl")


@pytest.mark.timeout(600)
@follows("docs/getting-started.md")
def test_getting_started(page, jq, cleanup):
    command = ["bash", "-c", f"cd '{ROOT}' && exec {page.block('hack/demo')}"]
    demo = cleanup(Process(command, page.directory / "demo.log", {"TMPDIR": str(page.directory)}))
    demo.wait_until(lambda: "Everything is still running" in demo.log.read_text())
    gateway = re.search(r"curl .* (http://[\d.:]+)/", demo.log.read_text())[1]
    directory = re.search(r"tail -f (.*)/audit.jsonl", demo.log.read_text())[1]
    page.replacements = {"http://127.0.0.1:PORT": gateway, "/tmp/sandgate-demo-SUFFIX": directory}
    page.shell("DEMO=")

    page.shell("create namespace")
    eventually(lambda: list_status(gateway, "key-of-red") == 200)
    assert "key:red/red/1" in page.shell("whoami")
    assert f"{LABEL}=red" in page.shell("--show-labels")
    page.shows("SANDBOX_NOT_FOUND", page.shell("jq -r .code"))
    page.shows("denied the request", page.shell("kind: BatchSandbox", status=1))
    denials = page.shell("audit query")
    assert "foreign-sandbox" in denials and "pod-security" in denials
    demo.terminate()


class Execd(BaseHTTPRequestHandler):
    """A stand-in for the agent in a sandbox, whose only command is `echo`."""

    def do_GET(self):
        self.respond("")

    def do_POST(self):
        command = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["command"]
        output = {"type": "stdout", "text": command.removeprefix("echo ")}
        events = [output, {"type": "execution_complete", "execution_time": 0}]
        self.respond("".join(f"data: {json.dumps(it | {'timestamp': 1})}\n\n" for it in events))

    def respond(self, body):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@contextmanager
def next_sandbox_runs_commands(installed, address):
    """Checks too that the client sent its command through the gateway, and deleted the sandbox."""
    replica = installed.replicas[0]
    before = len(replica.records())
    with ThreadingHTTPServer((address, EXECD_PORT), Execd) as execd:
        threading.Thread(target=execd.serve_forever, args=[0.02], daemon=True).start()
        installed.workloads.kubelet.next_address("ns-a", address, serve=False)
        try:
            yield
        finally:
            execd.shutdown()
    writes = [it for it in replica.records()[before:] if it.get("write") and "status" in it]
    assert any(it.get("direct") and it["status"] == 200 for it in writes), writes
    assert any(it["operation"] == "sandbox.delete" and it["status"] < 300 for it in writes), writes


def use_mcp_server(config, path):
    """Acts as an MCP client over standard input and output. Returns a command's result."""
    command, env = [config["command"], *config["args"]], config["env"] | {"PATH": path}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=env, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def request(method, **params):
            send(id=method, method=method, params=params)
            return next(it for it in map(json.loads, server.stdout) if "id" in it)["result"]

        def tool(name, **arguments):
            result = request("tools/call", name=name, arguments=arguments)
            assert not result.get("isError"), result
            return result["structuredContent"]

        client = {"name": "test", "version": "1"}
        request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        send(method="notifications/initialized")
        sandbox = tool("sandbox_create", image="python:3.11")["sandbox_id"]
        result = tool("command_run", sandbox_id=sandbox, command="echo hello")
        tool("sandbox_kill", sandbox_id=sandbox)
        return result


@pytest.mark.timeout(600)
@follows("docs/clients.md")
def test_clients(page, jq, installed, clients):
    page.use_install(installed)
    del page.env["SSL_CERT_FILE"]
    page.replacements |= {EXAMPLE_KEY: KEYS["a"], "/path/to": page.directory}
    page.shell("export OPEN_SANDBOX_API_KEY")
    page.shell("NODE_EXTRA_CA_CERTS")
    # The lab's own pods have addresses in 127.0.0.0/16.
    subnet = f"127.65.{os.getpid() % 256}"

    with next_sandbox_runs_commands(installed, f"{subnet}.1"):
        script = page.save("SandboxSync", "example.py")
        assert "hello" in page.run(sys.executable, script).splitlines()
    with next_sandbox_runs_commands(installed, f"{subnet}.2"):
        (page.directory / "node_modules").symlink_to(clients[0] / "node_modules")
        assert page.run("node", page.save("await Sandbox", "example.mjs")) == "hello\n"
    with next_sandbox_runs_commands(installed, f"{subnet}.3"):
        assert "hello" in page.shell("osb sandbox create").splitlines()
    with next_sandbox_runs_commands(installed, f"{subnet}.4"):
        config = json.loads(page.block("mcpServers"))["mcpServers"]["opensandbox"]
        result = use_mcp_server(config, str(clients[0] / "bin"))
        assert result["logs"]["stdout"][0]["text"] == "hello"


@follows("docs/add-tenant.md")
def test_add_tenant(page, installed, api, caller):
    page.use_install(installed)
    page.use_free_ports("127.0.0.1:8080", "127.0.0.1:8081")
    for step in ("tenant create", "--expires", "grant --tenant acme --group", "project create"):
        page.shell(step)
    http, web = caller(page.env["KEY"]), caller(page.env["WEB_KEY"])
    assert '"acme-web"' in web.get("/v1/whoami").text
    page.shell("kubectl patch")
    assert "docker.io/library" in page.shell("tenant check")
    await_tenant(http)
    page.shell("tenant delete")
    assert http.get("/v1/whoami").status_code == web.get("/v1/whoami").status_code == 401
    assert api.get("/api/v1/namespaces/acme").json()["status"]["phase"] == "Active"

    file = page.save("# tenants.toml", "tenants.toml")
    assert "ok: 1 tenant" in page.shell("sandgate check")
    page.shell("create secret")
    secret = STATE.replace("sandgate-state", "sandgate-tenants")
    assert installed.secret(secret, "tenants.toml") == file.read_text()


def apply_and_wait(cluster, manifests, seconds):
    cluster.kubectl("apply", "-f-", stdin=manifests).check_returncode()
    until_ready = ["--for=condition=Ready", f"--timeout={seconds}s"]
    done = cluster.kubectl("wait", *until_ready, "-f-", stdin=manifests)
    assert done.returncode == 0, done.stderr


@follows("docs/tenants.md")
def test_tenant_resources(page, installed, api, do, caller):
    page.use_install(installed)
    apply_and_wait(installed.cluster, page.block("kind: Tenant"), 25)
    assert "initech.ann" in page.shell("get sandgate")
    eventually(lambda: re.search(r"Normal +Ready", page.shell("kubectl describe")))
    page.shell("kubectl patch")

    def sandboxes_allowed(namespace):
        quota = api.get(f"/api/v1/namespaces/{namespace}/resourcequotas/sandgate").json()
        return quota["status"]["hard"]["count/batchsandboxes.sandbox.opensandbox.io"]

    eventually(lambda: sandboxes_allowed("initech") == sandboxes_allowed("initech-web") == "10")
    page.shell("tenant check")
    page.shell("kubectl label")
    labels = api.get("/api/v1/namespaces/initech").json()["metadata"]["labels"]
    assert labels["sandgate.io/data-since"] == "0"
    page.env["OPEN_SANDBOX_API_KEY"] = do("key new --tenant initech --name root --role admin")
    key = json.loads(re.search(r"\{.*\}", page.shell("/v1/keys"))[0])["key"]
    eventually(lambda: '"view"' in caller(key).get("/v1/whoami").text)


def test_tenant_with_a_quota_and_its_project_applied_together(installed):
    [block] = (it for it in code_blocks("docs/tenants.md") if "kind: Tenant" in it)
    parent, project, _ = yaml.safe_load_all(block.replace("initech", "together"))
    parent["spec"]["quota"] = {"sandboxes": 20}
    # The Project goes first, so that the Tenant cannot be ready before it exists.
    apply_and_wait(installed.cluster, yaml.safe_dump_all([project, parent]), 10)


@follows("docs/identity.md")
def test_identity(page, configured, installed, provider, do, caller):
    page.use_install(installed)
    page.replacements |= {"https://id.example": provider.url, "acme": "inviting"}
    tenants = page.save("# tenants.toml", "tenants.toml")
    page.configure(**tomllib.loads(page.block("authentication.issuers")))
    page.configure(upstream={"secret_file": "secret", "publish_file": "published.toml"})
    (page.directory / "secret").write_text("s" * 32)
    assert "ok: 1 tenant" in page.run("sandgate", "check")
    [documented] = tomllib.loads(tenants.read_text())["tenants"][0]["keys"]
    printed = page.shell("key new")
    assert all(f"{field} = " in printed for field in documented.keys() - {"expires"})

    do("tenant create inviting")
    admin = caller(do("key new --tenant inviting --name root --role admin"))
    invitation = {"user": "corp:bob", "role": "edit"}
    eventually(lambda: admin.post("/v1/members", json=invitation).is_success)
    command = ["env", "-i", *map("=".join, page.env.items()), "bash", "-c", page.block("--gateway")]
    with Process(command, page.directory / "login.log") as login:
        prompt = r"Open (\S+) and enter the code (\S+)\n"
        url, code = eventually(lambda: re.search(prompt, login.log.read_text())).groups()
        sign_in(url, "bob", code)
        assert login.child.wait(30) == 0, login.log.read_text()
    assert "corp:bob" in page.shell("sandgate whoami")
    assert "inviting" in caller(page.env["OPEN_SANDBOX_API_KEY"]).get("/v1/whoami").text
    page.shell("default-tenant")
    assert installed.replicas[0].records(subject="corp:bob", write=True)[-1]["status"] < 300


@follows("docs/kubernetes-api.md")
def test_kubernetes_api(page, installed, api, do, caller):
    page.use_install(installed)
    do("tenant create pausing")
    key = do("key new --tenant pausing --name dev")
    await_tenant(caller(key))
    installed.cluster.add_namespaces("unprovisioned")
    page.replacements |= {EXAMPLE_KEY: key, "acme": "pausing", "ns-a": "unprovisioned"}
    page.shell("create rolebinding")

    assert "No resources found in pausing" in page.shell("sandgate kubeconfig")
    page.shell("uid=")
    installed.workloads.kubelet.pod("pausing", page.env["name"])
    page.shell("kubectl patch")
    assert api.get(f"{collection('pausing')}/{page.env['name']}").json()["spec"]["pause"]


@follows("docs/audit.md")
def test_audit(page, installed, do, caller):
    page.use_install(installed)
    replica, logs = installed.replicas[0], page.directory / "logs"
    sandbox = create(caller(KEYS["a"]))
    do("tenant create curious")
    curious = caller(do("key new --tenant curious --name dev"))
    eventually(lambda: curious.get(f"/v1/sandboxes/{sandbox}").status_code == 404)
    replica.record(rules=["foreign-sandbox"])
    page.replacements |= {"/var/log/sandgate": logs, "SANDBOX_ID": sandbox}

    page.shell("/audit/head")
    logs.mkdir()
    shutil.copy(replica.audit_file, logs)
    (page.directory / "audit.key").write_text(installed.secret(STATE, "audit.key"))
    assert "ok: " in page.shell("audit verify")
    assert "curious" in page.shell("audit report")
    assert "foreign-sandbox" in (page.directory / "report.html").read_text()
    creators = page.shell("--sandbox")
    assert "key:a/ns-a/1" in creators and "opensandbox-server" in creators

    record = replica.record(operation="sandbox.create", name=sandbox)
    assert json.loads(page.block('"version"')).keys() == record.keys() - {"key_id"}
    shutil.copy(replica.config_file, page.directory)
    page.shell("scan --fix")
    page.use_replica(replica)
    assert ", 0 with findings" in page.shell("exec deploy/sandgate")


@follows("docs/install.md")
def test_install(page, bare_cluster, installed, caller):
    page.use_cluster(bare_cluster)
    deployment = "/apis/apps/v1/namespaces/sandgate-system/deployments/sandgate"
    for install, uninstall in (("helm install", "helm uninstall"), ("apply -k", "delete -k")):
        page.shell(install)
        assert bare_cluster.http.get(deployment).is_success
        page.shell(uninstall)
        assert bare_cluster.http.get(deployment).status_code == 404
        assert bare_cluster.http.get(STATE).is_success == (install == "helm install")

    page.use_cluster(installed.cluster)
    page.shell("tenant create")
    # hack/node runs a server with these values. Here, they must name files that sandgate provides.
    values = yaml.safe_load(page.block("SANDBOX_TENANTS_CONFIG_PATH"))["server"]
    mounted = set()
    for source in values["volumes"][0]["projected"]["sources"]:
        [(kind, reference)] = source.items()
        path = f"/api/v1/namespaces/opensandbox-system/{kind.lower()}s/{reference['name']}"
        files = installed.cluster.http.get(path).json()["data"]
        mounted |= {f"{values['volumeMounts'][0]['mountPath']}/{file}" for file in files}
    config = tomllib.loads(page.block("batchsandbox_template_file"))
    assert mounted == {values["env"][0]["value"], *config["kubernetes"].values()}

    page.replacements["svc:8443"] = f"svc:{httpx.URL(installed.urls['gateway']).port}"
    page.shell("> ca.crt")
    await_tenant(caller(page.env["KEY"]))
    assert '"items":[]' in page.shell("curl")
    page.use_replica(installed.replicas[0])
    assert caller("no-such-key").get("/v1/sandboxes").status_code == 401
    eventually(lambda: "authentication" in page.shell("exec POD"))
    shutil.copy(installed.replicas[0].audit_file, page.directory / "sandgate.log")
    assert "ok: " in page.shell("audit verify")


@follows("docs/upgrade.md")
def test_upgrade(page, bare_cluster, installed):
    """tests/node/test_upgrade.py upgrades running pods from the last release."""
    page.use_cluster(installed.cluster)
    page.shell("sandgate-state.yaml")
    assert "audit.key" in (page.directory / "sandgate-state.yaml").read_text()
    page.shell("apply -k")
    shutil.copy(installed.replicas[0].config_file, page.directory)
    assert "ok: " in page.shell("sandgate check")
    page.use_replica(installed.replicas[0])
    # With no pods, the rollout never ends.
    page.replacements["rollout status"] = "rollout status --watch=false"
    assert ", 0 with findings" in page.shell("rollout status")

    def image():
        where = ["--namespace=sandgate-system", "deployment/sandgate"]
        return page.run("kubectl", "get", *where, "-o", "jsonpath={..image}")

    page.use_cluster(bare_cluster)
    release = ["sandgate", "--namespace=sandgate-system"]
    settings = ["--create-namespace", "--set=image.repository=mine,image.tag=old"]
    page.run("helm", "install", *release, "charts/sandgate", *settings)
    page.callback(page.run, "helm", "uninstall", *release)
    page.shell("helm upgrade")
    assert image() == "mine:NEW_TAG"
    page.shell("helm rollback")
    assert image() == "mine:old"


@follows("docs/existing-server.md")
def test_existing_server(page, bare_cluster, cleanup):
    page.use_cluster(bare_cluster)
    addresses = ["0.0.0.0:8443", "0.0.0.0:9443", "127.0.0.1:8081", "127.0.0.1:8082"]
    port, webhook_port, server_port, own_port = page.use_free_ports(*addresses)
    page.replacements |= {
        "/etc/opensandbox/": "",
        "DNS:sandgate.example": "IP:127.0.0.1",
        "sandgate.example:9443": f"127.0.0.1:{webhook_port}",
    }
    for file in (bare_cluster.pki.cert, bare_cluster.pki.key):
        shutil.copy(file, page.directory)
    shutil.copy(bare_cluster.kubeconfig(), page.directory / "kubeconfig")

    def server(**settings):
        return Server(page.directory, bare_cluster, **{"port": server_port, **settings})

    def restart():
        page.stop_jobs()
        page.shell("sandgate serve")

    def await_service(key):
        gateway = f"https://127.0.0.1:{port}"
        eventually(lambda: list_status(gateway, key, verify=bare_cluster.pki.trust()) == 200)

    tenants = page.directory / "tenants.toml"
    write_tenants(tenants, [tenant("a")])
    page.save("# sandgate.toml", "sandgate.toml")
    with server(tenants_file=tenants) as shared:
        restart()
        await_service(KEYS["a"])
        assert list_status(shared.url, KEYS["a"]) == 200

    page.shell("openssl rand")
    page.configure(**tomllib.loads(page.block("publish_file")))
    tenants.write_text(tenants.read_text() + page.block("team-c"))
    page.shell("openssl req")
    page.configure(**tomllib.loads(page.block("[webhook]")))
    cleanup(server(port=own_port, api_key="that-server's-key", namespace="ns-c"))
    restart()
    published = page.directory / "server-tenants.toml"
    eventually(published.exists)
    shared = cleanup(server(tenants_file=published))
    await_service(KEYS["a"])
    await_service(EXAMPLE_KEY)
    assert list_status(shared.url, KEYS["a"]) == 401

    def is_warned():
        sandbox = json.dumps(with_pod({"hostPID": True}))
        done = bare_cluster.kubectl("create", "-nns-a", "--dry-run=server", "-f-", stdin=sandbox)
        return done.returncode == 0 and "[pod-security]" in done.stderr

    page.shell("webhook-config")
    eventually(is_warned)
    page.shell("kubectl delete")
    eventually(lambda: not is_warned())


@follows("docs/configuration.md")
def test_configuration(page, configured):
    assert "ok: 1 tenant" in page.shell("sandgate check")


@follows("docs/direct-traffic.md")
def test_direct_traffic(page, configured, bare_cluster):
    kubernetes = {"kubeconfig": str(bare_cluster.kubeconfig())}
    page.configure(**tomllib.loads(page.block("sandbox_traffic")), kubernetes=kubernetes)
    assert "ok: 1 tenant" in page.run("sandgate", "check")


@follows("docs/own-sandboxes.md")
def test_own_sandboxes(page, jq, installed, do, caller):
    page.use_install(installed)
    page.replacements |= {" acme": " shop"}
    do("tenant create shop")
    page.shell("--scope own")
    await_tenant(ann := caller(page.env["ANN"]))
    page.replacements["SANDBOX_ID"] = id = create(ann)
    assert "key-shop-shop-ann-" in page.shell("-L sandgate.io/maker")
    assert '"path":"/ping"' in page.shell("TOKEN=")
    page.shell("-X DELETE")
    assert caller(page.env["TOKEN"]).get(execd(id)).status_code == 401
    for step, keys in (("stringData", 2), ("token-key.0", 1)):
        page.shell(step)
        installed.replicas[0].await_log(f"have changed keys={keys}")


@follows("docs/previews.md")
def test_previews(page, jq, configured, bare_cluster, team, ann):
    pki = Pki(page.directory)
    shutil.copy(pki.cert, page.directory / "previews.crt")
    shutil.copy(pki.key, page.directory / "previews.key")
    page.configure(**tomllib.loads(page.block("preview_domain")))
    page.configure(
        gateway={"sandbox_traffic": "direct", "tls": pki.tls_table()},
        upstream={"secret_file": "previews.key", "publish_file": "published.toml"},
        kubernetes={"kubeconfig": str(bare_cluster.kubeconfig())},
    )
    assert "ok: 1 tenant" in page.run("sandgate", "check")

    page.use_install(team)
    page.replacements["SANDBOX_ID"], page.env["OPEN_SANDBOX_API_KEY"] = create(ann), "ann"
    page.shell("URL=")
    assert page.env["URL"].startswith("https://8888-")


@follows("docs/rules.md")
def test_rules(page, bare_cluster):
    page.save("# tenants.toml", "tenants.toml")
    tls = bare_cluster.pki.tls_table()
    webhook = {"listen": f"127.0.0.1:{free_port()}", "tls": tls}
    page.configure(tenants={"file": "tenants.toml"}, webhook=webhook)

    def sandbox(**fields):
        container = {"name": "sandbox", "image": "python", **fields}
        container["resources"] = {"limits": {"memory": "1Gi"}}
        return json.dumps(with_pod({"containers": [container]}))

    (page.directory / "sandboxes").mkdir()
    (page.directory / "sandboxes/one.yaml").write_text(sandbox())
    (page.directory / "sandboxes/Kustomization").write_text("resources: [one.yaml]")
    page.shell("sandgate review")
    denied = sandbox(securityContext={"capabilities": {"add": ["SYS_ADMIN"]}})
    config = page.directory / "sandgate.toml"
    page.shows("SYS_ADMIN", run("review", "-c", config, "-n", "ns-a", "-", stdin=denied).stdout)

    page.use_cluster(bare_cluster)
    bare_cluster.create("/api/v1/nodes", {"metadata": {"name": "n1"}})
    page.shell("kubectl taint")
    node = bare_cluster.http.get("/api/v1/nodes/n1").json()
    assert node["metadata"]["labels"][NODE_LABEL] == "team-a"
    assert NODE_LABEL in [taint["key"] for taint in node["spec"]["taints"]]


@follows("docs/operations.md")
def test_operations(page, configured, installed):
    page.use_install(installed)
    assert "sandgate_leader 1" in page.shell("/metrics")
    tenants = page.directory / "tenants.toml"
    tenants.write_text(page.block("[defaults.limits]") + tenants.read_text())
    assert "ok: 1 tenant" in page.run("sandgate", "check")
    old = installed.secret(STATE, "ca.crt")
    page.shell("sandgate.io/rotate")
    eventually(lambda: installed.secret(STATE, "ca.crt") != old)
