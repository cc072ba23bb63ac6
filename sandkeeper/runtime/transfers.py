"""Uploads, downloads and listings over HTTP, in memory that does not grow with their size."""

import asyncio
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

import multipart
from aiohttp import web

from sandkeeper.runtime import bodies, files
from sandkeeper.runtime.bodies import Json
from sandkeeper.runtime.core import Core
from sandkeeper.runtime.errors import invalid
from sandkeeper.runtime.users import User, acting_as

_BATCH_BYTES = 512 * 1024
_HELD_BYTES = 2 * _BATCH_BYTES
_SMALL_BYTES = 64 * 1024
_LISTED_AT_ONCE = 500
_MAX_FIELDS = 10_000
_ENCODED_NAME = re.compile(r"filename\*=utf-8'[^']*'([^;\s]+)", re.IGNORECASE)


class _Writer:
    """Gathers a file's pieces, since each trip to a thread takes as long as writing 100 KiB."""

    def __init__(self, path: Path, user: User | None, metadata: dict[str, str]) -> None:
        self.path, self._user = path, user
        self._upload = files.Upload(path, metadata)
        self._pieces: list[bytes] = []
        self._size = 0
        self._writing: asyncio.Task[None] | None = None

    async def add(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size += len(piece) + 64
        if self._size >= _BATCH_BYTES:
            await self.flush(is_last=False)

    async def flush(self, *, is_last: bool) -> None:
        """The next batch arrives while this one is written."""
        if self._writing:
            await self._writing
        write = acting_as(self._user, self._upload.write, self._pieces, is_last)
        self._writing, self._pieces, self._size = asyncio.create_task(write), [], 0
        if is_last:
            await self._writing

    def discard(self) -> None:
        """Remove what has not become the file, once no thread writes to it."""

        def finish(written: asyncio.Task[None]) -> None:
            if not written.cancelled():
                written.exception()  # the caller has it, or has gone
            self._upload.discard()

        if self._writing and self._writing.done():
            finish(self._writing)
        elif self._writing:
            self._writing.add_done_callback(finish)


async def receive_body(
    core: Core, request: web.BaseRequest, path: Path, user: User | None, metadata: dict[str, str]
) -> None:
    writer = _Writer(path, user, metadata)
    try:
        with core.budget.holding(bodies.expected_size(request, _HELD_BYTES)):
            while piece := await request.content.readany():
                await writer.add(piece)
            await writer.flush(is_last=True)
    finally:
        writer.discard()


async def receive_form(
    core: Core,
    request: web.BaseRequest,
    place: Callable[[str], Path],
    user: User | None,
    metadata: dict[str, str],
) -> list[Path]:
    """Store each field `file` where `place` puts its filename."""
    kind, options = multipart.parse_options_header(request.headers.get("Content-Type", ""))
    if kind != "multipart/form-data" or not options.get("boundary"):
        raise invalid("send the file as multipart/form-data with a boundary, in the field file")
    stored, writer = [], None
    try:
        parser = multipart.PushMultipartParser(
            options["boundary"], max_header_size=16 * 1024, max_segment_count=_MAX_FIELDS
        )
        with core.budget.holding(bodies.expected_size(request, _HELD_BYTES)):
            while not parser.closed:
                for event in parser.parse(await request.content.readany()):
                    if isinstance(event, multipart.MultipartSegment):
                        if event.name == "file":
                            writer = _Writer(place(_filename(event)), user, metadata)
                    elif writer and event is None:
                        await writer.flush(is_last=True)
                        stored.append(writer.path)
                        writer = None
                    elif writer and event:
                        await writer.add(event)
    except multipart.MultipartError as error:
        raise invalid(f"the form is cut off or malformed: {error}") from None
    finally:
        if writer:
            writer.discard()
    if not stored:
        raise invalid("the form has no field named file")
    return stored


def _filename(field: multipart.MultipartSegment) -> str:
    if field.header("Content-Transfer-Encoding", "8bit").lower() not in ("binary", "7bit", "8bit"):
        raise invalid("send the file's bytes as they are, with no Content-Transfer-Encoding")
    encoded = _ENCODED_NAME.search(field.header("Content-Disposition"))
    return unquote(encoded[1]) if encoded else field.filename or ""


async def send_file(request: web.BaseRequest, path: Path, user: User | None) -> web.StreamResponse:
    """aiohttp's own would open the file as another user, and send a.txt.gz in place of a.txt."""
    # A browser must not run a sandbox's file as a page of the host that is that sandbox's shell.
    headers = {"Content-Type": "application/octet-stream", "X-Content-Type-Options": "nosniff"}
    response = web.StreamResponse(headers=headers)
    with await acting_as(user, files.open_to_read, path) as file:
        size = os.fstat(file.fileno()).st_size
        if size <= _SMALL_BYTES:  # the files of /proc and /sys do not say their true size
            piece = await acting_as(user, file.read, _SMALL_BYTES)
            await response.prepare(request)
            while piece:
                await response.write(piece)
                piece = await acting_as(user, file.read, _SMALL_BYTES)
            return response
        response.content_length = size
        await response.prepare(request)
        if request.transport is None:
            raise ConnectionResetError
        if await asyncio.get_running_loop().sendfile(request.transport, file, 0, size) < size:
            raise invalid("the file shrank while it was read")
    return response


async def send_list(
    request: web.BaseRequest, found: Iterator[Json], user: User | None, around: str = "[]"
) -> web.StreamResponse:
    """Send a JSON list, at the place of the `[]` in `around`."""

    def more() -> str:
        return ",".join(map(json.dumps, itertools.islice(found, _LISTED_AT_ONCE)))

    before, _, after = around.partition("[]")
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    first = await acting_as(user, more)
    await response.prepare(request)
    await response.write(f"{before}[{first}".encode())
    while batch := await acting_as(user, more):
        await response.write(f",{batch}".encode())
    await response.write_eof(f"]{after}".encode())
    return response


def shown(path: Path | str) -> str:
    """A name as JSON can carry it. Bytes that are not UTF-8 would make a client refuse it all."""
    return os.fsencode(path).decode(errors="replace")
