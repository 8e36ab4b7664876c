"""What the benchmarks share: their tenants, and sandgate's files."""

import hashlib
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from ..sandgate import Sandgate, write_tenants
from .load import SUBJECT_CORE

SECRET = "b" * 64
COMMAND = '{"command": "python -c \\"print(1 + 1)\\"", "background": false}'

# The default would refuse the load of ten tenants. It is not off, so that its work is counted.
LIMITS = "[defaults.limits]\nrequests_per_second = 1000000\n"


def key(number: int) -> str:
    return hashlib.sha256(b"%d" % number).hexdigest()


def pod_address(number: int) -> str:
    """On loopback, and outside the range of the stand-in kubelet."""
    return str(IPv4Address("127.2.0.1") + number)


def write(path: Path, count: int) -> None:
    entries = [
        {"name": f"t{n}", "namespace": f"ns-{n}", "api_keys": [key(n)]} for n in range(count)
    ]
    write_tenants(path, entries)
    path.write_text(LIMITS + path.read_text())


def sandgate(home: Path, tenants: int, pinned: bool = True, **sections: Any) -> Sandgate:
    """With derived keys, and a keyed audit log in one file."""
    write(home / "tenants.toml", tenants)
    (home / "secret").write_text(SECRET)
    if "upstream" in sections:
        sections["upstream"] |= {"secret_file": "secret", "publish_file": "server-tenants.toml"}
    audit = {"file": "audit.jsonl", "key_file": "secret", "max_file_bytes": 1 << 40}
    return Sandgate(home, under=SUBJECT_CORE if pinned else (), audit=audit, **sections)
