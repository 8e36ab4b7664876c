"""Helpers for the tests of Tenant resources and of what is provisioned for them."""

import json

OWN = "/apis/sandgate.io/v1alpha1"
NAMESPACES = "/api/v1/namespaces"
PARTS = [
    "/api/v1/namespaces/{}/resourcequotas/sandgate",
    "/api/v1/namespaces/{}/limitranges/sandgate",
    "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies/sandgate",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/sandgate",
]
SANDBOXES = "count/batchsandboxes.sandbox.opensandbox.io"


def put(installed, kind, name, **spec):
    written = {
        "apiVersion": "sandgate.io/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }
    return installed.cluster.kubectl("apply", "-f-", stdin=json.dumps(written))


def reason(api, path):
    found = api.get(f"{OWN}/{path}").json()
    ready = found.get("status", {}).get("conditions", [{}])[0]
    return (
        ready.get("reason")
        if ready.get("observedGeneration") == found["metadata"]["generation"]
        else None
    )
