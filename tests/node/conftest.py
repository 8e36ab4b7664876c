"""Tests on a real node, which hack/node starts. Alice and Bob are tenants made with the CLI."""

import os

import pytest

from lab.node.commands import run
from lab.node.tenant import Tenant


@pytest.fixture(scope="session", autouse=True)
def on_the_node():
    """Anywhere else, these tests would change whichever cluster the kubeconfig names."""
    if not os.environ.get("SANDGATE_NODE"):
        pytest.exit("run these tests with hack/node", returncode=pytest.ExitCode.USAGE_ERROR)


def new_tenant(name):
    """Step 3 of docs/install.md."""
    run("sandgate", "tenant", "create", name)
    key = run("sandgate", "key", "new", "--tenant", name, "--name", "first", "--role", "admin")
    with Tenant(name, key.strip()) as tenant:
        tenant.wait_until_served()
        yield tenant


@pytest.fixture(scope="session")
def alice():
    yield from new_tenant("alice")


@pytest.fixture(scope="session")
def bob():
    yield from new_tenant("bob")
