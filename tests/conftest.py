"""Tenants a and b share a server. Tenant c has its own, of version 0.1.14. Others have policies."""

import socket
import uuid
from contextlib import ExitStack

import pytest

from lab.cluster import USERS, Cluster
from lab.installed import Installed
from lab.kubelet import POD_CIDR
from lab.oidc import Provider
from lab.opensandbox import Server
from lab.pki import Pki
from lab.process import eventually, free_port
from lab.released import last_release
from lab.sandgate import KEY_HEADER, Sandgate, run, write_tenants
from lab.stack import Stack
from quick import QuickRun
from support import (
    KEYS,
    OWN_KEY,
    POLICIES,
    ROLES,
    FaultyServer,
    acting_as,
    add_intruder,
    client,
    collection,
    create,
    execd,
    merge,
    named_key,
    tenant,
)
from team import install


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="run only the tests of tests/quick.py")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(QuickRun())


@pytest.fixture(scope="session")
def release():
    """The last release's binary, chart and manifests."""
    return last_release() or pytest.skip(
        "LEFT OUT: this checkout lacks the released commit, so no upgrade from it is tested"
    )


@pytest.fixture(scope="session")
def own_port():
    return free_port()


@pytest.fixture(scope="session")
def stack(tmp_path_factory, own_port):
    own = {"url": f"http://127.0.0.1:{own_port}", "api_key": OWN_KEY}
    tenants = [tenant("a"), tenant("b"), tenant("c", upstream=own, policy={"allow_tasks": True})]
    tenants += [tenant(name, policy=policy) for name, policy in POLICIES.items()]
    with Stack(tmp_path_factory.mktemp("stack"), tenants, unmanaged_namespaces=["legacy"]) as stack:
        stack.cluster.add_namespaces("legacy", "nobody")
        add_intruder(stack.cluster)
        kata = {"metadata": {"name": POLICIES["tight"]["runtime_class"]}, "handler": "kata"}
        stack.cluster.create("/apis/node.k8s.io/v1/runtimeclasses", kata)
        yield stack
        # Whatever the tests did, no key may have reached a log.
        logs = stack.sandgate.log.read_text() + stack.sandgate.audit_file.read_text()
        derived = stack.published.read_text().split('api_keys = ["')[1][:64]
        assert [key for key in (*KEYS.values(), OWN_KEY, derived) if key in logs] == []


@pytest.fixture(scope="session")
def cluster(stack):
    return stack.cluster


@pytest.fixture(scope="session")
def own_server(stack, own_port, tmp_path_factory):
    settings = {"version": "0.1.14", "port": own_port, "api_key": OWN_KEY, "namespace": "ns-c"}
    with Server(tmp_path_factory.mktemp("own"), stack.cluster, **settings) as server:
        yield server


@pytest.fixture(scope="session")
def a(stack):
    with client(stack.sandgate, "a") as http:
        yield http


@pytest.fixture(scope="session")
def b(stack):
    with client(stack.sandgate, "b") as http:
        yield http


@pytest.fixture(scope="session")
def c(stack, own_server):
    with client(stack.sandgate, "c") as http:
        yield http


@pytest.fixture(scope="session")
def sandbox(a):
    """The id of a running sandbox of tenant a."""
    return create(a, timeout=7200)


@pytest.fixture(scope="session")
def address(stack, sandbox):
    """That of its pod."""
    return stack.kubelet.address("ns-a", sandbox)


@pytest.fixture(scope="session")
def proxy(sandbox):
    return f"/v1/sandboxes/{sandbox}/proxy/44772"


@pytest.fixture
def app(sandbox, address):
    """A socket that listens in a's sandbox, and the path to it."""
    with socket.create_server((address, 0)) as listener:
        listener.settimeout(10)
        yield listener, f"/v1/sandboxes/{sandbox}/proxy/{listener.getsockname()[1]}/"


@pytest.fixture
def cleanup():
    with ExitStack() as exits:
        yield exits.enter_context


@pytest.fixture
def start(tmp_path, cleanup):
    """Starts a sandgate of the test's own, with tenants a and b unless it has written others."""

    def start(**sections):
        if not (tmp_path / "tenants.toml").exists():
            write_tenants(tmp_path / "tenants.toml", [tenant("a"), tenant("b")])
        return cleanup(Sandgate(tmp_path, **sections))

    return start


@pytest.fixture
def in_front(stack, start):
    """Starts a further gateway in front of the stack's server, with the same secret."""

    def in_front(gateway=(), upstream=(), **sections):
        shared = {
            "url": stack.server.url,
            "secret_file": str(stack.published.with_name("upstream.secret")),
            "publish_file": "server-tenants.toml",
        }
        return start(gateway=dict(gateway), upstream=shared | dict(upstream), **sections)

    return in_front


@pytest.fixture(scope="session")
def direct(stack, tmp_path_factory):
    """A gateway for tenants a and b that calls pods itself."""
    home = tmp_path_factory.mktemp("direct")
    write_tenants(home / "tenants.toml", [tenant("a"), tenant("b")])
    secret = str(stack.published.with_name("upstream.secret"))
    with Sandgate(
        home,
        gateway={"sandbox_traffic": "direct", "pod_cidrs": [POD_CIDR]},
        upstream={"url": stack.server.url, "secret_file": secret, "publish_file": "unused.toml"},
        kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())},
    ) as sandgate:
        eventually(lambda: sandgate.probe("/readyz") == 200)
        yield sandgate


@pytest.fixture(scope="session")
def annotate(stack, direct, a):
    """Annotates a sandbox of a's as the controller, and returns the path to its execd.

    It returns once `direct` and the server have seen the change. A watch keeps changes in order,
    so it is enough that they have seen a later one: a new access token on a marker sandbox.
    """

    def write(id, annotations):
        path, patch = f"{collection('ns-a')}/{id}", {"metadata": {"annotations": annotations}}
        merge(stack.cluster, path, patch, headers=acting_as(USERS["controller"])).raise_for_status()

    def annotate(id, annotations):
        write(id, annotations)
        old, new = {"OpenSandbox-Secure-Access": tokens[-1]}, uuid.uuid4().hex
        tokens.append(new)
        write(marker, {"opensandbox.io/secure-access-token": new})
        eventually(
            lambda: all(http.get(execd(marker), headers=old).status_code == 401 for http in callers)
        )
        return execd(id)

    with client(direct, "a") as directly:
        marker, tokens, callers = create(a, timeout=7200), ["none yet"], (directly, a)
        yield annotate


@pytest.fixture(scope="session")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture(scope="session")
def roles(stack, provider, tmp_path_factory):
    """A gateway with TLS and /k8s. Tenants a and b have the keys `a-view` to `b-admin`."""

    def entry(name):
        keys = [named_key(f"{name}-{role}", role) for role in ROLES]
        members = [{"user": f"corp:{user}", "role": "edit"} for user in (f"only-{name}", "both")]
        return tenant(name, keys=keys, members=members)

    home = tmp_path_factory.mktemp("roles")
    write_tenants(home / "tenants.toml", [entry("a"), entry("b")])
    secret = str(stack.published.with_name("upstream.secret"))
    with Sandgate(
        home,
        gateway={"tls": stack.pki.tls_table(), "kubernetes_api": True},
        upstream={"url": stack.server.url, "secret_file": secret, "publish_file": "unused.toml"},
        kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())},
        authentication={"issuers": [{"name": "corp", "url": provider.url, "audience": "sandgate"}]},
    ) as sandgate:
        yield sandgate


@pytest.fixture
def holding(stack, roles, cleanup):
    """A client of `roles` with this key or token."""

    def holding(secret, **headers):
        http = cleanup(client(roles, verify=stack.pki.trust()))
        http.headers.update({KEY_HEADER: secret, **headers})
        return http

    return holding


@pytest.fixture
def credentials_file(tmp_path, monkeypatch):
    """Where `sandgate login` will keep its tokens."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "OPEN_SANDBOX_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "sandgate/credentials.json"


@pytest.fixture
def faulty(cleanup):
    return cleanup(FaultyServer())


@pytest.fixture
def fresh_cluster(tmp_path, cleanup):
    """One with no webhook yet."""
    cluster = cleanup(Cluster(tmp_path, Pki(tmp_path)))
    cluster.add_namespaces("ns-a", "ns-b", "sandgate-system")
    return cluster


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The manifests as they are, with kube-controller-manager, and tenant a in the file."""
    home = tmp_path_factory.mktemp("installed")
    with Installed(home, [tenant("a")], True, shutdown={"delay_seconds": 0}) as it:
        add_intruder(it.cluster)
        it.add_replica()
        it.await_registration()
        it.start_server()
        it.workloads = it.start_controller()
        yield it


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    with install(tmp_path_factory.mktemp("team")) as it:
        yield it


@pytest.fixture(scope="session")
def as_holder(team):
    """A client of `team` with this key or token, by default of its first replica."""
    with ExitStack() as clients:

        def as_holder(secret, replica=0):
            http = clients.enter_context(client(team.replicas[replica], verify=team.trust()))
            http.headers[KEY_HEADER] = secret
            return http

        yield as_holder


@pytest.fixture(scope="session")
def ann(as_holder):
    return as_holder("ann")


@pytest.fixture
def api(installed):
    return installed.cluster.http


@pytest.fixture
def do(installed):
    """Runs a command of sandgate's as that cluster's administrator."""

    def do(command, status=0):
        done = run(*command.split(), KUBECONFIG=str(installed.cluster.kubeconfig()))
        assert done.returncode == status, done
        return done.stdout.strip() if status == 0 else done.stdout + done.stderr

    return do


@pytest.fixture
def caller(installed, cleanup):
    """A client of the installed gateway with this key or token."""

    def caller(key):
        http = cleanup(client(installed, verify=installed.trust()))
        http.headers[KEY_HEADER] = key
        return http

    return caller
