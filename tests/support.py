"""Helpers that several test files share."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx
from websockets.sync.client import connect as websocket

from lab.cluster import API, GROUP, PLURALS
from lab.sandgate import KEY_HEADER

LABEL = "opensandbox.io/tenant"
KEYS = {name: f"secret-key-of-{name}" for name in "abcd"}
OWN_KEY = "secret-key-of-the-server-of-c"
CREATE = {
    "image": {"uri": "python:3.11"},
    "entrypoint": ["sleep", "600"],
    "timeout": 600,
    "resourceLimits": {"cpu": "500m", "memory": "256Mi"},
}


def tenant(name, **fields):
    return {"name": name, "namespace": f"ns-{name}", "api_keys": [KEYS[name]], **fields}


def client(sandgate, name=None, **options):
    headers = {KEY_HEADER: KEYS[name]} if name else {}
    url = sandgate.urls["gateway"]
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, **options)


def create(http, **fields):
    response = http.post("/v1/sandboxes", json=CREATE | fields)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def refusal(response):
    return response.status_code, response.json()["code"]


def manifest(name, label=None, template_label=None, kind="BatchSandbox", **metadata):
    def labelled(value):
        return {} if value is None else {"labels": {LABEL: value}}

    pod = {"containers": [{"name": "main", "image": "python:3.11"}]}
    spec = {"template": {"metadata": labelled(template_label), "spec": pod}}
    return {
        "apiVersion": f"{GROUP}/v1alpha1",
        "kind": kind,
        "metadata": {"name": name, **labelled(label), **metadata},
        "spec": {"sandboxName": "some"} if kind == "SandboxSnapshot" else spec,
    }


def collection(namespace, kind="BatchSandbox"):
    return f"{API}/namespaces/{namespace}/{PLURALS[kind]}"


def merge(cluster, path, patch, **options):
    headers = {"Content-Type": "application/merge-patch+json", **options.pop("headers", {})}
    return cluster.http.patch(path, headers=headers, json=patch, **options)


def shout(sandgate, proxy, name="a", **options):
    url = f"ws{sandgate.urls['gateway'].removeprefix('http')}{proxy}/shout"
    return websocket(url, additional_headers={KEY_HEADER: KEYS[name]}, proxy=None, **options)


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


class FaultyServer(ThreadingHTTPServer):
    """A mock, for faults that the real server cannot be made to show and for seeing what it gets.

    It passes the gateway's key check. `behave` answers every other request.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FaultyHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.open_proxy = False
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
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.behave(self)
        self.served += 1

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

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
