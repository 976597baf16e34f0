"""The queue of requests that have a body. It bounds memory, and no place is kept for an absent client."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from det_lynx.server.limits import Limits
from det_lynx.server.refusals import Refusal

QUEUE_REFUSALS = {
    400: "The body is malformed.",
    408: "The upload took too long.",
    413: "The body or the image is over its limit.",
    429: "The queue is full.",
}


def queued_route(limits: Limits) -> type[APIRoute]:
    """A `route_class` whose routes share one queue. A request takes its place before its body is read."""
    places = asyncio.Semaphore(limits.queue)

    class QueuedRoute(APIRoute):
        def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
            answer = super().get_route_handler()

            async def answer_in_turn(request: Request) -> Response:
                if places.locked():
                    raise Refusal.for_now(429, f"The queue is full, at {limits.queue} requests. Try again.")
                async with places:
                    await _read_body(request, limits.upload_seconds)
                    return await _while_connected(request, answer(request))

            return answer_in_turn

    return QueuedRoute


async def _read_body(request: Request, seconds: float) -> None:
    try:
        await asyncio.wait_for(request.body(), seconds)
    except TimeoutError:
        raise Refusal(408, f"The upload took over {seconds:g} seconds.", {"Connection": "close"}) from None


async def _while_connected(request: Request, work: Awaitable[Response]) -> Response:
    """Once the body is read, the only message left is that the client has hung up."""
    working, hanging_up = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, hanging_up], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        hanging_up.cancel()
