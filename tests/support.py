"""Helpers that several test files share."""

import hashlib
import json
import os
import re
import socket
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
from websockets.sync.client import connect as websocket

from lab.cluster import API, GROUP, PLURALS, USERS
from lab.kube import IGNORE
from lab.oidc import sign_in
from lab.process import Process, eventually
from lab.sandgate import KEY_HEADER

LABEL = "opensandbox.io/tenant"
NODE_LABEL = "node-restriction.kubernetes.io/sandgate-tenant"
POLICIES = {
    "tight": {
        "registries": ["docker.io/library"],
        "storage_classes": ["small"],
        "volume_types": ["nfs"],
        "priority_classes": ["low"],
        "runtime_class": "kata",
        "max_replicas": 2,
        "max_cpu": 1,
        "max_memory": "1Gi",
        "max_lifetime_seconds": 3600,
    },
    "loose": {
        "allow_privileged": True,
        "allow_unconfined": True,
        "capabilities": ["NET_ADMIN", "NET_RAW", "SYS_ADMIN"],
        "host_paths": ["/dev/kvm", "/dev/net/tun"],
    },
    "restricted": {"pod_security": "restricted"},
    "dedicated": {"dedicated_nodes": True},
    "trusted": {
        "allow_tasks": True,
        "allow_templates": True,
        "registries": ["docker.io/library"],
        "max_cpu": 2,
        "max_lifetime_seconds": 3600,
    },
    "placed": {
        "tolerations": ["sandboxes"],
        "schedulers": ["volcano"],
        "pod_annotations": ["k8s.v1.cni.cncf.io/*"],
        "allow_resource_claims": True,
        "max_replicas": "unlimited",
    },
    "trial": {"registries": ["example.com"], "storage_classes": [], "warn": ["images", "storage"]},
}
KEYS = {name: f"secret-key-of-{name}" for name in [*"abcd", *POLICIES]}
OWN_KEY = "secret-key-of-the-server-of-c"
SOME_ID = "0b0e6f5c-3d0a-4c57-9a51-6f1d2b7c8e90"
ROLES = ["view", "edit", "admin"]
CAPACITY = {"bufferMax": 1, "bufferMin": 0, "poolMax": 2, "poolMin": 0}
# Annotations that keep the stand-in controller away from an object.
UNDISTURBED = {IGNORE: "true"}
# May do anything by RBAC, and is none of `administrators`.
INTRUDER = {"Impersonate-User": "intruder"}
CREATE = {
    "image": {"uri": "python:3.11"},
    "entrypoint": ["sleep", "600"],
    "timeout": 600,
    "resourceLimits": {"cpu": "500m", "memory": "256Mi"},
}


def tenant(name, **fields):
    return {"name": name, "namespace": f"ns-{name}", "api_keys": [KEYS[name]], **fields}


def named_key(key, role, **fields):
    return {"name": key, "sha256": hashlib.sha256(key.encode()).hexdigest(), "role": role, **fields}


def client(sandgate, name=None, **options):
    headers = {KEY_HEADER: KEYS[name]} if name else {}
    url = sandgate.urls["gateway"]
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, **options)


def create(http, **fields):
    response = http.post("/v1/sandboxes", json=CREATE | fields)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def execd(id):
    return f"/v1/sandboxes/{id}/proxy/44772"


def refusal(response):
    return response.status_code, response.json()["code"]


def denial(response):
    assert response.status_code == 403, response.text
    return response.json()["message"]


def rules(response):
    """The rules for which the API server or the gateway refused a write; none if it succeeded."""
    if response.is_success:
        return set()
    found = set(re.findall(r"(?:^|[:;] )\[([a-z-]+)\] ", denial(response)))
    assert found, response.text
    return found


def with_pod(spec, name="probe", kind="BatchSandbox", **more):
    """A manifest with these fields in its pod spec, and `more` in its own spec."""
    written = manifest(name, kind=kind)
    written["spec"]["template"]["spec"] |= spec
    written["spec"] |= more
    return written


def within(minutes):
    return (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()


def acting_as(user):
    """Headers for a request by `user`, with every permission unless it has rights of its own."""
    if user in USERS.values() and user != USERS["admin"]:
        return {"Impersonate-User": user}
    return {"Impersonate-User": user, "Impersonate-Group": "system:masters"}


def manifest(name, label=None, template_label=None, kind="BatchSandbox", **metadata):
    def labelled(value):
        return {} if value is None else {"labels": {LABEL: value}}

    pod = {"containers": [{"name": "main", "image": "python:3.11"}]}
    spec = {"template": {"metadata": labelled(template_label), "spec": pod}}
    if kind == "Pool":
        spec["capacitySpec"] = dict(CAPACITY)
    return {
        "apiVersion": f"{GROUP}/v1alpha1",
        "kind": kind,
        "metadata": {"name": name, **labelled(label), **metadata},
        "spec": {"sandboxName": SOME_ID} if kind == "SandboxSnapshot" else spec,
    }


def collection(namespace, kind="BatchSandbox"):
    return f"{API}/namespaces/{namespace}/{PLURALS[kind]}"


def attempt(cluster, tenant, written, **options):
    path = collection(f"ns-{tenant}", written["kind"])
    return cluster.http.post(f"{path}?dryRun=All", json=written, **options)


def add_intruder(cluster):
    grant = ["clusterrolebinding", "intruder", "--clusterrole=cluster-admin", "--user=intruder"]
    cluster.kubectl("create", *grant).check_returncode()


def namespaces(http):
    """The caller's role in each of its namespaces."""
    tenants = http.get("/v1/whoami").json().get("tenants", [])
    return {own["name"]: own["role"] for it in tenants for own in it["namespaces"]}


def merge(cluster, path, patch, **options):
    headers = {"Content-Type": "application/merge-patch+json", **options.pop("headers", {})}
    return cluster.http.patch(path, headers=headers, json=patch, **options)


def log_in(directory, user, *options, binary=None, **env):
    """Runs `sandgate login`, and signs in as `user` at the page that it names."""
    command = [binary or os.environ["SANDGATE_BIN"], "login", *options]
    with Process(command, directory / "login.log", env) as login:
        pattern = r"(http\S+/auth\?\S+)\n|Open (\S+) and enter the code (\S+)\n"
        page, device, code = eventually(lambda: re.search(pattern, login.log.read_text())).groups()
        assert bool(page) == ("BROWSER" in env)
        if page:
            assert "code_challenge_method=S256" in page
            callback = httpx.URL(page).params["redirect_uri"]
            assert httpx.get(f"{callback}?code=x&state=guess", trust_env=False).status_code == 404
        sign_in(page or device, user, code or "")
        assert login.child.wait(30) == 0, login.log.read_text()


def shout(sandgate, proxy, name="a", **options):
    url = f"ws{sandgate.urls['gateway'].removeprefix('http')}{proxy}/shout"
    return websocket(url, additional_headers={KEY_HEADER: KEYS[name]}, proxy=None, **options)


def bare_create():
    """The least that the gateway passes on as a create."""
    return head("/v1/sandboxes", "Content-Length: 2", method="POST") + b"{}"


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=20)


def head(target, *lines, method="GET", name="a"):
    """A request's head, as bytes that no client library has tidied."""
    lines = [f"{method} {target} HTTP/1.1", "Host: gateway", f"{KEY_HEADER}: {KEYS[name]}", *lines]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode("latin-1")


def exchange(sandgate, data):
    """Sends bytes, and returns all that comes back until the gateway closes."""
    with connect(sandgate.urls["gateway"]) as connection:
        connection.sendall(data)
        return read_all(connection)


def statuses(answers):
    return re.findall(r"HTTP/1.1 (\d+)", answers)


class FaultyServer(ThreadingHTTPServer):
    """A mock, for faults that the real server cannot be made to show and for seeing what it gets.

    It passes the gateway's key check. `behave` answers every other request.
    """

    def __init__(self, address="127.0.0.1"):
        super().__init__((address, 0), FaultyHandler)
        self.url = f"http://{address}:{self.server_port}"
        self.requests = []
        self.open_proxy = False
        self.early = b""  # Sent before the body is read.
        self.sent_early = threading.Event()
        self.behave = lambda request: request.answer(200)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The gateway hangs up on purpose in several tests."""


class FaultyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    served = 0

    def handle_any(self):
        key = self.headers[KEY_HEADER]
        if key and not key.startswith("secret-"):
            return self.answer(404 if self.server.open_proxy and "/proxy/" in self.path else 401)
        self.server.requests.append((self.command, self.path, self.headers))
        self.wfile.write(self.server.early)
        self.server.sent_early.set()
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.behave(self)
        self.served += 1

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def answer(self, status, body=None, **headers):
        data = json.dumps(body or {}).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def hang_up(self):
        self.close_connection = True

    def log_message(self, *_):
        pass
