"""Decodes large JSON in short steps, and leaves out what would be too costly to decode.

Seven megabytes of `{}` would become 170 MB of dictionaries, and nobody else would be served
meanwhile. So a large document is read by its outline, which names the objects to step into. Every
other value is measured before it is decoded, and becomes `Unread` if it is far over a size limit.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from operator import indexOf
from typing import Any

import orjson

from sandkeeper.kube import decoding
from sandkeeper.kube.decoding import DEPTH_CHANGE, blanked, depths
from sandkeeper.policies.size import MAX_DEPTH, MAX_VALUES, Size, Unread

# A dict steps into an object and a list into a list. A number is the most values to decode.
Outline = dict[str, "Outline"] | list["Outline"] | int

# `_measure` counts an empty object or list twice, so only twice the limit is surely over it.
_PART = 2 * MAX_VALUES
_ANNOTATIONS = 100_000  # more than fit into the 256 KiB that Kubernetes allows
OBJECT: Outline = {
    "metadata": {"managedFields": 0, "finalizers": 0, "annotations": _ANNOTATIONS},
    "spec": {},
}
LIST: Outline = {"items": [OBJECT]}
REVIEW: Outline = {"request": {"object": OBJECT, "oldObject": OBJECT}}

_SMALL_BYTES = 32 * 1024
_STEP_BYTES = 8 * 1024
_MAX_FIELDS = 64  # no object that an outline steps into has half as many
_MAX_DECODED = 400_000  # values in one document, which is about 30 MB
_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_KEY = re.compile(rb"\s*(%s)\s*:" % _STRING)
_SCALAR = re.compile(rb"%s|[^\s,\]}]++" % _STRING)
_NEXT = re.compile(rb"\s*+(.?)")


def loads(data: bytes, outline: Outline, pause: Callable[[], None]) -> Any:
    """Raises ValueError if the parts that it decodes are not JSON."""
    if len(data) <= _SMALL_BYTES and data.count(b"{") + data.count(b"[") < 500:
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(data)
    reader = _Reader(data, pause)
    value = reader.value(outline)
    if reader.peek():
        raise ValueError("something follows the JSON")
    return value


class _Reader:
    def __init__(self, data: bytes, pause: Callable[[], None]) -> None:
        self._data, self._pause = data, pause
        self._at = self._decoded = 0

    def peek(self) -> bytes:
        """Move to the next byte that is not white space, and return it."""
        found = self._match(_NEXT)
        self._at = found.start(1)
        return found[1]

    def value(self, outline: Outline) -> Any:
        self._pause()
        first = self.peek()
        if first == b"{" and isinstance(outline, dict):
            return self._object(outline)
        if first == b"[" and isinstance(outline, list):
            items: list[Any] = []
            while self._has_more(b"]", is_first=not items):
                items.append(self.value(outline[0]))
            return items
        if first not in (b"{", b"["):
            return decoding.loads(self._match(_SCALAR)[0])
        start, size = self._at, self._measure()
        most = min(outline if isinstance(outline, int) else _PART, _MAX_DECODED - self._decoded)
        if size.values > most or size.depth > MAX_DEPTH:
            return Unread(size, hashlib.sha256(memoryview(self._data)[start : self._at]).digest())
        self._decoded += size.values
        return decoding.loads(self._data[start : self._at])

    def _object(self, outline: dict[str, Outline]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for _ in range(_MAX_FIELDS):
            if not self._has_more(b"}", is_first=not fields):
                return fields
            key = decoding.loads(self._match(_KEY)[1])
            fields[key] = self.value(outline.get(key, _PART))
        raise ValueError("an object has too many fields")

    def _has_more(self, closing: bytes, *, is_first: bool) -> bool:
        """Move past the opening bracket or a comma, and past the closing bracket if it is next."""
        mark = self.peek()
        self._at += 1
        if is_first and self.peek() == closing:
            self._at += 1
            return False
        if not is_first and mark not in (b",", closing):
            raise ValueError("a comma is missing")
        return mark != closing

    def _match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        if not (found := pattern.match(self._data, self._at)):
            raise ValueError("it is not JSON")
        self._at = found.end()
        return found

    def _measure(self) -> Size:
        """Move past an object or a list. No Python code runs for each of its values."""
        values, depth, deepest, in_string = 1, 1, 1, False
        self._at += 1
        while depth:
            self._pause()
            piece, in_string = blanked(self._data[self._at : self._at + _STEP_BYTES], in_string)
            if not piece:
                raise ValueError("the JSON is cut short")
            changes = piece.translate(DEPTH_CHANGE)
            # Brackets that close at once, as in `{}`, cannot end the part.
            levels = list(depths(changes.translate(None, b"\0").replace(b"\1\xff", b""), depth))
            if 0 in levels:
                piece = piece[: indexOf(depths(changes, depth), 0)]
                del levels[levels.index(0) + 1 :]
            depth, deepest = levels[-1], max(deepest, *levels)
            values += sum(map(piece.count, (b",", b"{", b"[")))
            self._at += len(piece)
        return Size(values, deepest)
