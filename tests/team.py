"""An installation with previews and two replicas. In tenant a, Ann and Bob have only their own."""

from contextlib import contextmanager

from lab.installed import Installed
from lab.process import eventually
from support import client, collection, named_key, tenant

DOMAIN = "preview.test"
OWN = [named_key(name, "edit", scope="own") for name in ("ann", "bob")]
TENANTS = [tenant("a", keys=OWN), tenant("b")]


@contextmanager
def install(home):
    changes = {"gateway": {"preview_domain": DOMAIN}, "shutdown": {"delay_seconds": 0}}
    with Installed(home, TENANTS, True, **changes) as it:
        it.add_replica(), it.add_replica()
        it.await_registration()
        it.start_server()
        it.workloads = it.start_controller()
        with client(it, "b", verify=it.trust()) as http:
            eventually(lambda: http.get(f"/k8s{collection('ns-b')}").is_success)
        yield it


def mint(http, id, **terms):
    response = http.post(f"/v1/sandboxes/{id}/tokens", json=terms)
    assert response.status_code == 201, response.text
    return response.json()["token"]


def link(http, id, port, **terms):
    response = http.post(f"/v1/sandboxes/{id}/previews", json={"port": port, **terms})
    assert response.status_code == 201, response.text
    return response.json()["url"]
