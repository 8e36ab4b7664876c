"""What the webhooks add to a create through the API server."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..process import eventually
from ..sandgate import Sandgate
from .load import Figures, require
from .site import REGISTRATIONS, Site, collection
from .webhook import JSON, LABEL

WORK = "A create"
WITH, WITHOUT, OWN = "with the webhooks", "without", "sandgate's own part of it"
TURNS = 6


def measure(site: Site) -> Figures:
    """The webhooks are registered in turn, so that without them the API server does none of it."""
    http = site.cluster.http
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with site.sandgate("creates", pinned=False) as ours:
        ours.register(site.cluster, "--fence")
        stored = {path: http.get(f"{path}/sandgate").json() for path in REGISTRATIONS}
        for _ in range(site.plan.rounds):
            times: dict[tuple[str, str], list[float]] = defaultdict(list)
            for turn, subject in enumerate([WITH, WITHOUT] * TURNS):
                for row, seconds in _turn(site, ours, turn, subject):
                    times[row].append(seconds)
                _toggle(site, stored, registered=subject == WITH)
            for (work, subject), samples in times.items():
                figures[f"{work} (ms)"][subject].append(statistics.median(samples) * 1000)
        _toggle(site, stored, registered=True)
        # Or the next part's first creates could go to a webhook that has just stopped.
        eventually(partial(_both_are, site, False))
    return figures


def _turn(
    site: Site, ours: Sandgate, turn: int, subject: str
) -> Iterator[tuple[tuple[str, str], float]]:
    """Each sample, with its work and subject."""
    count, hooked = site.plan.scaled(60), subject == WITH
    eventually(partial(_both_are, site, hooked))
    tenants = [(turn * count + it) % site.tenants for it in range(count)]
    before = _seconds_spent(ours)
    took = [_create(site, it, hooked) for it in tenants]
    # The first are slowed by what came before, such as the registration.
    for whole, clients in took[count // 3 :]:
        yield (WORK, subject), whole
        yield (f"{WORK}, less the client's CPU", subject), whole - clients
    if hooked:
        yield (WORK, OWN), (_seconds_spent(ours) - before) / count


def _toggle(site: Site, stored: dict[str, Any], registered: bool) -> None:
    for path, registration in stored.items():
        if registered:
            site.cluster.http.delete(f"{path}/sandgate").raise_for_status()
        else:
            site.cluster.create(path, registration | {"metadata": {"name": "sandgate"}})


def _both_are(site: Site, called: bool) -> bool:
    path, foreign = f"{collection(0)}?dryRun=All", site.manifest(0, stamped=True)
    foreign["metadata"]["labels"][LABEL] = "t1"
    plain, refused = (site.cluster.http.post(path, json=it) for it in (site.manifest(0), foreign))
    mutates, validates = "nodeAffinity" in plain.text, refused.status_code == 403
    return plain.is_success and mutates == validates == called


def _create(site: Site, tenant: int, hooked: bool) -> tuple[float, float]:
    """The time that it took, and how much of that was Python's."""
    manifest = site.manifest(tenant)
    body, start, used = json.dumps(manifest), time.perf_counter(), time.thread_time()
    answer = site.cluster.http.post(collection(tenant), content=body, headers=JSON)
    took = time.perf_counter() - start, time.thread_time() - used
    confined = "nodeAffinity" in answer.text
    require(answer.is_success and confined == hooked, answer.text)
    site.cluster.http.delete(f"{collection(tenant)}/{manifest['metadata']['name']}")
    return took


def _seconds_spent(sandgate: Sandgate) -> float:
    return sum(it for name, it in sandgate.metrics().items() if "duration_seconds_sum" in name)
