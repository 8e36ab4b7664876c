"""A stand-in for the task executor in a pooled pod. It asks for no credential, and runs nothing."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .kube import Object, timestamp


def app() -> Starlette:
    """One pod's. A task counts as running from when it is set until it is replaced."""
    tasks: list[Object] = []

    async def get_tasks(_: Request) -> Response:
        return JSONResponse(tasks)

    async def set_tasks(request: Request) -> Response:
        running = {"processStatus": {"running": {"startedAt": timestamp()}}}
        known = {task["name"]: task for task in tasks}
        tasks[:] = [known.get(task["name"], task | running) for task in await request.json()]
        return JSONResponse(tasks)

    routes = [Route("/getTasks", get_tasks), Route("/setTasks", set_tasks, methods=["POST"])]
    return Starlette(routes=routes)
