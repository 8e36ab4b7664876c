"""The webhook beside OPA."""

import base64
import copy
import json
import uuid
from typing import Any

import httpx

from ..cluster import GROUP, USERS
from . import peers
from .load import Call, Figures, Subject, interleave, require
from .site import Site, collection

LABEL = "opensandbox.io/tenant"
JSON = {"Content-Type": "application/json"}


def measure(site: Site) -> Figures:
    owners = {f"ns-{n}": f"t{n}" for n in range(site.tenants)}
    with (
        site.sandgate("webhook") as ours,
        peers.opa(site.plan.home("opa"), site.pki, owners) as opa,
        httpx.Client(verify=site.pki.trust(), trust_env=False) as http,
    ):
        url = ours.urls["webhook"]
        fresh = [_review(site, tenant, stamped=False) for tenant in range(site.tenants)]
        stamped = [_review(site, tenant, stamped=True) for tenant in range(site.tenants)]
        patch = http.post(f"{url}/mutate", json=fresh[0]).json()["response"]["patch"]
        require(b"nodeAffinity" in base64.b64decode(patch), patch)
        for target in (f"{url}/validate", opa.urls[0]):
            _check(http, target, stamped[0])

        def calls(path: str, reviews: list[Any]) -> list[Call]:
            return [Call(path, JSON, json.dumps(it, separators=(",", ":"))) for it in reviews]

        subjects = {
            "sandgate": Subject(ours, url, calls("/validate", stamped), ours.audit_file),
            "OPA": Subject(opa, opa.urls[0], calls("/", stamped), opa.log),
            "sandgate, mutating": Subject(ours, url, calls("/mutate", fresh), ours.audit_file),
        }
        interleave(site.plan, subjects)
        require(not _denials(ours.metrics()), "denials under load")
    return {"Webhook (µs of CPU)": {name: it.micros for name, it in subjects.items()}}


def _denials(metrics: dict[str, float]) -> list[str]:
    """Beyond the two of `_check`."""
    denied = (name for name in metrics if "requests_total" in name and '"deny"' in name)
    return [name for name in denied if metrics[name] > 2]


def _review(site: Site, tenant: int, stamped: bool) -> dict[str, Any]:
    """A dry run gives the object as the API server would send it, managed fields included."""
    written = site.manifest(tenant, stamped=stamped)
    stored = site.cluster.create(f"{collection(tenant)}?dryRun=All", written)
    kind = {"group": GROUP, "version": "v1alpha1", "kind": "BatchSandbox"}
    resource = {"group": GROUP, "version": "v1alpha1", "resource": "batchsandboxes"}
    request = {
        "uid": str(uuid.uuid4()),
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": stored["metadata"]["name"],
        "namespace": f"ns-{tenant}",
        "operation": "CREATE",
        "userInfo": {"username": USERS["server"], "groups": ["system:authenticated"]},
        "object": stored,
        "oldObject": None,
        "dryRun": False,
        "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
    }
    return {"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "request": request}


def _check(http: httpx.Client, url: str, review: dict[str, Any]) -> None:
    foreign, on_host = copy.deepcopy(review), copy.deepcopy(review)
    foreign["request"]["object"]["metadata"]["labels"][LABEL] = "t1"
    on_host["request"]["object"]["spec"]["template"]["spec"]["hostPID"] = True
    for sent, allowed in ((review, True), (foreign, False), (on_host, False)):
        answer = http.post(url, json=sent)
        require(answer.json()["response"]["allowed"] is allowed, answer.text)
