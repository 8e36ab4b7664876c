"""Times the audit commands on a made-up log: `python -m lab.million SANDGATE DIRECTORY`."""

import hashlib
import json
import os
import random
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

RECORDS = 1_000_000
RULES = ["foreign-sandbox", "pod-security", "tenant-label", "images", "fair-share"]


def write(path: Path, seed: int, count: int) -> None:
    chance, prev, now = random.Random(seed), "", datetime(2026, 1, 1, tzinfo=UTC)
    with path.open("w") as log:
        for seq in range(1, count + 1):
            now += timedelta(seconds=chance.expovariate(2))
            tenant = f"team-{int(chance.paretovariate(1)) % 100}"
            denied = chance.random() < (0.05 if now.hour == 14 else 0.005)
            record = {
                "version": 1,
                "replica": path.stem,
                "seq": seq,
                "time": now.isoformat(),
                "source": "gateway",
                "decision": chance.choice(["deny", "deny", "warn"]) if denied else "allow",
                "rules": [chance.choice(RULES)] if denied else [],
                "tenant": tenant,
                "subject": f"key:{tenant}/{tenant}/1",
                "auth": "api-key",
                "peer": "127.0.0.1",
                "operation": "sandbox.get",
                "namespace": tenant,
                "name": str(uuid.UUID(int=chance.getrandbits(128))),
                "request_id": chance.randbytes(16).hex(),
                "status": 200,
                "policy": "0" * 16,
                "prev": prev,
            }
            body = json.dumps(record, separators=(",", ":"))[:-1]
            prev = hashlib.sha256(body.encode()).hexdigest()
            log.write(f'{body},"hash":"{prev}"}}\n')


def main(binary: str, directory: str) -> None:
    logs = [Path(directory, f"replica-{number}.jsonl") for number in range(2)]
    for seed, log in enumerate(logs):
        write(log, seed, RECORDS // 2)
    for command in ("verify", "query --decision deny", "query", "query -o csv", "report"):
        began = time.monotonic()
        child = subprocess.Popen(
            [binary, "audit", *command.split(), *logs], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        took, peak = time.monotonic() - began, usage.ru_maxrss / 1024
        print(f"{command:24}{took:5.1f} s {peak:5.0f} MiB, exit status {status}")


if __name__ == "__main__":
    main(*sys.argv[1:])
