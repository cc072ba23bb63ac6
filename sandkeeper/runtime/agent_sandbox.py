"""The routes that agent-sandbox's SDKs call, on their port."""

import codecs
import json
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from aiohttp import web

from sandkeeper.runtime import bodies, files, transfers
from sandkeeper.runtime.command import SHELL, Command, Order
from sandkeeper.runtime.core import Core, Route, Routes
from sandkeeper.runtime.errors import invalid, quoted
from sandkeeper.runtime.users import acting_as

# The SDKs hold a whole reply in memory.
_MAX_OUTPUT_BYTES = 16 << 20
_SEND_BYTES = 64 * 1024
_TIMED_OUT = 124
# Projects have folders of these names far more often than anybody uploads to the image's.
_RELATIVE_NAMES = ("bin", "lib")


async def _health(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    return web.json_response({"status": "ok"})


async def _execute(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    command = core.commands.start(_order(core, await bodies.read_json(request, core.budget)))
    reply = _Reply(request)
    sizes, dropped, errors = {"stdout": 0, "stderr": 0}, 0, []
    with command.output.reader() as reader, ExitStack() as held:
        await reply.begin("stdout")
        while piece := await reader.take():
            stream, data = piece
            room = _MAX_OUTPUT_BYTES - sizes[stream]
            if stream == "stderr":  # it has to wait for the end of stdout, in memory
                room = min(room, core.budget.left - bodies.MAX_MESSAGE_BYTES)
            kept = data[: max(room, 0)]
            sizes[stream] += len(kept)
            dropped += len(data) - len(kept)
            if stream == "stdout":
                await reply.add(kept)
            elif kept:
                held.enter_context(core.budget.holding(len(kept) + 512))
                errors.append(kept)
        await reply.begin("stderr")
        for data in errors:
            await reply.add(data)
    if dropped:
        fix = "send long output to a file"
        await reply.add(
            f"\n[{dropped} bytes of output over the limit were dropped; {fix}]\n".encode()
        )
    return await reply.end(command)


def _order(core: Core, asked: bodies.Json) -> Order:
    seconds = bodies.optional(asked, "timeout_seconds", float)
    if seconds is not None and not 0 < seconds < 1e9:
        raise invalid("timeout_seconds must be a positive number, or be left out")
    words = [SHELL, "-c", bodies.required(asked, "command", str)]
    return Order(words, core.directory, timeout=seconds)


class _Reply:
    """One JSON object, whose strings are sent as they grow."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._request, self._unsent, self._opening = request, "", "{"
        self._response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    async def begin(self, name: str) -> None:
        await self.add(b"", is_last=True)
        self._unsent += f'{self._opening}"{name}":"'
        self._opening = '",'

    async def add(self, data: bytes | bytearray, *, is_last: bool = False) -> None:
        self._unsent += json.dumps(self._decoder.decode(data, is_last))[1:-1]
        if len(self._unsent) > _SEND_BYTES:
            await self._response.prepare(self._request)
            await self._response.write(self._unsent.encode())
            self._unsent = ""

    async def end(self, command: Command) -> web.StreamResponse:
        await self.add(b"", is_last=True)
        code = _TIMED_OUT if command.timed_out else command.exit_code
        rest = f'{self._unsent}","exit_code":{code},"timed_out":{json.dumps(command.timed_out)}}}'
        if not self._response.prepared:
            return web.json_response(text=rest)
        await self._response.write_eof(rest.encode())
        return self._response


def _locate(core: Core, path: str, *, to_write: bool = False) -> Path:
    """The Python SDK drops a leading slash, so `workspace/a.txt` may have been absolute."""
    here = core.locate(path)
    first = path.partition("/")[0]
    if first in ("", ".", "..", "~", *_RELATIVE_NAMES) or not os.path.isdir(f"/{first}"):
        return here
    there, directory = Path("/", path), Path(core.directory)
    in_project = os.path.lexists(directory / first)
    if there.is_relative_to(directory):
        if not os.path.lexists(directory / directory.relative_to("/")):
            return there
        if not to_write and os.path.lexists(here) != os.path.lexists(there):
            return here if os.path.lexists(here) else there
    elif "/" not in path:
        return here
    elif to_write:
        if not os.access(there.parent if in_project else f"/{first}", os.W_OK):
            return here
    elif not os.path.lexists(there):
        return here
    elif not in_project:
        return there
    raise invalid(
        f"path: {quoted(path)} may mean {quoted(str(there))} or {quoted(str(here))}, since the SDK "
        'drops a leading slash; start it with "/" or "./", and pass allow_unsafe_paths=True'
    )


def _asked(request: web.BaseRequest) -> str:
    return unquote(request.rel_url.raw_path[1:].partition("/")[2], errors="surrogateescape")


async def _upload(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    place = partial(_locate, core, to_write=True)
    stored = await transfers.receive_form(core, request, place, None, {})
    return web.json_response({"message": f"{transfers.shown(stored[-1])} was uploaded"})


async def _download(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    return await transfers.send_file(request, _locate(core, _asked(request)), None)


async def _list(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    found = (
        {
            "name": transfers.shown(each.path.name),
            "size": each.status.st_size,
            "type": "directory" if each.is_folder else "file",
            "mod_time": each.status.st_mtime,
        }
        for each in files.entries(_locate(core, _asked(request)))
    )
    return await transfers.send_list(request, found, None)


async def _exists(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    exists = await acting_as(None, os.path.exists, _locate(core, _asked(request)))
    return web.json_response({"path": transfers.shown(_asked(request)), "exists": exists})


ROUTES: Routes = {
    ("GET", "/"): Route(_health),
    ("POST", "/execute"): Route(_execute),
    ("POST", "/upload"): Route(_upload),
    ("GET", "/download/"): Route(_download),
    ("GET", "/list/"): Route(_list),
    ("GET", "/exists/"): Route(_exists),
}
