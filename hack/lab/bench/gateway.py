"""The gateway beside nginx and HAProxy, and with few tenants beside many."""

import time
import tomllib
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import httpx

from ..pki import Pki
from ..process import eventually, free_port
from ..sandgate import KEY_HEADER, Sandgate
from . import fixtures, peers
from .fixtures import COMMAND, key
from .load import Call, Figures, Plan, Subject, interleave, require

PATH = "/v1/sandboxes/5b0f6c1e-8d0a-4c55-9a3e-2f6d7c1b9e44"
RENEWAL = '{"expiresAt": "2030-01-01T00:00:00Z"}'
WRITERS = ("sandgate", "nginx", "HAProxy")
PEERS: dict[str, Callable[..., peers.Peer]] = {
    "nginx": peers.nginx,
    peers.BUFFERED: partial(peers.nginx, log=peers.LOG_BUFFER),
    "HAProxy": peers.haproxy,
}
# As sandgate sends sandbox calls to a server.
UNPOOLED = "nginx with no pool"


def measure(plan: Plan) -> Figures:
    pki, port = Pki(plan.home("gateway-pki")), free_port()
    few, usual, many = 10, plan.scaled(1000), max(10, plan.scaled(10_000))
    with ExitStack() as stack:

        def sandgate(name: str, count: int, **gateway: object) -> Sandgate:
            upstream = {"url": f"http://127.0.0.1:{port}"}
            return stack.enter_context(
                fixtures.sandgate(plan.home(name), count, gateway=gateway, upstream=upstream)
            )

        ours = {
            "plain": (sandgate("plain", usual), usual),
            "TLS": (sandgate("tls", usual, tls=pki.tls_table()), usual),
            "10 tenants": (sandgate("few", few), few),
            "10,000 tenants": (sandgate("many", many), many),
        }
        published = plan.directory / "many/server-tenants.toml"
        entries = tomllib.loads(eventually(lambda: published.read_text()))["tenants"]
        derived = {entry["name"]: entry["api_keys"][0] for entry in entries}
        owners = {server_key: name for name, server_key in derived.items()}
        stack.enter_context(peers.backend(plan.home("backend"), port, owners))

        tenants = {key(n): f"t{n}" for n in range(usual)}
        keys = {caller: derived[name] for caller, name in tenants.items()}
        subjects = {
            f"sandgate, {name}": Subject(it, it.urls["gateway"], _calls(count), it.audit_file)
            for name, (it, count) in ours.items()
        }
        for name, start in PEERS.items():
            home = plan.home(name)
            peer = stack.enter_context(start(home, pki, port, tenants, keys))
            for kind, url in zip(("plain", "TLS"), peer.urls, strict=True):
                subjects[f"{name}, {kind}"] = Subject(peer, url, _calls(usual), home / "access.log")

        # sandgate answers a write only once its record is written.
        renewals = _posts(usual, "renew-expiration", RENEWAL)
        commands = _posts(usual, "proxy/44772/command", COMMAND)
        for kind, calls, names in (
            ("POST", renewals, WRITERS),
            ("command", commands, ("sandgate", "nginx")),
        ):
            for name in names:
                subjects[f"{name}, {kind}"] = subjects[f"{name}, plain"].doing(calls)
        home = plan.home(UNPOOLED)
        peer = stack.enter_context(
            peers.nginx(home, pki, port, tenants, keys, keeps_connections=False)
        )
        subjects[f"{UNPOOLED}, command"] = Subject(
            peer, peer.urls[0], commands, home / "access.log"
        )

        http = stack.enter_context(httpx.Client(verify=pki.trust(), trust_env=False))
        for subject in subjects.values():
            _check(http, subject)
        interleave(plan, subjects)
        reloads = [_reload(http, ours["10,000 tenants"][0], many + n) for n in range(plan.rounds)]

    def beside_peers(kind: str, *names: str) -> dict[str, list[float]]:
        return {it: subjects[f"{it}, {kind}"].micros for it in names}

    sizes = ("10,000 tenants", "10 tenants")
    return {
        "Gateway, plain (µs of CPU)": beside_peers("plain", "sandgate", *PEERS),
        "Gateway, TLS (µs of CPU)": beside_peers("TLS", "sandgate", *PEERS),
        "Gateway, plain POST (µs of CPU)": beside_peers("POST", *WRITERS),
        "Gateway, plain command by way of the server (µs of CPU)": beside_peers(
            "command", "sandgate", "nginx", UNPOOLED
        ),
        "Gateway by size (µs of CPU)": {it: subjects[f"sandgate, {it}"].micros for it in sizes},
        "Reload of 10,000 tenants (s)": {"sandgate": reloads},
    }


def _calls(tenants: int) -> list[Call]:
    return [Call(PATH, {KEY_HEADER: key(n)}) for n in range(tenants)]


def _posts(tenants: int, route: str, body: str) -> list[Call]:
    return [Call(f"{PATH}/{route}", it.headers, body) for it in _calls(tenants)]


def _check(http: httpx.Client, subject: Subject) -> None:
    for number in range(0, len(subject.calls), 7):
        answer = subject.calls[number].send(http, subject.url)
        require(answer.is_success and answer.json()["tenant"] == f"t{number}", answer.text)
    stranger = http.get(subject.url + PATH, headers={KEY_HEADER: "wrong"})
    require(stranger.status_code == 401, stranger.text)


def _reload(http: httpx.Client, sandgate: Sandgate, tenants: int) -> float:
    """From the rename of a file with one more tenant to that tenant's first answer."""
    written = sandgate.tenants_file.with_suffix(".new")
    fixtures.write(written, tenants + 1)
    time.sleep(1)
    url, start = sandgate.urls["gateway"] + "/v1/whoami", time.monotonic()
    written.rename(sandgate.tenants_file)
    eventually(lambda: http.get(url, headers={KEY_HEADER: key(tenants)}).is_success)
    return time.monotonic() - start
