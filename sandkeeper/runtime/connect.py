"""Connect RPC with JSON, as E2B's SDKs speak it: https://connectrpc.com/docs/protocol."""

import asyncio
import base64
import json
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from aiohttp import web

from sandkeeper.runtime import bodies, users
from sandkeeper.runtime.bodies import Json
from sandkeeper.runtime.core import Core, Route
from sandkeeper.runtime.errors import Failure, as_failure, invalid

T = TypeVar("T")
Replies = AsyncGenerator[Json | bytes, None]  # bytes are JSON already
_STREAM_TYPE = "application/connect+json"
_ENVELOPE = struct.Struct(">BI")
_END_OF_STREAM = 2
_KEEPALIVE_SECONDS = 20  # load balancers close a connection that is silent for 30 or 60


def is_call(request: web.BaseRequest) -> bool:
    return request.path.startswith(("/process.", "/filesystem."))


def unary(serve: Callable[[Core, web.BaseRequest, Json], Awaitable[Json]]) -> Route:
    async def answer(core: Core, request: web.BaseRequest) -> web.StreamResponse:
        message = await read_message(core, request)
        with core.budget.holding(request.content.total_bytes):
            return web.json_response(await serve(core, request, message))

    return Route(answer)


async def read_message(core: Core, request: web.BaseRequest) -> Json:
    _require_type(request, "application/json")
    return await bodies.read_json(request, core.budget)


def streaming(serve: Callable[[Core, web.BaseRequest, AsyncIterator[Json]], Replies]) -> Route:
    async def answer(core: Core, request: web.BaseRequest) -> web.StreamResponse:
        _require_type(request, _STREAM_TYPE)
        response, end = web.StreamResponse(headers={"Content-Type": _STREAM_TYPE}), Json()
        try:
            async with (
                aclosing(_messages(core, request)) as messages,
                aclosing(serve(core, request, messages)) as replies,
            ):
                async for reply in replies:
                    await response.prepare(request)
                    await response.write(_enveloped(reply))
        except (Failure, OSError) as error:
            failure = as_failure(error)
            end = {"error": {"code": failure.code, "message": str(failure)}}
        await response.prepare(request)
        await response.write_eof(_enveloped(end, _END_OF_STREAM))
        return response

    return Route(answer, is_work=False)


async def only(messages: AsyncIterator[Json]) -> Json:
    message = await anext(messages, None)
    if message is None or await anext(messages, None) is not None:
        raise invalid("the request must have exactly one message")
    return message


async def or_keepalive(event: Awaitable[T], keepalive: T) -> T:
    with suppress(TimeoutError):
        async with asyncio.timeout(_KEEPALIVE_SECONDS):
            return await event
    return keepalive


def user(request: web.BaseRequest) -> users.User | None:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return None
    try:
        name = base64.b64decode(encoded, validate=True).decode().partition(":")[0]
    except ValueError:
        raise invalid("user: the Authorization header is not the base64 of NAME:") from None
    return users.find(name)


def timeout(request: web.BaseRequest) -> float | None:
    given = request.headers.get("Connect-Timeout-Ms", "0")
    if not (given.isascii() and given.isdigit() and len(given) <= 10):
        raise invalid("Connect-Timeout-Ms must be a whole number of at most 10 digits")
    return int(given) / 1000 or None


def _require_type(request: web.BaseRequest, wanted: str) -> None:
    if request.content_type != wanted:
        raise Failure("unimplemented", f"send this call as {wanted}", 415)


async def _messages(core: Core, request: web.BaseRequest) -> AsyncGenerator[Json, None]:
    try:
        while first := await request.content.read(1):
            flags, size = _ENVELOPE.unpack(first + await request.content.readexactly(4))
            if flags:
                raise Failure("unimplemented", "send messages without compression")
            if size > bodies.MAX_MESSAGE_BYTES:
                raise bodies.too_large()
            with core.budget.holding(size):
                yield bodies.decode(await request.content.readexactly(size))
    except asyncio.IncompleteReadError:
        raise invalid("the request ends in the middle of a message") from None


def _enveloped(message: Json | bytes, flags: int = 0) -> bytes:
    encoded = message if isinstance(message, bytes) else json.dumps(message).encode()
    return _ENVELOPE.pack(flags, len(encoded)) + encoded
