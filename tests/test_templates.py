"""Templates, which the real server keeps in objects that no webhook of ours sees."""

import json

import pytest
from opensandbox_server.services.fast_sandbox.create_mapping import _validate_metadata

from lab.sandgate import write_tenants
from support import SOME_ID, client, denial, rules, tenant

STORED = "/apis/sandbox.fast.io/v1alpha2/namespaces/{}/sandboxtemplates"
TEMPLATE = {"image": "python:3.11", "publish": "oci://r.example/ns-trusted/python"}


@pytest.fixture
def trusted(stack, cleanup):
    return cleanup(client(stack.sandgate, "trusted"))


def test_templates_need_allow_templates(stack, cluster, a, trusted):
    refused = a.post("/v1/templates", json=TEMPLATE | {"publish": "oci://r.example/ns-a/python"})
    assert rules(refused) == {"templates"} and "allow_templates" in denial(refused)
    assert cluster.http.get(STORED.format("ns-a")).json()["items"] == []
    assert stack.sandgate.record(request_id=refused.headers["X-Request-ID"])["decision"] == "deny"

    id = trusted.post("/v1/templates", json=TEMPLATE).raise_for_status().json()["templateId"]
    assert cluster.http.get(STORED.format("ns-trusted")).json()["items"]
    for spelling in ("templateId", "template_id"):
        asked = {spelling: id, "timeout": 600}
        assert rules(a.post("/v1/sandboxes", json=asked)) == {"templates"}
        # It is the server that answers: nothing here builds the template.
        answer = trusted.post("/v1/sandboxes", json=asked)
        assert "code" not in stack.sandgate.record(request_id=answer.headers["X-Request-ID"])
        assert rules(trusted.post("/v1/sandboxes", json=asked | {"timeout": 7200})) == {"resources"}
    assert trusted.delete(f"/v1/templates/{id}").is_success


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"image": "example.com/python"}, "images"),
        ({"image": f"{SOME_ID}-sandbox:snap-gen1"}, "snapshots"),
        ({"resourceLimits": {"cpu": "3"}}, "resources"),
        ({"resource_limits": {"cpu": "3"}}, "resources"),
        ({"publish": "oci://r.example/ns-b/python"}, "templates"),
        ({"publish": "oci://r.example/ns-trusted-2/python"}, "templates"),
        ({"publish": "s3://bucket/ns-trusted/../ns-b"}, "templates"),
        ({"publish": "s3://bucket"}, "templates"),
    ],
)
def test_rules_apply_where_they_are_allowed(trusted, change, rule):
    assert rules(trusted.post("/v1/templates", json=TEMPLATE | change)) == {rule}


def test_create_from_a_template_has_its_maker_in_a_key_that_the_server_takes(
    start, faulty, cleanup, tmp_path
):
    write_tenants(tmp_path / "tenants.toml", [tenant("a", policy={"allow_templates": True})])
    http, bodies = cleanup(client(start(gateway={}, upstream={"url": faulty.url}), "a")), []

    def behave(request):
        bodies.append(json.loads(request.body or "{}"))
        request.answer(200, {"sandboxId": "fsb-1"} | bodies[-1])

    faulty.behave = behave
    for source in ("templateId", "snapshotId"):
        assert http.post("/v1/sandboxes", json={source: "x"}).json().keys() == {"sandboxId", source}
        assert list(bodies[-1]["metadata"].values()) == [http.get("/v1/whoami").json()["maker"]]
        # The real server gets this far only with a template that has been built.
        _validate_metadata(bodies[-1]["metadata"])
