"""nginx, HAProxy and OPA, each set up for the same job as sandgate."""

import json
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from ..pki import Pki
from ..process import Process, free_port
from ..sandgate import KEY_HEADER
from .load import LOAD_CORE, SUBJECT_CORE

# As sandgate holds the records of reads.
LOG_BUFFER = "buffer=64k flush=5ms"
BUFFERED = "nginx with a log buffer"


class Peer(Process):
    def __init__(self, command: list[str], log: Path, *urls: str, **env: str) -> None:
        self.urls = urls
        super().__init__(command, log, env)
        self.wait_until(lambda: all(map(_listens, urls)))


def _listens(url: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((urlsplit(url).hostname, urlsplit(url).port)) == 0


def _nginx(home: Path, core: list[str], http: str, *urls: str) -> Peer:
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (home / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections 16384; }}
        http {{
            {" ".join(f"{kind}_temp_path tmp;" for kind in temporary)}
            map_hash_max_size 65536; map_hash_bucket_size 256;
            keepalive_requests 100000000;
            {http}
        }}
    """)
    command = [*core, "nginx", "-e", "stderr", "-p", str(home), "-c", "nginx.conf"]
    return Peer(command, home / "nginx.log", *urls)


def _map(name: str, entries: Mapping[str, str]) -> str:
    pairs = "".join(f"{key} {value};" for key, value in entries.items())
    return f'map $http_open_sandbox_api_key ${name} {{ default ""; {pairs} }}'


def backend(home: Path, port: int, tenants: Mapping[str, str]) -> Peer:
    """In place of a server, which would be the bottleneck. It says which tenant's key it got."""
    answer = {"id": "s", "tenant": "$tenant", "status": {"state": "Running"}, "pad": "x" * 300}
    http = f"""
        access_log off; {_map("tenant", tenants)}
        server {{
            listen 127.0.0.1:{port}; default_type application/json;
            if ($tenant = "") {{ return 401; }}
            return 200 '{json.dumps(answer)}';
        }}
    """
    return _nginx(home, LOAD_CORE, http, f"http://127.0.0.1:{port}")


def pod(home: Path, addresses: Iterable[str]) -> Peer:
    """Says what it got. The answer to a command comes in chunks, as a sandbox streams it."""
    port = free_port()
    listen = " ".join(f"listen {address}:{port};" for address in ("127.0.0.1", *addresses))
    answer = "return 200 '$request_method $request_uri $content_length$http_open_sandbox_api_key';"
    http = f"""
        access_log off;
        server {{
            {listen}
            location / {{ {answer} }}
            location ~ /command$ {{ ssi on; ssi_types *; {answer} }}
        }}
    """
    return _nginx(home, LOAD_CORE, http, f"http://127.0.0.1:{port}")


def nginx(
    home: Path,
    pki: Pki,
    port: int,
    tenants: Mapping[str, str],
    keys: Mapping[str, str],
    log: str = "",
    keeps_connections: bool = True,
    prefixes: Mapping[str, str] | None = None,
) -> Peer:
    """`tenants` and `keys` give the tenant and the server's key for each caller's key.

    With no `keys`, none is sent on. Each of `prefixes` is taken off the path, and leads to a
    pod's address with connections of its own.
    """
    plain, secure = free_port(), free_port()
    fields = {
        "time": "$time_iso8601",
        "tenant": "$tenant",
        "peer": "$remote_addr",
        "method": "$request_method",
        "path": "$uri",
        "request_id": "$request_id",
        "status": "$status",
    }
    pool = "keepalive 128; keepalive_requests 100000000;" if keeps_connections else ""
    pods = prefixes or {}
    routes = {it: f"pod{n}/" for n, it in enumerate(pods)} or {"/": "backend"}
    upstreams = (
        f"upstream {to.rstrip('/')} {{ server {pods.get(it, '127.0.0.1')}:{port}; {pool} }}"
        for it, to in routes.items()
    )
    locations = (f"location {it} {{ proxy_pass http://{to}; }}" for it, to in routes.items())
    http = f"""
        {_map("tenant", tenants)} {_map("server_key", keys) if keys else ""}
        log_format json escape=json '{json.dumps(fields)}';
        access_log access.log json {log};
        {" ".join(upstreams)}
        server {{
            listen 127.0.0.1:{plain}; listen 127.0.0.1:{secure} ssl;
            ssl_protocols TLSv1.3; ssl_certificate {pki.cert}; ssl_certificate_key {pki.key};
            if ($tenant = "") {{ return 401; }}
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header {KEY_HEADER} {"$server_key" if keys else "''"};
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Proto $scheme;
            proxy_set_header X-Request-ID $request_id;
            {" ".join(locations)}
        }}
    """
    urls = f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}"
    return _nginx(home, SUBJECT_CORE, http, *urls)


def haproxy(
    home: Path, pki: Pki, port: int, tenants: Mapping[str, str], keys: Mapping[str, str]
) -> Peer:
    plain, secure = free_port(), free_port()
    for name, entries in (("tenants", tenants), ("keys", keys)):
        (home / f"{name}.map").write_text("".join(f"{k} {v}\n" for k, v in entries.items()))
    (home / "tls.pem").write_text(pki.cert.read_text() + pki.key.read_text())
    fields = {
        "time": "%t",
        "tenant": "%[var(txn.tenant)]",
        "peer": "%ci",
        "method": "%HM",
        "path": "%HP",
        "request_id": "%ID",
        "status": "%ST",
    }
    (home / "haproxy.cfg").write_text(f"""
        global
            nbthread 1
            maxconn 2000
            log stdout format raw local0
        listen gateway
            mode http
            log global
            log-format '{json.dumps(fields)}'
            timeout connect 5s
            timeout client 60s
            timeout server 60s
            bind 127.0.0.1:{plain}
            bind 127.0.0.1:{secure} ssl crt tls.pem
            unique-id-format %[uuid]
            unique-id-header X-Request-ID
            option forwardfor
            http-reuse always
            http-request set-var(txn.tenant) req.hdr({KEY_HEADER}),map(tenants.map)
            http-request deny deny_status 401 unless {{ var(txn.tenant) -m found }}
            http-request set-header {KEY_HEADER} %[req.hdr({KEY_HEADER}),map(keys.map)]
            http-request set-header X-Forwarded-Host %[req.hdr(host)]
            http-request set-header X-Forwarded-Proto %[ssl_fc,iif(https,http)]
            server backend 127.0.0.1:{port}
""")
    urls = f"http://127.0.0.1:{plain}", f"https://127.0.0.1:{secure}"
    return Peer([*SUBJECT_CORE, "haproxy", "-f", "haproxy.cfg"], home / "access.log", *urls)


def opa(home: Path, pki: Pki, owners: Mapping[str, str]) -> Peer:
    """`owners` gives the tenant of each namespace."""
    address = f"127.0.0.1:{free_port()}"
    (home / "owners.json").write_text(json.dumps({"owners": owners}))
    command = [
        *SUBJECT_CORE,
        *("opa", "run", "--server", f"--addr={address}", "--skip-version-check"),
        *(f"--tls-cert-file={pki.cert}", f"--tls-private-key-file={pki.key}"),
        *("--set=decision_logs.console=true", "--log-level=error"),
        *("--optimize-store-for-read-speed", "owners.json"),
        str(Path(__file__).with_name("admission.rego")),
    ]
    return Peer(command, home / "decisions.log", f"https://{address}", GOGC="800")
