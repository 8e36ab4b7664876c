import argparse
import shutil
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from ..installed import Installed
from ..outages import ApiServerLink
from ..process import eventually
from . import checks
from .faults import Faults, entries
from .traffic import Ledger, Tenant, Worker

NAMES = ["red", "green", "blue"]


class Soak:
    def __init__(self, installed: Installed, tenants: list[Tenant], seed: int) -> None:
        self.installed, self.tenants, self.ledger = installed, tenants, Ledger()
        self.trusted = installed.trust()
        self.workers = [
            Worker(installed, self.ledger, it, [o for o in tenants if o is not it], seed + number)
            for number, it in enumerate(tenants * 2)
        ]

    def trust(self) -> ssl.SSLContext:
        with suppress(httpx.HTTPError, ValueError, ssl.SSLError):
            self.trusted = self.installed.trust()
        return self.trusted

    @contextmanager
    def traffic(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor(len(self.workers)) as pool:
            running = [pool.submit(worker.run, stop, self.trust) for worker in self.workers]
            try:
                yield
            finally:
                stop.set()
                for worker in running:
                    worker.result()

    def recover(self) -> None:
        """Every kind of work must succeed again, twice, and some must go straight to a pod."""
        done, before = self.ledger.done, self.ledger.done.copy()
        kinds = {action.__name__ for action in self.workers[0].actions}
        eventually(lambda: all(done[kind] >= before[kind] + 2 for kind in kinds), 120)
        direct = checks.direct_answers(self.installed)
        eventually(lambda: checks.direct_answers(self.installed) > direct, 60)

    def run(self, faults: Faults, rounds: int) -> None:
        ledger, survivor = self.ledger, self.installed.replicas[0]
        with self.traffic():
            self.recover()
            time.sleep(5)
        footprints = [checks.footprint(survivor)]
        for _ in range(rounds):
            with self.traffic():
                for fault in faults.random.sample(faults.all, len(faults.all)):
                    began = time.monotonic()
                    fault()
                    self.recover()
                    checks.objects(self.installed, self.tenants, ledger)
                    print(f"{fault.__name__}: over in {time.monotonic() - began:.0f} s", flush=True)
            footprints.append(checks.footprint(survivor))
        checks.came_down(footprints, ledger)
        kept = {id for tenant in self.tenants for id in tenant.sandboxes}
        lost = kept - checks.objects(self.installed, self.tenants, ledger)
        ledger.expect(not lost, f"gone, though their owners kept them: {lost}")
        print(checks.audit(self.installed, ledger), end="")
        print(f"done: {dict(ledger.done)}\nfailed under faults: {dict(ledger.failed)}")
        print(f"answered writes: {len(ledger.writes)}, of them creates: {len(ledger.created)}")
        print(f"descriptors and KiB, at first and after each round: {footprints}")


def main() -> int:
    parser = argparse.ArgumentParser("hack/soak", description="Runs real traffic under faults.")
    parser.add_argument("--rounds", type=int, default=5, help="each has every fault once")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="sandgate-soak-"))
    print(f"logs are in {directory}, which is removed if all is well", flush=True)
    with ExitStack() as stack:
        tenants = [Tenant(name) for name in NAMES]
        rotation = {"settle_seconds": 1}
        installed = stack.enter_context(
            Installed(directory, entries(tenants), certificates=rotation)
        )
        bind = ["create", "rolebinding", "k8s", "--clusterrole=sandgate-tenant"]
        for tenant in tenants:
            whom = ["--user=sandgate:tenant", f"--namespace={tenant.namespace}"]
            installed.cluster.kubectl(*bind, *whom).check_returncode()
        link = stack.enter_context(ApiServerLink(installed.cluster, installed.kubeconfig))
        installed.add_replica(link.kubeconfig)
        installed.add_replica(link.kubeconfig)
        soak = Soak(installed, tenants, args.seed)
        soak.run(Faults(installed, link, tenants, soak.ledger, args.seed), args.rounds)
    for violation in soak.ledger.violations[:20]:
        print(f"VIOLATION: {violation}")
    if not soak.ledger.violations:
        print("no violations")
        shutil.rmtree(directory)
    return int(bool(soak.ledger.violations))


sys.exit(main())
