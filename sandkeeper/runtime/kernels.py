"""Jupyter kernels, each behind a bridge that the image's own Python runs."""

import asyncio
import json
import secrets
import shutil
import signal
from collections.abc import AsyncGenerator
from contextlib import ExitStack
from pathlib import Path

from sandkeeper.runtime import family
from sandkeeper.runtime.bodies import Json
from sandkeeper.runtime.command import Command, Order
from sandkeeper.runtime.commands import Commands
from sandkeeper.runtime.errors import Failure, quoted
from sandkeeper.runtime.output import Reader
from sandkeeper.runtime.variables import Variables

# Python searches a script's folder for modules first, so this one has a folder of its own.
BRIDGE = Path(__file__).parent / "bridge" / "kernel.py"
_END = b"\0"  # of the bridge's reply; JSON cannot have one
_MAX_CONTEXTS = 32
_INSTALL = "install Python and `pip install ipykernel` in the image, with matplotlib for plots"
_DIED = "The kernel was stopped or has died, perhaps for lack of memory. Its state is gone."


class Context:
    """One kernel's state. It runs one piece of code at a time."""

    def __init__(self, kernels: "Kernels", language: str, directory: str) -> None:
        self.id, self.language, self.directory = secrets.token_hex(8), language, directory
        self._kernels, self._turn = kernels, asyncio.Lock()
        self._bridge: Command | None = None
        self._attachment = ExitStack()
        self._reader: Reader
        self._is_answering = self._is_abandoned = False

    @property
    def has_kernel(self) -> bool:
        return self._bridge is not None

    async def start(self) -> None:
        async with self._turn:
            await self._prepare()

    def stop(self) -> None:
        if self._bridge:
            self._kernels.commands.signal(self._bridge, signal.SIGKILL)
            self._bridge = None
            shutil.rmtree(self._folder, ignore_errors=True)

    async def run(self, code: str, variables: dict[str, str]) -> AsyncGenerator[bytes, None]:
        """Yield lines of E2B's JSON. If the caller goes, the code is interrupted."""
        async with self._turn:
            bridge = await self._prepare()
            asked = json.dumps({"code": code, "variables": variables}) + "\n"
            # Half a line would garble the next request, so the write outlasts a hang-up.
            self._is_answering = True
            try:
                await asyncio.shield(bridge.write(asked.encode()))
                async for data in self._answer():
                    yield data
            finally:
                self._is_abandoned = self._is_answering
                self._interrupt()
            if self._is_answering:
                died = {"type": "error", "name": "DeadKernelError", "value": _DIED, "traceback": ""}
                yield json.dumps(died).encode() + b"\n"

    def _interrupt(self) -> None:
        if self._is_abandoned and self._bridge and self._bridge.status is None:
            family.send_to_child(self._bridge.pid, signal.SIGINT)

    @property
    def _folder(self) -> Path:
        return self._kernels.state_folder / f".sandkeeper-kernel-{self.id}"

    async def _prepare(self) -> Command:
        self._kernels.commands.require_thawed()
        if self._bridge and self._is_answering:  # to a caller that has gone
            self._interrupt()
            async for _ in self._answer():
                pass
        self._is_abandoned = False
        if self._bridge and self._bridge.status is None and not self._is_answering:
            return self._bridge
        self.stop()
        self._attachment.close()
        self._kernels.find(self.id)  # it may have been removed while this call waited its turn
        bridge = self._bridge = self._kernels.start_bridge(self, self._folder)
        self._reader = self._attachment.enter_context(bridge.output.reader())
        self._is_answering, complaint = True, b""
        async for data in self._answer():
            complaint = (complaint + data)[-2000:]
        if self._is_answering:
            self.stop()
            problem = complaint.decode(errors="replace").strip() or "the kernel did not start"
            raise Failure("failed_precondition", f"run_code: {problem}")
        return bridge

    async def _answer(self) -> AsyncGenerator[bytes, None]:
        """It stays `_is_answering` if the bridge ends first."""
        while self._is_answering and (piece := await self._reader.take()):
            if piece[0] == "stdout":
                self._is_answering = not piece[1].endswith(_END)
                yield bytes(piece[1].removesuffix(_END))


class Kernels:
    def __init__(self, commands: Commands, variables: Variables, state_folder: Path) -> None:
        self.commands, self._variables, self.state_folder = commands, variables, state_folder
        self.contexts: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    def add(self, language: str, directory: str) -> Context:
        if len(self.contexts) >= _MAX_CONTEXTS:
            raise Failure("resource_exhausted", f"{_MAX_CONTEXTS} contexts exist; remove one")
        context = Context(self, language, directory)
        self.contexts[context.id] = context
        return context

    def default(self, language: str, directory: str) -> Context:
        if language not in self._defaults:
            self._defaults[language] = self.add(language, directory)
        return self._defaults[language]

    def find(self, name: str) -> Context:
        if name not in self.contexts:
            raise Failure("not_found", f"there is no context {quoted(name)}")
        return self.contexts[name]

    def remove(self, context: Context) -> None:
        context.stop()
        self.contexts.pop(context.id, None)
        if self._defaults.get(context.language) is context:
            del self._defaults[context.language]

    def start_bridge(self, context: Context, folder: Path) -> Command:
        path = self._variables.of(None)["PATH"]
        python = shutil.which("python3", path=path) or shutil.which("python", path=path)
        if python is None:
            raise Failure("failed_precondition", f"run_code: there is no Python; {_INSTALL}")
        words = [python, str(BRIDGE), context.language, str(folder), _INSTALL]
        bridge = self.commands.start(
            Order(words, context.directory, takes_input=True, is_kernel=True)
        )
        bridge.output.never_drops = True
        return bridge


def described(context: Context) -> Json:
    return {"id": context.id, "language": context.language, "cwd": context.directory}
