"""Every route, in every role, as the sandbox's tenant and as another."""

import re

import httpx
import pytest

from support import ROLES, create

OPEN_TO_VIEW = (
    r"GET /(sandboxes|snapshots|templates|pools)(/\{\w+\})?$"
    r"|GET .*/(diagnostics/logs|networkpolicy)$"
)
FOR_ADMIN = r"(POST|PUT|DELETE) /(pools|templates)"


@pytest.fixture(scope="module")
def routes(stack):
    paths = httpx.get(f"{stack.server.url}/openapi.json", trust_env=False).json()["paths"]
    found = {
        f"{method.upper()} {path.removeprefix('/v1')}" for path in paths for method in paths[path]
    }
    # A sandbox's deletion goes last.
    return sorted(found, key=lambda route: (route == "DELETE /sandboxes/{sandbox_id}", route))


@pytest.mark.parametrize("role", ROLES)
def test_matrix(routes, holding, a, roles, role):
    sandbox, own, other = create(a), holding(f"a-{role}"), holding(f"b-{role}")
    assert len(routes) > 40
    for route in routes:
        method, pattern = route.split()
        path = re.sub(
            r"\{\w+\}",
            "x",
            pattern.format_map(
                {it: f"{{{it}}}" for it in re.findall(r"\{(\w+)\}", pattern)}
                | {"sandbox_id": sandbox, "port": 44772}
            ),
        )
        public = re.match(r"/(health|version|credential-vault)", path)
        needs = (
            "view"
            if public or re.match(OPEN_TO_VIEW, route)
            else "admin"
            if re.match(FOR_ADMIN, route)
            else "edit"
        )
        theirs, ours = (
            http.request(method, path, json=None if method == "GET" else {})
            for http in (other, own)
        )
        for answer, name in ((ours, "a"), (theirs, "b")):
            record = roles.record(request_id=answer.headers["X-Request-ID"])
            assert (record["rules"] == ["role"]) == (ROLES.index(role) < ROLES.index(needs)), route
            # These tenants lack `allow_templates`.
            refused = record["rules"] == ["role"] or route == "POST /templates"
            assert record["tenant"] == name and (answer.status_code == 403) == refused, route
        assert "{sandbox_id}" not in route or not theirs.is_success, route
    assert ours.is_success == (role != "view")
