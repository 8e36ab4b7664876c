"""Input far past each stated limit is refused by a process that has little memory.

Its peak must stay within the manifests' limit. A refusal that read its input to the end would never
come, since most of these inputs have none.
"""

import itertools
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from lab.cluster import GROUP
from lab.process import eventually, resident_kib
from lab.sandgate import Sandgate, write_tenants
from sockets import unread_from
from support import client, collection, connect, head, tenant, with_pod

CAPPED = ["prlimit", f"--data={512 << 20}"]


@pytest.fixture(scope="module")
def capped(stack, tmp_path_factory):
    home = tmp_path_factory.mktemp("capped")
    write_tenants(home / "tenants.toml", [tenant("a")])
    secret = str(stack.published.with_name("upstream.secret"))
    with Sandgate(
        home,
        # The allocator keeps address space that it has given back, and the cap counts that too.
        under=["prlimit", f"--data={2 << 30}"],
        gateway={},
        upstream={"url": stack.server.url, "secret_file": secret, "publish_file": "unused.toml"},
        webhook={"tls": stack.pki.tls_table()},
        kubernetes={"kubeconfig": str(stack.cluster.kubeconfig())},
    ) as sandgate:
        yield sandgate
        assert sandgate.probe("/readyz") == 200
        print("peak KiB:", peak := resident_kib(sandgate, "VmHWM"))
        assert peak < 512 << 10


CHUNK = b"10000\r\n" + bytes(1 << 16) + b"\r\n"
CHUNKED, JSON = "Transfer-Encoding: chunked", "Content-Type: application/json"


@pytest.mark.parametrize(
    ("start", "more", "status"),
    [
        (b"GET /", b"x" * 4096, b"431"),
        (head("/v1/sandboxes")[:-2] + b"X: ", b"x" * 4096, b"431"),
        (head("/v1/sandboxes")[:-2], b"X: y\r\n" * 100, b"431"),
        (head("/v1/sandboxes/" + "x" * 321), b"", b"400"),
        (head("/v1/sandboxes", CHUNKED, method="POST"), CHUNK, b"413"),
        (head("/v1/sandboxes", f"Content-Length: {1 << 50}", method="POST"), b"", b"413"),
        (head("/v1/pools", CHUNKED, method="POST"), CHUNK, b"413"),
        (head(f"/k8s{collection('default')}", CHUNKED, JSON, method="POST"), CHUNK, b"413"),
    ],
    ids=["line", "header", "fields", "id", "body", "length", "pool", "object"],
)
def test_gateway(capped, start, more, status):
    with connect(capped.urls["gateway"]) as connection:

        def send():
            with suppress(OSError):
                connection.sendall(start)
                # 4 GiB at the most.
                for part in itertools.repeat(more, 1 << 16):
                    connection.sendall(part)

        threading.Thread(target=send, daemon=True).start()
        assert connection.recv(12)[9:] == status


def test_objects_that_grow_when_they_are_read(capped, cleanup):
    aliases = "a0: &a0 [x, x]\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
    )
    maps = '{"spec": [' + '{"":0},' * 440_000 + "0]}"
    a = cleanup(client(capped, "a"))

    def send(case):
        headers = {"Content-Type": f"application/{case[0]}"}
        return a.post(f"/k8s{collection('default')}", content=case[1], headers=headers).status_code

    cases = [("yaml", aliases), ("yaml", "[" * 100_000), ("json", "[" * 100_000), ("json", maps)]
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(send, cases * 4)) <= {400, 413}


def review(written):
    request = {
        "uid": "u",
        "kind": {"group": GROUP, "version": "v1alpha1", "kind": "BatchSandbox"},
        "operation": "CREATE",
        "namespace": "ns-a",
        "userInfo": {},
        "object": "OBJECT",
    }
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}
    return json.dumps(envelope).replace('"OBJECT"', written)


def sandbox(spec, **more):
    return review(json.dumps(with_pod(spec, **more)))


REVIEWS = {
    "size": (lambda: review('"' + "x" * (33 << 20) + '"'), "32 MiB"),
    "depth": (lambda: review('{"spec":' + "[" * (30 << 20)), "values"),
    "nesting": (lambda: review('{"spec":' + "[" * 1000), "128 levels"),
    "maps": (lambda: review('{"spec":[' + '{"":0},' * (4 << 20) + "0]}"), "100000 maps"),
    "values": (lambda: review('{"spec":[' + "0," * (15 << 20) + "0]}"), "1000000 values"),
    "containers": (lambda: sandbox({"containers": [{}] * 90_000}), "128 items"),
    "items": (lambda: sandbox({"tolerations": [{"key": ""}] * 90_000}), "10,000 list items"),
    "shards": (lambda: sandbox({"hostname": "x" * 999_999}, shardPatches=[{}] * 90_000), "16 MiB"),
}


@pytest.mark.parametrize("case", REVIEWS)
def test_webhook(stack, capped, case):
    body, message = REVIEWS[case][0]().encode(), REVIEWS[case][1]

    def send(_):
        url = capped.urls["webhook"] + "/validate"
        return httpx.post(url, content=body, verify=stack.pki.trust(), timeout=90, trust_env=False)

    with ThreadPoolExecutor(8) as pool:
        judged = [it for it in pool.map(send, range(8)) if it.status_code != 429]
    assert judged and all(message in answer.text for answer in judged)


@pytest.fixture
def stall(stack, cleanup):
    """Sends the first bytes of a large review, and keeps the connection open."""

    def stall(url, sent):
        connection = stack.pki.trust().wrap_socket(connect(url), server_hostname="127.0.0.1")
        start = head("/validate", f"Content-Length: {31 << 20}", method="POST")
        cleanup(connection).sendall(start + bytes(sent))
        # Or the test's next review could take the room, and this one be refused.
        eventually(lambda: unread_from(connection.getsockname()) == 0)
        return connection

    return stall


def test_large_reviews_count_by_what_has_arrived_and_by_address(stack, capped, stall):
    url, body = capped.urls["webhook"], sandbox({"hostname": "x" * (9 << 20)})

    def answer(address):
        transport = httpx.HTTPTransport(verify=stack.pki.trust(), local_address=address)
        with httpx.Client(transport=transport) as http:
            return http.post(f"{url}/validate", content=body)

    for _ in range(8):
        stall(url, 1)
    assert answer("127.0.0.1").status_code == 200
    for _ in range(3):
        stall(url, 30 << 20)
    eventually(lambda: answer("127.0.0.1").headers.get("Retry-After") == "1")
    assert answer("127.0.0.2").status_code == 200


def test_api_server_repeats_a_review_that_found_no_room(stack, stall):
    stalled = [stall(stack.sandgate.urls["webhook"], 24 << 20) for _ in range(4)]
    path, large = f"{collection('ns-a')}?dryRun=All", with_pod({"hostname": "x" * (1 << 20)})

    def refused():
        counts = stack.sandgate.metrics().items()
        return sum(it for name, it in counts if '"webhook"' in name and 'status="429"' in name)

    with ThreadPoolExecutor(1) as pool:
        before = refused()

        def held_up():
            made = pool.submit(stack.cluster.http.post, path, json=large)
            eventually(lambda: made.done() or refused() > before)
            return refused() > before and made

        made = eventually(held_up)
        for connection in stalled:
            connection.close()
        assert made.result().status_code == 201


def test_files(tmp_path):
    def run(*args):
        command = [*CAPPED, os.environ["SANDGATE_BIN"], *args]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1, done
        return done.stderr + done.stdout

    with (huge := tmp_path / "huge").open("w") as file:
        file.truncate(600 << 20)
    config = tmp_path / "sandgate.toml"
    config.write_text('[tenants]\nfile = "huge"\n[gateway]\nlisten = "127.0.0.1:1"\n')
    assert "16 MiB" in run("check", "--config", huge)
    assert "16 MiB" in run("check", "--config", config)
    assert "no audit record" in run("audit", "verify", huge)
