"""The audit log under crashes, full disks and rotation."""

import itertools
import json
import os
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from lab.process import eventually
from lab.sandgate import run
from support import bare_create, client, collection, connect, manifest, merge, refusal

PAUSE = "/v1/sandboxes/s/pause"


def verified(*args):
    done = run("audit", "verify", "-ojson", *args)
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def recorded(sandgate, field):
    lines = run("audit", "query", "-ojson", *sandgate.logs()).stdout.splitlines()
    return {json.loads(line).get(field) for line in lines}


def test_kill_under_load_loses_nothing_that_was_answered(stack, start, faulty):
    audit = {"file": "audit.jsonl", "max_file_bytes": 50_000}
    webhook = {"tls": stack.pki.tls_table()}
    kind = {"group": "sandbox.opensandbox.io", "version": "v1alpha1", "kind": "BatchSandbox"}
    request = {"kind": kind, "operation": "CREATE", "namespace": "ns-a", "userInfo": {}}
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    answered, numbers = [], itertools.count()

    def load(sandgate, worker):
        with (
            client(sandgate, "a", verify=stack.pki.trust()) as http,
            suppress(httpx.TransportError),
        ):
            for uid in map(str, itertools.islice(numbers, 5000)):
                if worker % 2:
                    review = envelope | {"request": request | {"uid": uid, "object": manifest("x")}}
                    http.post(
                        sandgate.urls["webhook"] + "/validate", json=review
                    ).raise_for_status()
                else:
                    http.post(PAUSE, headers={"X-Request-ID": uid})
                answered.append(uid)

    for enough in (200, 400, 600):
        sandgate = start(gateway={}, upstream={"url": faulty.url}, webhook=webhook, audit=audit)
        with ThreadPoolExecutor(8) as pool:
            loads = [pool.submit(load, sandgate, worker) for worker in range(8)]
            eventually(lambda: len(answered) >= enough)  # noqa: B023
            sandgate.stop()
        assert [load.result() for load in loads] == [None] * 8
        assert set(answered) <= recorded(sandgate, "request_id")
    [chain] = verified(*sandgate.logs())["chains"]
    assert (chain["first"], chain["crashes"]) == (1, 2) and len(sandgate.logs()) > 3


def test_unwritable_log_stops_writes_but_not_reads_or_clean_up(
    fresh_cluster, start, faulty, cleanup
):
    cluster, webhook = fresh_cluster, {"tls": fresh_cluster.pki.tls_table()}
    sandgate = start(gateway={}, upstream={"url": faulty.url}, webhook=webhook)
    sandgate.register(cluster)
    a, held = cleanup(client(sandgate, "a")), f"{collection('ns-a')}/held"
    cluster.create(collection("ns-a"), manifest("held", finalizers=["x.example/a", "x.example/b"]))

    def room(size):
        resource.prlimit(sandgate.child.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    room(sandgate.audit_file.stat().st_size + 100)
    assert refusal(a.post(PAUSE)) == (500, "AUDIT_FAILED")
    assert refusal(a.post(PAUSE)) == (503, "AUDIT_UNAVAILABLE")
    assert len(faulty.requests) == 1
    assert a.get("/v1/sandboxes").status_code == a.delete("/v1/sandboxes/s").status_code == 200

    for refused in (
        cluster.http.post(collection("ns-a"), json=manifest("new")),
        merge(cluster, held, {"spec": {"replicas": 2}}),
    ):
        assert refused.status_code == 503 and "[audit]" in refused.text
    merge(cluster, held, {"metadata": {"finalizers": ["x.example/a"]}}).raise_for_status()
    cluster.http.delete(held).raise_for_status()
    merge(cluster, held, {"metadata": {"finalizers": None}}).raise_for_status()

    eventually(lambda: sandgate.metrics()["sandgate_audit_lost_records_total"] == 8, 5)
    room(resource.RLIM_INFINITY)
    sandgate.record(operation="gap")
    eventually(lambda: a.post(PAUSE).status_code == 200, 2)
    cluster.create(collection("ns-a"), manifest("new"))
    report = verified(sandgate.audit_file)
    # Four gateway requests, two refusals at the first stage, and one write through both.
    assert (report["chains"][0]["lost"], len(report["torn"])) == (8, 1)


def test_disk_that_is_full_from_the_start(start, faulty, cleanup):
    sandgate = start(gateway={}, upstream={"url": faulty.url}, audit={"file": "/dev/full"})
    eventually(lambda: "No space left on device" in sandgate.log.read_text(), 5)
    a = cleanup(client(sandgate, "a"))
    assert refusal(a.post(PAUSE)) == (503, "AUDIT_UNAVAILABLE")
    assert a.get("/v1/sandboxes").status_code == 200


def test_blocked_log_does_not_hold_up_reads(start, faulty, cleanup, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    pipe = cleanup(open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb"))  # noqa: SIM115
    sandgate = start(gateway={}, upstream={"url": faulty.url}, audit={"file": "pipe"})
    a = cleanup(client(sandgate, "a"))
    for _ in range(400):
        assert a.get("/v1/pools").status_code == 403
    assert refusal(a.post(PAUSE)) == (500, "AUDIT_FAILED")
    assert refusal(a.post(PAUSE)) == (503, "AUDIT_UNAVAILABLE")

    os.set_blocking(pipe.fileno(), True)
    reader = threading.Thread(target=lambda: (tmp_path / "copy").write_bytes(pipe.read()))
    reader.start()
    eventually(lambda: a.post(PAUSE).status_code == 200, 5)
    sandgate.terminate()
    reader.join()
    assert verified(tmp_path / "copy")["chains"][0]["lost"] == 0


@pytest.mark.parametrize(("cut", "torn", "records"), [(1, 0, 4), (40, 1, 4)])
def test_torn_last_line_does_not_stop_the_next_start(start, cut, torn, records):
    first = start(gateway={})
    first.terminate()
    os.truncate(first.audit_file, first.audit_file.stat().st_size - cut)
    assert len(verified(first.audit_file)["torn"]) == torn
    start(gateway={}).terminate()
    report = verified(first.audit_file)
    assert (len(report["torn"]), report["chains"][0]["head"]["seq"]) == (torn, records)


def test_stop_during_a_gap_leaves_a_gap_record_and_a_create_leaves_its_caller(
    start, faulty, cleanup
):
    faulty.behave = lambda request: time.sleep(20)
    first = start(gateway={}, upstream={"url": faulty.url}, shutdown={"drain_seconds": 1})
    with connect(first.urls["gateway"]) as connection:
        connection.sendall(bare_create())
        eventually(lambda: faulty.requests)
        resource.prlimit(first.child.pid, resource.RLIMIT_FSIZE, (1, 1))
        first.terminate()
    second = start(gateway={})
    assert "count" not in second.record(operation="gap")
    assert second.record(operation="sandbox.creating")["subject"] == "key:a/ns-a/1"


def test_archiving_the_live_file_does_not_fork_the_chain(start, cleanup):
    for _ in range(2):
        sandgate = start(gateway={}, audit={"file": "audit.jsonl", "max_file_bytes": 1000})
        for _ in range(4):
            cleanup(client(sandgate, "a")).post("/v1/pools")
        sandgate.terminate()
        sandgate.audit_file.rename(f"{sandgate.audit_file}.{sandgate.child.pid}.old")
    assert len(verified(*sandgate.logs())["chains"]) == 2


def test_rotation_keeps_the_newest_files_and_the_chain(start, cleanup, tmp_path):
    (tmp_path / "audit.jsonl.1").write_text("")
    audit = {"file": "audit.jsonl", "max_file_bytes": 2000, "keep_files": 3}
    for _ in range(2):
        sandgate = start(gateway={}, audit=audit)
        a = cleanup(client(sandgate, "a"))
        for _ in range(30):
            a.post("/v1/pools")
        sandgate.terminate()
    assert len(sandgate.logs()) == 5 and (tmp_path / "audit.jsonl.1").exists()
    assert max(log.stat().st_size for log in sandgate.logs()) < 3000
    [chain] = verified(*sandgate.logs())["chains"]
    assert chain["first"] > 30 and chain["head"]["seq"] > 64

    sorted(sandgate.logs())[2].unlink()
    assert "was removed" in run("audit", "verify", *sandgate.logs()).stdout


def test_deleted_log_is_started_anew_and_two_writers_are_refused(start):
    sandgate = start(gateway={})
    sandgate.record(operation="start")
    sandgate.audit_file.unlink()
    eventually(sandgate.audit_file.exists, 5)
    assert sandgate.record(operation="rotate")["seq"] == 2
    second = run("serve", "--config", sandgate.config_file)
    assert second.returncode == 1 and "another sandgate writes to it" in second.stderr
