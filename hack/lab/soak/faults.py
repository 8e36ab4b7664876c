"""What goes wrong. Each fault ends with its part running again."""

import random
import secrets
import time
from contextlib import ExitStack
from typing import Any

import httpx

from ..floods import UNFINISHED_HEAD, UNFINISHED_HELLO, Flood
from ..installed import STATE, Installed
from ..kube import ApiError
from ..outages import ApiServerLink, StalledReader
from ..process import eventually, resident_kib
from ..sandgate import KEY_HEADER, write_tenants
from .traffic import Ledger, Tenant


def entries(tenants: list[Tenant]) -> list[dict[str, Any]]:
    return [{"name": it.name, "namespace": it.namespace, "api_keys": [it.key]} for it in tenants]


class Faults:
    """The first replica is never killed, so that a leak has the whole run to show."""

    def __init__(
        self,
        installed: Installed,
        link: ApiServerLink,
        tenants: list[Tenant],
        ledger: Ledger,
        seed: int,
    ) -> None:
        self.link, self.ledger = link, ledger
        self.installed, self.tenants, self.random = installed, tenants, random.Random(seed)
        self.server = installed.start_server()
        self.kubelet = installed.start_controller().kubelet
        self.all = [
            self.rewrite_tenants,
            self.rotate_certificates,
            self.move_sandboxes,
            self.kill_replica,
            self.kill_server,
            self.kill_api_server,
            self.flood,
            self.silence_api_server,
            self.stall_log_reader,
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
            self._await_validity(bool(tenants))
            for entry in written:
                self._await_status(entry["api_keys"][-1], 200)
            # The broken file leaves the last good one in force.
            self._await_status(self.tenants[0].key, 200 if tenants is self.tenants else 401, 429)

    def _await_validity(self, valid: bool) -> None:
        """Until every replica reports that its last reload worked, or that it failed."""
        gauge = "sandgate_tenants_file_valid"
        replicas = self.installed.ready
        eventually(lambda: all(replica.metrics()[gauge] == valid for replica in replicas), 6)

    def _await_status(self, key: str, *expected: int) -> None:
        """From every replica."""
        trust, headers = self.installed.trust(), {KEY_HEADER: key}
        with httpx.Client(verify=trust, headers=headers, trust_env=False) as http:
            urls = [replica.urls["gateway"] + "/v1/whoami" for replica in self.installed.ready]
            eventually(lambda: all(http.get(url).status_code in expected for url in urls), 5)

    def move_sandboxes(self) -> None:
        """Two tenants in turn, the second to the addresses that the first has left."""
        first, second = self.random.sample(self.tenants, 2)
        left = self._move(first, [])
        # A call that was routed before the move must have arrived before the address is reused.
        time.sleep(1)
        self._move(second, left)

    def _move(self, tenant: Tenant, free: list[str]) -> list[str]:
        """Returns the addresses that its pods have left."""
        left = []
        for id in tenant.sandboxes.copy():
            try:
                left.append(self.kubelet.move(tenant.namespace, id, free.pop() if free else None))
            except (httpx.HTTPStatusError, ApiError, LookupError):
                # Only if its owner has deleted it meanwhile.
                if id in tenant.sandboxes:
                    raise
        return left

    def rotate_certificates(self) -> None:
        before = self.installed.secret(STATE, "ca.crt")
        note = f"sandgate.io/rotate={time.time()}"
        secret = ["--namespace=sandgate-system", "secret", "sandgate-state"]
        self.installed.cluster.kubectl("annotate", "--overwrite", *secret, note).check_returncode()
        eventually(lambda: before not in self.installed.secret(STATE, "ca.crt"), 90)

    def kill_replica(self) -> None:
        self.installed.replicas[-1].stop()
        time.sleep(1)
        self.installed.add_replica(self.link.kubeconfig)

    def kill_server(self) -> None:
        self.server.stop()
        time.sleep(1)
        self.server = self.installed.start_server()

    def kill_api_server(self) -> None:
        self.installed.cluster.api_server.stop()
        time.sleep(1)
        self.installed.cluster.start_api_server()

    def flood(self) -> None:
        """Each kind of work must succeed while it lasts."""
        replica, trust = self.installed.replicas[0], self.installed.trust()
        with ExitStack() as floods:
            floods.enter_context(Flood(replica.urls["gateway"], 3000, UNFINISHED_HELLO))
            floods.enter_context(Flood(replica.urls["gateway"], 500, UNFINISHED_HEAD, tls=trust))
            floods.enter_context(Flood(replica.urls["webhook"], 2500))
            before = self.ledger.done.copy()
            eventually(lambda: all(self.ledger.done[it] > before[it] + 1 for it in before), 120)
        peak = resident_kib(replica, "VmHWM")
        self.ledger.expect(peak < 256 << 10, f"a peak of {peak} KiB under a flood")

    def silence_api_server(self) -> None:
        """For sandgate only. Its connections stay open, and never work again."""

        def oldest() -> float:
            metrics = (it.metrics() for it in self.installed.ready)
            return max(age for it in metrics for name, age in it.items() if "watch_age" in name)

        self.link.cut()
        eventually(lambda: oldest() > 10)
        self.link.restore()
        eventually(lambda: oldest() < 5, 20)

    def stall_log_reader(self) -> None:
        """A replica that cannot log must follow the tenants file, and stop when it is asked to."""
        self.installed.replicas[-1].stop()
        with StalledReader(self.installed.directory) as reader:
            replica = self.installed.add_replica(self.link.kubeconfig, reader.under)
            self.rewrite_tenants()
            self.ledger.expect(replica.terminate() == 0, "a stalled replica did not stop cleanly")
        self.installed.add_replica(self.link.kubeconfig)
