"""What goes wrong. Each fault ends with its part running again."""

import random
import secrets
import time
from typing import Any

from ..installed import STATE, Installed
from ..process import eventually
from ..sandgate import write_tenants
from .traffic import Tenant


def entries(tenants: list[Tenant]) -> list[dict[str, Any]]:
    return [{"name": it.name, "namespace": it.namespace, "api_keys": [it.key]} for it in tenants]


class Faults:
    """The first replica is never killed, so that a leak has the whole run to show."""

    def __init__(self, installed: Installed, tenants: list[Tenant], seed: int) -> None:
        self.installed, self.tenants, self.random = installed, tenants, random.Random(seed)
        self.server = installed.start_server()
        self.all = [
            self.rewrite_tenants,
            self.rotate_certificates,
            self.kill_replica,
            self.kill_server,
            self.kill_api_server,
        ]

    def rewrite_tenants(self) -> None:
        """In another order and with other keys, and in between broken or short of a tenant."""
        file = self.installed.tenants_file
        for tenants in (self.tenants[1:], [], self.tenants):
            written = entries(self.random.sample(tenants, len(tenants)))
            for entry in written:
                entry["api_keys"].append(secrets.token_hex())
            write_tenants(file.with_suffix(".new"), written)
            if not tenants:
                file.with_suffix(".new").write_text("[[tenants")
            file.with_suffix(".new").rename(file)
            time.sleep(0.7)

    def rotate_certificates(self) -> None:
        before = self.installed.secret(STATE, "ca.crt")
        note = f"sandgate.io/rotate={time.time()}"
        secret = ["--namespace=sandgate-system", "secret", "sandgate-state"]
        self.installed.cluster.kubectl("annotate", "--overwrite", *secret, note).check_returncode()
        eventually(lambda: before not in self.installed.secret(STATE, "ca.crt"), 90)

    def kill_replica(self) -> None:
        self.installed.replicas[-1].stop()
        time.sleep(1)
        self.installed.add_replica()

    def kill_server(self) -> None:
        self.server.stop()
        time.sleep(1)
        self.server = self.installed.start_server()

    def kill_api_server(self) -> None:
        self.installed.cluster.api_server.stop()
        time.sleep(1)
        self.installed.cluster.start_api_server()
