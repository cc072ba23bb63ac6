"""Reads requests' JSON, within limits on its size, its parts, and all bodies together."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from aiohttp import web

from sandkeeper.runtime.errors import Failure, invalid

T = TypeVar("T")
Json = dict[str, Any]
MAX_MESSAGE_BYTES = 4 << 20
_MAX_VALUES = 20_000
_MAX_HELD_BYTES = 32 << 20
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_KINDS: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Budget:
    """The memory that open calls may hold together."""

    def __init__(self) -> None:
        self.left = _MAX_HELD_BYTES

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        if size > self.left:
            raise Failure("resource_exhausted", "open calls hold 32 MiB; send fewer at once")
        self.left -= size
        try:
            yield
        finally:
            self.left += size


def too_large() -> Failure:
    return invalid("the request has over 4 MiB; upload large content as a file")


async def read_json(request: web.BaseRequest, budget: Budget) -> Json:
    if (request.content_length or 0) > MAX_MESSAGE_BYTES:
        raise too_large()
    with budget.holding(expected_size(request, MAX_MESSAGE_BYTES)):
        body = bytearray()
        while piece := await request.content.readany():
            body += piece
            if len(body) > MAX_MESSAGE_BYTES:
                raise too_large()
        return decode(bytes(body) or b"{}")


def expected_size(request: web.BaseRequest, most: int) -> int:
    if not request.body_exists:
        return 0
    is_known = request.content_length is not None and "Content-Encoding" not in request.headers
    return min(request.content_length or 0, most) if is_known else min(most, 1 << 20)


def decode(body: bytes) -> Json:
    # A value takes up to thirty times its text in memory, and each follows one of three characters.
    outside_strings = _STRING.sub(b"", body, count=2 * _MAX_VALUES)
    if sum(map(outside_strings.count, b",[{")) > _MAX_VALUES:
        raise invalid(f"the request's JSON has over {_MAX_VALUES} values or levels")
    try:
        message = json.loads(body)
    except RecursionError:
        raise invalid("the request's JSON is nested too deeply") from None
    except ValueError as error:
        raise invalid(f"the request is not JSON: {error}") from None
    if not isinstance(message, dict):
        raise invalid("the request must be a JSON object")
    return message


def optional(message: Json, name: str, kind: type[T]) -> T | None:
    value = message.get(name)
    if value is not None and type(value) not in ((int, float) if kind is float else (kind,)):
        raise invalid(f"{name} must be {_KINDS[kind]}")
    return value


def required(message: Json, name: str, kind: type[T]) -> T:
    value = optional(message, name, kind)
    if value is None:
        raise invalid(f"{name} is missing; set it to {_KINDS[kind]}")
    return value


def texts(message: Json, name: str) -> dict[str, str]:
    found = optional(message, name, dict) or {}
    if not all(isinstance(value, str) for value in found.values()):
        raise invalid(f"{name} must have only strings as values")
    return found
