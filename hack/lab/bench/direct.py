"""Sandbox traffic: its rate beside the server's proxy, and the memory of sandboxes and streams."""

import socket
import sys
import time
import tomllib
from contextlib import ExitStack
from urllib.parse import urlsplit

import httpx

from ..process import eventually, free_port, resident_kib
from ..sandgate import KEY_HEADER, Sandgate
from . import peers
from .fixtures import COMMAND, key, pod_address
from .load import Call, Figures, Subject, interleave, require
from .peers import BUFFERED
from .site import Site

Sandboxes = list[tuple[int, str]]

# Possible only because one process stands for all the pods.
ONE_POOL = "nginx with one pool"
# The path in the sandbox, the body, whether callers use TLS, and the subjects.
SANDBOX_CALLS = {
    "read": ("ping", None, False, ("sandgate", "nginx", BUFFERED, ONE_POOL)),
    "command": ("command", COMMAND, False, ("sandgate", "nginx", ONE_POOL)),
    "command over TLS": ("command", COMMAND, True, ("sandgate", "nginx")),
}
UPGRADE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


def measure(site: Site) -> Figures:
    sandboxes = site.add_sandboxes(site.plan.scaled(10_000))
    parts = (_cpu, _tokens, _rates, _memory, _streams)
    return {work: it for part in parts for work, it in part(site, sandboxes).items()}


def _cpu(site: Site, sandboxes: Sandboxes) -> Figures:
    """Each tenant calls one sandbox. nginx has their paths in its configuration."""
    tenants = {key(n): f"t{n}" for n in range(site.tenants)}
    with ExitStack() as stack:
        pods = peers.pod(site.plan.home("pods"), map(pod_address, range(site.tenants)))
        port = urlsplit(stack.enter_context(pods).urls[0]).port or 0
        paths = {n: f"/v1/sandboxes/{id}/proxy/{port}/" for n, id in sandboxes[: site.tenants]}
        routes = {path: pod_address(n) for n, path in paths.items()}

        def nginx(name: str, prefixes: dict[str, str], log: str = "") -> list[Subject]:
            home = site.plan.home(f"direct {name}")
            peer = peers.nginx(home, site.pki, port, tenants, {}, log, prefixes=prefixes)
            stack.enter_context(peer)
            return [Subject(peer, url, [], home / "access.log") for url in peer.urls]

        ours = [
            stack.enter_context(site.sandgate("direct plain")),
            stack.enter_context(site.sandgate("direct TLS", tls=site.pki.tls_table())),
        ]
        callees = {
            "sandgate": [Subject(it, it.urls["gateway"], [], it.audit_file) for it in ours],
            "nginx": nginx("nginx", routes),
            BUFFERED: nginx(BUFFERED, routes, peers.LOG_BUFFER),
            ONE_POOL: nginx(ONE_POOL, {}),
        }
        subjects = {
            f"{name}, {kind}": callees[name][secure].doing(
                [Call(path + tail, {KEY_HEADER: key(n)}, body) for n, path in paths.items()]
            )
            for kind, (tail, body, secure, names) in SANDBOX_CALLS.items()
            for name in names
        }
        for name, subject in subjects.items():
            _check(site, subject, strips=not name.startswith(ONE_POOL))
        interleave(site.plan, subjects)
        for sandgate in ours:
            _require_direct(sandgate)
    return {
        f"Gateway, direct {kind} (µs of CPU)": {
            it: subjects[f"{it}, {kind}"].micros for it in names
        }
        for kind, (*_, names) in SANDBOX_CALLS.items()
    }


def _tokens(site: Site, sandboxes: Sandboxes) -> Figures:
    """The same reads of one gateway, with each tenant's key and with a token minted by it."""
    addresses = map(pod_address, range(site.tenants))
    with peers.pod(site.plan.home("tokens pod"), addresses) as pod, site.sandgate("tokens") as ours:
        url, port = ours.urls["gateway"], urlsplit(pod.urls[0]).port
        calls: dict[str, list[Call]] = {"key": [], "sandbox token": []}
        with httpx.Client(base_url=url, trust_env=False) as http:
            for n, id in sandboxes[: site.tenants]:
                minted = http.post(f"/v1/sandboxes/{id}/tokens", headers={KEY_HEADER: key(n)})
                for name, secret in zip(calls, (key(n), minted.json()["token"]), strict=True):
                    path = f"/v1/sandboxes/{id}/proxy/{port}/ping"
                    calls[name].append(Call(path, {KEY_HEADER: secret}))
        subjects = {name: Subject(ours, url, it, ours.audit_file) for name, it in calls.items()}
        for subject in subjects.values():
            _check(site, subject)
        interleave(site.plan, subjects)
        _require_direct(ours)
    return {"Direct read, by credential (µs of CPU)": {n: it.micros for n, it in subjects.items()}}


def _rates(site: Site, sandboxes: Sandboxes) -> Figures:
    """For ten tenants. The server starts a watch for each namespace, and 1,000 would slow it."""
    entries = tomllib.loads(site.published.read_text())["tenants"]
    derived = {entry["name"]: entry["api_keys"][0] for entry in entries}
    addresses = [pod_address(number) for number, (n, _) in enumerate(sandboxes) if n < 10]
    with peers.pod(site.plan.home("pod"), addresses) as pod, site.sandgate("direct") as ours:
        port = urlsplit(pod.urls[0]).port
        busy = [(n, f"/v1/sandboxes/{id}/proxy/{port}/ping") for n, id in sandboxes if n < 10]
        direct = [Call(path, {KEY_HEADER: key(n)}) for n, path in busy]
        proxied = [Call(path, {KEY_HEADER: derived[f"t{n}"]}) for n, path in busy]
        subjects = {
            "direct": Subject(ours, ours.urls["gateway"], direct, ours.audit_file),
            "the server's proxy": Subject(site.server, site.server.url, proxied, site.server.log),
        }
        for subject in subjects.values():
            _check(site, subject)
        interleave(site.plan, subjects, turn=1)
        _require_direct(ours)
    return {"Sandbox requests (a second)": {name: it.rates for name, it in subjects.items()}}


def _check(site: Site, subject: Subject, strips: bool = True) -> None:
    """The pod must get each call with its body, no key and, if `strips`, no prefix."""
    with httpx.Client(verify=site.pki.trust(), trust_env=False, timeout=60) as http:
        for call in subject.calls:
            answer = call.send(http, subject.url)
            path = call.path[call.path.rindex("/") :] if strips else call.path
            length = len(call.body) if call.body else ""
            require(answer.text == f"{call.method} {path} {length}", answer.text)
            require(("Content-Length" in answer.headers) == (not call.body), answer.headers)
        stranger = http.get(subject.url + subject.calls[0].path, headers={KEY_HEADER: "wrong"})
        require(stranger.status_code == 401, stranger.text)


def _require_direct(sandgate: Sandgate) -> None:
    """The watches must have found every pod."""
    metrics = sandgate.metrics()
    asked = {name: count for name, count in metrics.items() if "sandbox_lookups" in name and count}
    require(not asked, asked)


def _memory(site: Site, sandboxes: Sandboxes) -> Figures:
    """The peak, from the start through the list of sandboxes to a request by each tenant."""
    peaks = []
    for number in range(site.plan.rounds):
        with (
            site.sandgate(f"memory-{number}", pinned=False) as ours,
            httpx.Client(base_url=ours.urls["gateway"], trust_env=False) as http,
        ):
            for tenant, _ in sandboxes[: site.tenants]:
                http.get("/v1/whoami", headers={KEY_HEADER: key(tenant)}).raise_for_status()
            peaks.append(resident_kib(ours, "VmHWM") / 1024)
    return {"Memory with 1,000 tenants and 10,000 sandboxes (MiB)": {"sandgate": peaks}}


def _streams(site: Site, sandboxes: Sandboxes) -> Figures:
    """A stream to each sandbox, each on a connection of its own, to one of two replicas."""
    each: dict[str, list[float]] = {}
    kinds = {"events": "", "events after 128 KiB": "X-Burst: 1\r\n", "WebSockets": UPGRADE}
    for kind, lines in kinds.items():
        for secure in (False, True):
            name = f"{kind}, {'TLS' if secure else 'plain'}"
            each[name] = [_hold(site, sandboxes, name, lines, secure)]
    return {"10,000 idle streams (KiB each)": each}


def _hold(site: Site, sandboxes: Sandboxes, name: str, lines: str, secure: bool) -> float:
    port, trust = free_port(), site.pki.trust()
    settings = {"max_connections_per_address": 10_000} | (
        {"tls": site.pki.tls_table()} if secure else {}
    )
    with ExitStack() as stack:
        command = [sys.executable, "-m", "lab.bench.silent", str(port)]
        log = site.plan.directory / "silent.log"
        stack.enter_context(peers.Peer(command, log, f"http://{pod_address(0)}:{port}"))
        replicas = [
            stack.enter_context(site.sandgate(f"{name} {n}", False, **settings)) for n in range(2)
        ]
        time.sleep(1)
        before = sum(map(resident_kib, replicas))
        for number, (tenant, id) in enumerate(sandboxes):
            address = ("127.0.0.1", urlsplit(replicas[number % 2].urls["gateway"]).port)
            stream = socket.create_connection(address, 20)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if secure:
                stream = trust.wrap_socket(stream, server_hostname="127.0.0.1")
            stack.enter_context(stream).sendall(
                f"GET /v1/sandboxes/{id}/proxy/{port}/ HTTP/1.1\r\nHost: gateway\r\n"
                f"{KEY_HEADER}: {key(tenant)}\r\n{lines}\r\n".encode()
            )
            seen = b""
            while b"first" not in seen:
                seen += (more := stream.recv(1 << 16))
                require(more, seen)
            require((len(seen) > 128 << 10) == ("Burst" in lines), len(seen))
        gauge = 'sandgate_connections{listener="gateway"}'
        eventually(lambda: sum(it.metrics()[gauge] for it in replicas) == len(sandboxes))
        time.sleep(1)
        return (sum(map(resident_kib, replicas)) - before) / len(sandboxes)
