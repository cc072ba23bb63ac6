"""Decodes whatever JSON the API server sends, so that one odd object cannot spoil a whole list.

The API server stores more than orjson reads: values nested up to 10,000 deep, and in the
`managedFields` of a built-in kind any bytes and any number that Go takes for JSON.
"""

import json
from collections.abc import Iterator
from itertools import accumulate
from operator import indexOf
from typing import Any

import orjson

from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Obj

# No field of Kubernetes' or of ours is half this deep.
MAX_DEPTH = 100
# Maps each byte to its change of depth, as a signed byte.
DEPTH_CHANGE = bytes(1 if byte in b"[{" else 255 if byte in b"]}" else 0 for byte in range(256))


def loads(data: bytes) -> Any:
    """Raises ValueError if it is not JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # As floats, numbers of any length take linear time. Sizes and versions are far shorter.
        return json.loads(_shallow(data).decode(errors="replace"), parse_int=_number)


def decode_reply(data: bytes) -> Obj:
    """A reply that is cut off, or that a proxy replaced, leaves the request's outcome unknown."""
    try:
        reply: Obj = loads(data)
    except ValueError:
        raise ApiError(0, "the API server's reply is not JSON") from None
    return reply


def _number(digits: str) -> int | float:
    return int(digits) if len(digits) <= 20 else float(digits)


def _shallow(data: bytes) -> bytes:
    """The same JSON, with null in place of each object or list that is too deep."""
    # No Python code runs for each bracket, since a megabyte can hold a million of them.
    after_each_byte = depths(blanked(data, in_string=False)[0].translate(DEPTH_CHANGE), 0)
    next(after_each_byte)
    kept, start = [], 0
    while (opening := _find(after_each_byte, MAX_DEPTH + 1)) is not None:
        if (inside := _find(after_each_byte, MAX_DEPTH)) is None:
            raise ValueError("the JSON is cut short")
        kept += [data[start : start + opening], b"null"]
        start += opening + inside + 2
    return b"".join([*kept, data[start:]])


def _find(numbers: Iterator[int], wanted: int) -> int | None:
    """Move past the first such number, and return how many came before it."""
    try:
        return indexOf(numbers, wanted)
    except ValueError:
        return None


def depths(changes: bytes, start: int) -> Iterator[int]:
    """The depth at the start, and after each byte."""
    return accumulate(memoryview(changes).cast("b"), initial=start)


def blanked(piece: bytes, in_string: bool) -> tuple[bytes, bool]:
    """The piece with zeros in place of the text of its strings, and whether it ends inside one."""
    # A backslash at the very end is left for the next piece, which has the byte that it escapes.
    parts = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__").removesuffix(b"\\").split(b'"')
    strings = slice(0 if in_string else 1, None, 2)
    parts[strings] = map(bytes, map(len, parts[strings]))
    return b'"'.join(parts), in_string != (len(parts) % 2 == 0)
