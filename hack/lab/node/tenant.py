"""A tenant's view of the node: its key, the SDK, and the pods of its sandboxes."""

import base64
import ssl
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

import httpx
from opensandbox import SandboxSync

from ..opensandbox import sdk_config
from ..sandgate import KEY_HEADER
from . import images, workloads
from .control_plane import api

RESOURCES = {"cpu": "100m", "memory": "64Mi"}


def gateway_trust() -> ssl.SSLContext:
    state = api().get(f"/api/v1/namespaces/{workloads.SANDGATE}/secrets/sandgate-state").json()
    return ssl.create_default_context(cadata=base64.b64decode(state["data"]["ca.crt"]).decode())


class Tenant(ExitStack):
    """Calls the gateway by its Service's name."""

    def __init__(self, namespace: str, key: str, server_proxy: bool = False) -> None:
        super().__init__()
        self.namespace, self.key = namespace, key
        transport = httpx.HTTPTransport(verify=gateway_trust())
        self.http = self.enter_context(
            httpx.Client(
                base_url=workloads.GATEWAY,
                headers={KEY_HEADER: key},
                transport=transport,
                timeout=90,
            )
        )
        settings = {"transport": transport, "request_timeout": timedelta(seconds=90)}
        self.sdk = sdk_config(workloads.GATEWAY, key, server_proxy).model_copy(update=settings)

    def wait_until_served(self) -> None:
        """Until sandgate and the server have both read their mounted tenants files."""

        def is_served() -> bool:
            # Each replica has a mount of its own, and each connection goes to any one.
            fresh = {"Connection": "close"}
            return all(self.http.get("/v1/sandboxes", headers=fresh).is_success for _ in range(12))

        workloads.refresh_mounts_until(is_served)

    def create(self, *entrypoint: str) -> SandboxSync:
        """Makes a sandbox with the SDK, which returns once execd answers its health check."""
        return SandboxSync.create(
            images.BUSYBOX,
            entrypoint=list(entrypoint or ("sleep", "600")),
            resource=RESOURCES,
            connection_config=self.sdk,
        )

    def pods(self, sandbox: str | None = None) -> Any:
        """The pods of this sandbox, or of all, as the API server has them."""
        query = {"labelSelector": "opensandbox.io/id" + (f"={sandbox}" if sandbox else "")}
        response = api().get(f"/api/v1/namespaces/{self.namespace}/pods", params=query)
        return response.raise_for_status().json()["items"]

    def pod(self, sandbox: str) -> Any:
        [pod] = self.pods(sandbox)
        return pod
