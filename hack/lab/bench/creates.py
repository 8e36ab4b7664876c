"""What the webhooks add to a create through the API server."""

import json
import statistics
import time
from collections import defaultdict
from functools import partial

from ..process import eventually
from ..sandgate import Sandgate
from .load import Figures, require
from .site import Site, collection
from .webhook import JSON, LABEL

TEMPLATES = {"the stamped template": True, "the stock template": False}
WITH, WITHOUT, OWN = "with the webhooks", "without", "sandgate's own part of it"
TURNS = 6
REGISTRATIONS = [
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
]


def measure(site: Site) -> Figures:
    """The webhooks are registered in turn, so that without them the API server does none of it."""
    http, count = site.cluster.http, site.plan.scaled(60)
    figures: Figures = defaultdict(lambda: defaultdict(list))
    with site.sandgate("creates", pinned=False) as ours:
        ours.register(site.cluster)
        stored = {path: http.get(f"{path}/sandgate").json() for path in REGISTRATIONS}
        for _ in range(site.plan.rounds):
            times: dict[tuple[str, str], list[float]] = defaultdict(list)
            for turn, subject in enumerate([WITH, WITHOUT] * TURNS):
                hooked = subject == WITH
                eventually(partial(_both_are, site, hooked))
                tenants = [(turn * count + it) % site.tenants for it in range(count)]
                for template, stamped in sorted(TEMPLATES.items(), reverse=turn % 4 > 1):
                    before = _seconds_spent(ours)
                    took = [_create(site, it, stamped, hooked) for it in tenants]
                    work = f"A create with {template}"
                    # The first are slowed by what came before, such as the registration.
                    for whole, clients in took[count // 3 :]:
                        times[work, subject].append(whole)
                        times[f"{work}, less the client's CPU", subject].append(whole - clients)
                    if hooked:
                        times[work, OWN].append((_seconds_spent(ours) - before) / count)
                for path, registration in stored.items():
                    if hooked:
                        http.delete(f"{path}/sandgate").raise_for_status()
                    else:
                        site.cluster.create(path, registration | {"metadata": {"name": "sandgate"}})
            for (work, subject), seconds in times.items():
                figures[f"{work} (ms)"][subject].append(statistics.median(seconds) * 1000)
        for path in REGISTRATIONS:
            http.delete(f"{path}/sandgate").raise_for_status()
    return figures


def _both_are(site: Site, called: bool) -> bool:
    path, foreign = f"{collection(0)}?dryRun=All", site.manifest(0, stamped=True)
    foreign["metadata"]["labels"][LABEL] = "t1"
    plain, refused = (site.cluster.http.post(path, json=it) for it in (site.manifest(0), foreign))
    mutates, validates = "nodeAffinity" in plain.text, refused.status_code == 403
    return plain.is_success and mutates == validates == called


def _create(site: Site, tenant: int, stamped: bool, hooked: bool) -> tuple[float, float]:
    """The time that it took, and how much of that was Python's."""
    manifest = site.manifest(tenant, stamped=stamped)
    body, start, used = json.dumps(manifest), time.perf_counter(), time.thread_time()
    answer = site.cluster.http.post(collection(tenant), content=body, headers=JSON)
    took = time.perf_counter() - start, time.thread_time() - used
    confined = "nodeAffinity" in answer.text
    require(answer.is_success and confined == (stamped or hooked), answer.text)
    site.cluster.http.delete(f"{collection(tenant)}/{manifest['metadata']['name']}")
    return took


def _seconds_spent(sandgate: Sandgate) -> float:
    return sum(it for name, it in sandgate.metrics().items() if "duration_seconds_sum" in name)
