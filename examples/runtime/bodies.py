"""Reads request bodies piece by piece, so that an upload of any size takes little memory.

A malformed or unfinished body raises ValueError.
"""

import os
import re
from collections.abc import Iterator
from email.message import Message
from io import BufferedIOBase

_PIECE_BYTES = 1 << 18
_MOST_HEADER_BYTES = 1 << 14
_FILE_FIELD = re.compile(rb'; *name="file"; *filename="(.*)"')


def pieces(headers: Message, stream: BufferedIOBase) -> Iterator[bytes]:
    if headers.get("Transfer-Encoding", "").lower() != "chunked":
        yield from _exactly(stream, int(headers.get("Content-Length", "0")))
        return
    while size := int(stream.readline(_MOST_HEADER_BYTES).partition(b";")[0], 16):
        yield from _exactly(stream, size)
        stream.readline(2)
    while stream.readline(_MOST_HEADER_BYTES).strip():  # trailers
        pass


def _exactly(stream: BufferedIOBase, left: int) -> Iterator[bytes]:
    while left:
        if left < 0 or not (piece := stream.read(min(left, _PIECE_BYTES))):
            raise ValueError("the body is not as long as it says")
        left -= len(piece)
        yield piece


def whole(body: Iterator[bytes], most: int, what: str) -> bytes:
    collected = bytearray()
    for piece in body:
        collected += piece
        if len(collected) > most:
            raise ValueError(f"{what} is over {most} bytes")
    return bytes(collected)


def uploaded_file(headers: Message, body: Iterator[bytes]) -> tuple[str, Iterator[bytes]]:
    """The filename and the content of the field `file` of a multipart form."""
    if not (boundary := headers.get_boundary()):
        raise ValueError("send multipart/form-data, with the content in the field `file`")
    form, delimiter = _Scanner(body), b"\r\n--" + boundary.encode()
    while True:
        for _ in form.until(delimiter):
            pass
        field = whole(form.until(b"\r\n\r\n"), _MOST_HEADER_BYTES, "a field's header")
        if found := _FILE_FIELD.search(field):
            # Go's clients escape a quote with a backslash, and Python's as browsers do.
            filename = found[1].replace(b'\\"', b'"').replace(b"%22", b'"')
            return os.fsdecode(filename), form.until(delimiter)


class _Scanner:
    def __init__(self, body: Iterator[bytes]) -> None:
        # With this line break, the first delimiter looks like the others.
        self._body, self._held = body, b"\r\n"

    def until(self, mark: bytes) -> Iterator[bytes]:
        """Yield what comes before the mark, and pass over the mark."""
        while (at := self._held.find(mark)) < 0:
            # The end is held back, because the mark may begin in it.
            yield self._held[: -len(mark)]
            if not (piece := next(self._body, b"")):
                raise ValueError("the form has no complete field `file` with a filename")
            self._held = self._held[-len(mark) :] + piece
        before, self._held = self._held[:at], self._held[at + len(mark) :]
        yield before
