"""The routes of `e2b-code-interpreter`: running code, and the contexts that keep its state."""

from contextlib import aclosing

from aiohttp import web

from sandkeeper.runtime import bodies, kernels, variables
from sandkeeper.runtime.bodies import Json, optional
from sandkeeper.runtime.core import Core, Route, Routes
from sandkeeper.runtime.errors import Failure, invalid

_ALIASES = {"js": "javascript", "ts": "typescript"}


def _language(asked: Json) -> str:
    language = (optional(asked, "language", str) or "python").lower()
    return _ALIASES.get(language, language)


async def _started(core: Core, context: kernels.Context) -> kernels.Context:
    try:
        await context.start()
    except Failure:
        if not context.has_kernel:
            core.kernels.remove(context)
        raise
    return context


async def _execute(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    asked = await bodies.read_json(request, core.budget)
    code, own = bodies.required(asked, "code", str), bodies.texts(asked, "env_vars")
    variables.check(own)
    with core.budget.holding(request.content.total_bytes):
        if name := optional(asked, "context_id", str):
            context = core.kernels.find(name)
        else:
            context = await _started(core, core.kernels.default(_language(asked), core.directory))
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        async with aclosing(context.run(code, own)) as answer:
            async for data in answer:
                await response.prepare(request)
                await response.write(data)
    return response


async def _create(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    asked = await bodies.read_json(request, core.budget)
    directory = str(core.locate(optional(asked, "cwd", str) or ""))
    context = core.kernels.add(_language(asked), directory)
    try:
        await context.start()
    except BaseException:  # also if the caller goes, since nobody else knows of this context
        core.kernels.remove(context)
        raise
    return web.json_response(kernels.described(context))


async def _list(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    return web.json_response(list(map(kernels.described, core.kernels.contexts.values())))


async def _restart(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    name, _, verb = request.path.removeprefix("/contexts/").partition("/")
    if verb != "restart":
        raise invalid("a context takes only POST /contexts/ID/restart")
    core.commands.require_thawed()
    context = core.kernels.find(name)
    context.stop()
    await context.start()
    return web.json_response({})


async def _remove(core: Core, request: web.BaseRequest) -> web.StreamResponse:
    core.kernels.remove(core.kernels.find(request.path.removeprefix("/contexts/")))
    return web.json_response({})


ROUTES: Routes = {
    ("POST", "/execute"): Route(_execute),
    ("POST", "/contexts"): Route(_create),
    ("GET", "/contexts"): Route(_list),
    ("POST", "/contexts/"): Route(_restart),
    ("DELETE", "/contexts/"): Route(_remove),
}
