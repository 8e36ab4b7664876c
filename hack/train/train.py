"""Gives an instrumented sandgate its everyday work, for `hack/release` to optimise.

It needs only Python's own library and openssl, which the image's build stage has. So the server
is a mock, and there is no API server.
"""

import json
import os
import re
import ssl
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

TENANTS, CONNECTIONS, ROUNDS = 1000, 16, 100
KEY_HEADER = "OPEN-SANDBOX-API-KEY"
SDK = {"Accept": "*/*", "Accept-Encoding": "gzip", "Connection": "keep-alive", "User-Agent": "sdk"}
COMMAND = json.dumps({"command": "ls -l", "background": False})
UNKNOWN = "/v1/unknown"
CALLS = [
    ("GET", UNKNOWN, None),
    ("GET", "/v1/sandboxes?page=1", None),
    ("GET", "/v1/sandboxes/{}", None),
    ("GET", "/sandboxes/{}", None),
    ("GET", "/v1/sandboxes/{}/proxy/44772/files/download?path=a.txt", None),
    ("POST", "/v1/sandboxes/{}/proxy/44772/command", COMMAND),
    ("POST", "/v1/sandboxes/{}/renew-expiration", '{"expiresAt": "2030-01-01T00:00:00Z"}'),
]
EVERY_TAINT = [{"operator": "Exists"}]
REVIEW = Path(__file__).with_name("review.json").read_text()
CONFIG = """
    tenants = { file = "tenants.toml" }
    audit = { file = "audit.jsonl", key_file = "secret" }
    shutdown = { delay_seconds = 0 }
    webhook = { listen = "127.0.0.1:0", tls = { cert_file = "tls.crt", key_file = "tls.key" } }
    upstream = { url = "URL", secret_file = "secret", publish_file = "published.toml" }
    [gateway]
    listen = "127.0.0.1:0"
"""


class Server(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # sandgate checks that a made-up key is refused. Derived keys are longer.
        self.send_response(200 if len(self.headers[KEY_HEADER]) == 64 else 401)
        self.send_header("Content-Type", "application/json")
        body = json.dumps({"pad": "x" * 400}).encode()
        if self.path.endswith("/command"):
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%s\r\n" % (len(body), body) * 3 + b"0\r\n\r\n"
        else:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_: Any) -> None:
        pass


def reviews(tenant: int) -> list[tuple[str, str, bool]]:
    """A create, a renewal and a refused create, each with its path and whether it is allowed."""
    text = REVIEW.replace("NAME", str(uuid.uuid4())).replace("TENANT", f"t{tenant}")
    stamped, unstamped, renewal = (json.loads(text) for _ in range(3))
    del unstamped["request"]["object"]["spec"]["template"]["spec"]["affinity"]
    unstamped["request"]["object"]["spec"]["template"]["spec"]["tolerations"] = EVERY_TAINT
    renewal["request"] |= {"operation": "UPDATE", "oldObject": stamped["request"]["object"]}
    renewal["request"]["object"]["spec"]["expireTime"] = "2999-02-02T00:00:00Z"
    sent = [("/mutate", unstamped, True), ("/validate", stamped, True)]
    if tenant % 4 == 0:
        sent += [("/mutate", renewal, True), ("/validate", renewal, True)]
        sent += [("/validate", unstamped, False)]
    return [(path, json.dumps(it, separators=(",", ":")), allowed) for path, it, allowed in sent]


def converse(urls: dict[str, str], home: Path, first: int) -> None:
    def connect(url: str) -> closing[HTTPConnection]:
        if url.startswith("http:"):
            return closing(HTTPConnection(urlsplit(url).netloc, timeout=60))
        trust = ssl.create_default_context(cafile=home / "ca.crt")
        return closing(HTTPSConnection(urlsplit(url).netloc, timeout=60, context=trust))

    def call(to: HTTPConnection, method: str, path: str, body: str | None, key: str = "") -> bool:
        to.request(method, path, body and body.encode(), SDK | {KEY_HEADER: key})
        answer = to.getresponse()
        return b'"allowed":false' not in answer.read() and answer.status == 200

    with connect(urls["gateway"]) as gateway, connect(urls["webhook"]) as webhook:
        for tenant in (it % TENANTS for it in range(first * ROUNDS, (first + 1) * ROUNDS)):
            for method, path, body in CALLS:
                served = call(gateway, method, path.format(uuid.uuid4()), body, f"{tenant:064}")
                if served == (path == UNKNOWN):
                    raise RuntimeError(f"wrong answer to {method} {path}")
            for path, body, allowed in reviews(tenant):
                if call(webhook, "POST", path, body) != allowed:
                    raise RuntimeError(f"wrong answer to {path} {body}")


def listeners(diagnostics: Iterable[str]) -> dict[str, str]:
    said = ""
    for line in diagnostics:
        said += line
        if len(urls := dict(re.findall(r"(\w+) listening on (\S+)", said))) == 2:
            return urls
    raise RuntimeError(f"sandgate did not start:\n{said}")


def serve(binary: Path, home: Path, config: str) -> None:
    (home / "sandgate.toml").write_text(config)
    command: list[Any] = [binary, "serve", "--config", home / "sandgate.toml"]
    env = os.environ | {"RUST_LOG": "info"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as sandgate:
        try:
            urls = listeners(sandgate.stderr or ())
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                list(pool.map(lambda it: converse(urls, home, it), range(CONNECTIONS)))
        finally:
            sandgate.terminate()
    if sandgate.returncode:
        raise RuntimeError(f"sandgate ended with {sandgate.returncode}, and so wrote no profile")


def main(binary: Path) -> None:
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as directory:
        home = Path(directory)
        dev = Path(__file__).parents[2] / "certs/dev.sh"
        subprocess.run([dev, home], check=True, capture_output=True)
        (home / "secret").write_text(uuid.uuid4().hex)
        entry = '[[tenants]]\nname = "t{0}"\nnamespace = "t{0}"\napi_keys = ["{0:064}"]\n'
        (home / "tenants.toml").write_text("".join(map(entry.format, range(TENANTS))))
        config = CONFIG.replace("URL", f"http://127.0.0.1:{server.server_port}")
        for tls in ("", 'tls = { cert_file = "tls.crt", key_file = "tls.key" }'):
            serve(binary, home, config + tls)
        verify: list[Any] = [binary, "audit", "verify", "--key-file", "secret", "audit.jsonl"]
        subprocess.run(verify, cwd=home, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
