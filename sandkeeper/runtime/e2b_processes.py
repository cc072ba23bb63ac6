"""E2B's service `process.Process`: commands and terminals."""

import base64
import signal
from collections.abc import AsyncIterator
from contextlib import aclosing

from aiohttp import web

from sandkeeper.runtime import connect
from sandkeeper.runtime.bodies import Json, optional, required, texts
from sandkeeper.runtime.command import Command, Order
from sandkeeper.runtime.core import Core, Routes
from sandkeeper.runtime.errors import Failure, invalid

_KEEPALIVE = "keepalive", b""
_SIGNALS = {key: each for each in signal.Signals for key in (f"SIGNAL_{each.name}", each.value)}


async def _start(
    core: Core, request: web.BaseRequest, sent: AsyncIterator[Json]
) -> connect.Replies:
    command = core.commands.start(_order(core, request, await connect.only(sent)))
    async with aclosing(_events(command)) as events:
        async for event in events:
            yield event


def _order(core: Core, request: web.BaseRequest, asked: Json) -> Order:
    process, user = required(asked, "process", dict), connect.user(request)
    arguments = optional(process, "args", list) or []
    if not all(isinstance(each, str) for each in arguments):
        raise invalid("args must have only strings")
    return Order(
        [required(process, "cmd", str), *arguments],
        str(core.locate(optional(process, "cwd", str) or "", user)),
        variables=texts(process, "envs"),
        user=user,
        timeout=connect.timeout(request),
        takes_input=optional(asked, "stdin", bool) is not False,  # older SDKs do not say
        terminal=None if asked.get("pty") is None else _size(asked),
        tag=optional(asked, "tag", str),
    )


async def _attach(core: Core, _: web.BaseRequest, sent: AsyncIterator[Json]) -> connect.Replies:
    command = _selected(core, await connect.only(sent), or_ended=True)
    async with aclosing(_events(command)) as events:
        async for event in events:
            yield event


async def _events(command: Command) -> connect.Replies:
    with command.output.reader() as reader:
        yield {"event": {"start": {"pid": command.pid}}}
        while piece := await connect.or_keepalive(reader.take(), _KEEPALIVE):
            if piece is _KEEPALIVE:
                yield {"event": {"keepalive": {}}}
            else:
                encoded = piece[0].encode(), base64.b64encode(piece[1])
                yield b'{"event":{"data":{"%s":"%s"}}}' % encoded
    if command.timed_out:
        problem = f"the command was killed at its timeout of {command.order.timeout:g} s"
        raise Failure("deadline_exceeded", problem)
    code, exited = command.exit_code, command.exit_code == command.status
    status = f"exit status {code}" if exited else f"signal: {signal.strsignal(code - 128)}".lower()
    end = {"exitCode": code, "exited": exited, "status": status}
    yield {"event": {"end": end | ({"error": status} if code else {})}}


async def _list(core: Core, _: web.BaseRequest, asked: Json) -> Json:
    shown = [each for each in core.commands.running.values() if not each.order.is_kernel]
    return {"processes": [_described(each.pid, each.order) for each in shown]}


def _described(pid: int, order: Order) -> Json:
    program, *arguments = order.words
    config = {"cmd": program, "args": arguments, "envs": order.variables, "cwd": order.directory}
    return {"pid": pid, "config": config} | ({"tag": order.tag} if order.tag else {})


async def _resize(core: Core, _: web.BaseRequest, asked: Json) -> Json:
    _selected(core, asked).resize(_size(asked))
    return {}


async def _send_input(core: Core, _: web.BaseRequest, asked: Json) -> Json:
    await _selected(core, asked).write(_input(asked))
    return {}


async def _stream_input(
    core: Core, _: web.BaseRequest, sent: AsyncIterator[Json]
) -> connect.Replies:
    command = _selected(core, required(await anext(sent, {}), "start", dict))
    async for message in sent:
        if data := optional(message, "data", dict):
            core.commands.touch()
            await command.write(_input(data))
    yield {}


async def _close_input(core: Core, _: web.BaseRequest, asked: Json) -> Json:
    await _selected(core, asked).close_input()
    return {}


async def _send_signal(core: Core, _: web.BaseRequest, asked: Json) -> Json:
    name = asked.get("signal")
    if not isinstance(name, str | int) or name not in _SIGNALS:
        raise invalid("signal must be a number, or a name such as SIGNAL_SIGTERM")
    core.commands.signal(_selected(core, asked), _SIGNALS[name])
    return {}


def _selected(core: Core, asked: Json, *, or_ended: bool = False) -> Command:
    selector = required(asked, "process", dict)
    pid, tag = optional(selector, "pid", int), optional(selector, "tag", str)
    return core.commands.find(pid, tag, or_ended=or_ended)


def _size(asked: Json) -> tuple[int, int]:
    size = optional(required(asked, "pty", dict), "size", dict) or {}
    rows, columns = optional(size, "rows", int) or 24, optional(size, "cols", int) or 80
    if not (0 < rows < 65536 and 0 < columns < 65536):
        raise invalid("pty.size: rows and cols must be 1 to 65535")
    return rows, columns


def _input(asked: Json) -> bytes:
    given = required(asked, "input", dict)
    encoded = optional(given, "stdin", str) or optional(given, "pty", str) or ""
    try:
        return base64.b64decode(encoded, validate=True)
    except ValueError:
        raise invalid("input must be base64") from None


ROUTES: Routes = {
    ("POST", f"/process.Process/{name}"): route
    for name, route in {
        "Start": connect.streaming(_start),
        "Connect": connect.streaming(_attach),
        "List": connect.unary(_list),
        "Update": connect.unary(_resize),
        "SendInput": connect.unary(_send_input),
        "StreamInput": connect.streaming(_stream_input),
        "CloseStdin": connect.unary(_close_input),
        "SendSignal": connect.unary(_send_signal),
    }.items()
}
