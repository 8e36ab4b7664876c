"""What must hold of the cluster, the audit logs and the process."""

import json
import os
import time

from ..cluster import API
from ..installed import STATE, Installed
from ..process import resident_kib
from ..sandgate import Sandgate, run
from .traffic import LABEL, Ledger, Tenant

SPARE_DESCRIPTORS = 4
# The first round runs code for the first time, which fills caches. Later ones must not add to that.
WARMING_KIB = 12 << 10
SPARE_KIB = 4 << 10


def objects(installed: Installed, tenants: list[Tenant], ledger: Ledger) -> set[str]:
    """Returns the names of those that exist."""
    owners = {tenant.namespace: tenant.name for tenant in tenants}
    found = installed.cluster.http.get(f"{API}/batchsandboxes").raise_for_status().json()["items"]
    for metadata in (item["metadata"] for item in found):
        says = {metadata["labels"].get(LABEL), metadata["labels"].get("owner")}
        ledger.expect(says == {owners.get(metadata["namespace"])}, f"misplaced: {metadata}")
    return {item["metadata"]["name"] for item in found}


def audit(installed: Installed, ledger: Ledger) -> str:
    """Returns what `sandgate audit verify` says."""
    logs = [log for replica in installed.replicas for log in replica.logs()]
    answered, admitted = set(), set()
    for line in (line for log in logs for line in log.open() if line.endswith('"}\n')):
        record = json.loads(line)
        if record["decision"] == "allow" and record.get("stage") == "validate":
            admitted.add((record["name"], record.get("tenant")))
        elif record["decision"] == "allow" and "status" in record:
            answered.add((record["request_id"], record.get("tenant")))
    for what, expected, found in (
        ("write", ledger.writes, answered),
        ("create", ledger.created, admitted),
    ):
        missing = expected.items() - found
        ledger.expect(not missing, f"no record of the {what}s {missing}")
    key = installed.directory / "audit.key"
    key.write_text(installed.secret(STATE, "audit.key"))
    verified = run("audit", "verify", "--key-file", key, *logs)
    ledger.expect(verified.returncode == 0, verified.stdout + verified.stderr)
    return verified.stdout


def footprint(replica: Sandgate) -> tuple[int, int]:
    """Its descriptors, and the KiB that it holds other than its code: the least of some seconds.

    The API server's connections to the webhook do not count, as it keeps them for 90 s.
    """
    samples = []
    for _ in range(24):
        time.sleep(0.5)
        descriptors = len(os.listdir(f"/proc/{replica.child.pid}/fd"))
        kept = int(replica.metrics()['sandgate_connections{listener="webhook"}'])
        samples.append((descriptors - kept, resident_kib(replica, "RssAnon")))
    return min(count for count, _ in samples), min(kib for _, kib in samples)


def direct_answers(installed: Installed) -> int:
    logs = (log for replica in installed.replicas for log in replica.logs())
    return sum(log.read_bytes().count(b'"status":200,"direct":true') for log in logs)


def came_down(footprints: list[tuple[int, int]], ledger: Ledger) -> None:
    """At rest: before the faults, and after each round."""
    (descriptors, cold), (_, warm), (left, held) = footprints[0], footprints[1], footprints[-1]
    ledger.expect(left <= descriptors + SPARE_DESCRIPTORS, f"descriptors: {footprints}")
    ledger.expect(warm <= cold + WARMING_KIB and held <= warm + SPARE_KIB, f"memory: {footprints}")
