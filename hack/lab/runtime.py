"""The stand-in kubelet's container runtime: one process that listens for all pods."""

import errno
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from . import executor, pod
from .controller.names import TASK_PORT
from .process import Process, free_port

EXECD_PORT = 44772


class Runtime(Process):
    def __init__(self, directory: Path) -> None:
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", f"{__name__}:control", f"--port={port}"]
        super().__init__([*command, "--no-access-log"], directory / "pods.log")
        # No connection is kept, so none can be closed for idleness just as it is used.
        self._http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Connection": "close"},
            timeout=30,
            trust_env=False,
        )
        self.wait_until(lambda: self._http.get("/").status_code == 404)

    def start_pod(self, address: str, namespace: str, name: str, executor: bool) -> bool:
        """Returns false if something else listens there, such as a pod of another lab."""
        body = {"namespace": namespace, "name": name, "executor": executor}
        response = self._http.put(f"/{address}", json=body)
        return response.status_code != 409 and response.raise_for_status().is_success

    def stop_pod(self, address: str) -> None:
        """Closes its listeners and their connections."""
        self._http.delete(f"/{address}").raise_for_status()

    def stop(self) -> None:
        super().stop()
        self._http.close()


_servers: dict[str, list[uvicorn.Server]] = {}


async def _serve(app: ASGIApp, listener: socket.socket, identity: dict[str, str]) -> uvicorn.Server:
    async def in_pod(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, "pod": identity}, receive, send)

    config = uvicorn.Config(in_pod, lifespan="off", access_log=False, log_config=None)
    config.load()
    server = uvicorn.Server(config)
    # `serve` would take over the signals, and wake ten times a second for each pod.
    server.lifespan = config.lifespan_class(config)
    await server.on_tick(0)
    await server.startup([listener])
    return server


async def _start(request: Request) -> Response:
    address, identity = request.path_params["address"], await request.json()
    apps = {EXECD_PORT: pod.app} | ({TASK_PORT: executor.app()} if identity.pop("executor") else {})
    with ExitStack() as opened:
        try:
            listeners = [opened.enter_context(socket.create_server((address, it))) for it in apps]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return Response(status_code=409)
        opened.pop_all()
    pairs = zip(apps.values(), listeners, strict=True)
    _servers[address] = [await _serve(app, listener, identity) for app, listener in pairs]
    return Response()


async def _stop(request: Request) -> Response:
    for server in _servers.pop(request.path_params["address"], []):
        for listener in server.servers:
            listener.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
    return Response()


control = Starlette(
    routes=[
        Route("/{address}", _start, methods=["PUT"]),
        Route("/{address}", _stop, methods=["DELETE"]),
    ]
)
