"""A stand-in for what runs in a sandbox. It answers HTTP and executes nothing."""

import asyncio
import hashlib
from collections.abc import AsyncIterator

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket


async def echo(request: Request) -> Response:
    """Describes the request as it arrived, and the pod that it arrived at."""
    digest, size = hashlib.sha256(), 0
    async for chunk in request.stream():
        digest.update(chunk)
        size += len(chunk)
    return JSONResponse(
        {
            "address": request.scope["server"][0],
            "pod": request.scope.get("pod"),
            "method": request.method,
            "path": request.scope["raw_path"].decode(),
            "query": request.scope["query_string"].decode(),
            "headers": request.headers.items(),
            "size": size,
            "sha256": digest.hexdigest(),
        }
    )


async def reply(request: Request) -> Response:
    """Answers with the `status` and `body` in the query. Other parameters become headers."""
    query = dict(request.query_params)
    return Response(query.pop("body", ""), int(query.pop("status")), query)


async def download(request: Request) -> Response:
    return StreamingResponse(bytes(1 << 20) for _ in range(int(request.query_params["mib"])))


async def events(request: Request) -> Response:
    async def two_events() -> AsyncIterator[str]:
        yield "data: first\n\n"
        await asyncio.sleep(float(request.query_params["pause"]))
        yield "data: second\n\n"

    return StreamingResponse(two_events(), media_type="text/event-stream")


async def shout(socket: WebSocket) -> None:
    """Sends the handshake's headers, and then each message back in capitals."""
    await socket.accept(next(iter(socket.scope["subprotocols"]), None))
    await socket.send_json(socket.headers.items())
    async for message in socket.iter_text():
        await socket.send_text(message.upper())


app = Starlette(
    routes=[
        Route("/reply", reply),
        Route("/download", download),
        Route("/events", events),
        WebSocketRoute("/shout", shout),
        Route("/{path:path}", echo, methods=["GET", "POST", "PUT", "PATCH", "DELETE"]),
    ]
)
