"""One command: starting it, its input, its terminal and its timeout."""

import asyncio
import fcntl
import os
import shlex
import shutil
import struct
import subprocess
import termios
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sandkeeper.runtime import family, users
from sandkeeper.runtime.errors import Failure, invalid, quoted
from sandkeeper.runtime.output import Output

SHELL = "/bin/bash"
_USUAL_FOLDERS = {f"{root}/{end}" for root in ("", "/usr", "/usr/local") for end in ("bin", "sbin")}


@dataclass(frozen=True)
class Order:
    words: list[str]
    directory: str
    variables: dict[str, str] = field(default_factory=dict)
    user: users.User | None = None
    timeout: float | None = None
    takes_input: bool = False
    terminal: tuple[int, int] | None = None  # rows and columns
    tag: str | None = None
    is_kernel: bool = False


class Command:
    def __init__(
        self, order: Order, variables: dict[str, str], mark: int, on_output: Callable[[], None]
    ) -> None:
        self.order, self.mark = order, mark
        self._loop = asyncio.get_running_loop()
        self.status: int | None = None  # as in `subprocess`, negative for a signal
        self.timed_out = False
        self._seconds_left = order.timeout
        self._timer: asyncio.TimerHandle | None = None
        self._input: int | None = None
        self._writing, self._writable = asyncio.Lock(), asyncio.Event()
        self._process, streams = self._spawn(variables)
        self.pid = self._process.pid
        self.output = Output(streams, on_output)

    def _spawn(self, variables: dict[str, str]) -> tuple[subprocess.Popen[bytes], dict[int, str]]:
        order, options = self.order, dict[str, Any]()
        if user := order.user:
            options |= {"user": user.uid, "group": user.gid, "extra_groups": user.groups}
        with ExitStack() as theirs, ExitStack() as ours:

            def kept(pair: tuple[int, int]) -> tuple[int, int]:
                ours.callback(os.close, pair[0])
                theirs.callback(os.close, pair[1])
                return pair

            if order.terminal:
                master, stdin = kept(os.openpty())
                stdout = stderr = stdin
                _resize(master, order.terminal)
                streams, self._input = {master: "pty"}, os.dup(master)
                ours.callback(os.close, self._input)
                options["preexec_fn"] = partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0)
            else:
                (out, stdout), (err, stderr) = kept(os.pipe()), kept(os.pipe())
                streams, stdin = {out: "stdout", err: "stderr"}, subprocess.DEVNULL
                if order.takes_input:
                    self._input, stdin = kept(os.pipe()[::-1])
                    os.set_blocking(self._input, False)
            options |= {"stdin": stdin, "stdout": stdout, "stderr": stderr, "env": variables}
            words = _for_this_image(order.words, variables["PATH"])
            try:
                with family.marking(self.mark):
                    process = subprocess.Popen(
                        words, cwd=order.directory, start_new_session=True, **options
                    )
            except OSError as error:
                raise _not_started(error, order) from None
            ours.pop_all()
        return process, streams

    @property
    def exit_code(self) -> int:
        """As a shell reports it."""
        assert self.status is not None
        return self.status if self.status >= 0 else 128 - self.status

    def exited(self, status: int) -> None:
        self.status = self._process.returncode = status
        self.hold_timeout()
        self._close_input()
        self.output.finish()

    def run_timeout(self, expire: Callable[["Command"], None]) -> None:
        if self._seconds_left is not None:
            self._timer = self._loop.call_later(self._seconds_left, expire, self)

    def hold_timeout(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._seconds_left, self._timer = self._timer.when() - time.monotonic(), None

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._writing:
            while rest:
                if self._input is None:
                    fix = "start it with stdin=True, and do not close that"
                    raise Failure("failed_precondition", f"the command takes no input; {fix}")
                try:
                    rest = rest[os.write(self._input, rest) :]
                except BlockingIOError:
                    await self._until_writable(self._input)
                except OSError:
                    self._close_input()

    async def close_input(self) -> None:
        if self.order.terminal:
            raise invalid("a terminal's input cannot be closed; send Ctrl-D")
        async with self._writing:
            self._close_input()

    def resize(self, size: tuple[int, int]) -> None:
        if not self.order.terminal or self._input is None:
            raise invalid("the command has no terminal to resize")
        _resize(self._input, size)

    async def _until_writable(self, descriptor: int) -> None:
        self._writable.clear()
        self._loop.add_writer(descriptor, self._writable.set)
        try:
            await self._writable.wait()
        finally:
            if self._input is not None:
                self._loop.remove_writer(descriptor)

    def _close_input(self) -> None:
        if self._input is not None:
            self._loop.remove_writer(self._input)
            os.close(self._input)
            self._input = None
            self._writable.set()


def _resize(terminal: int, size: tuple[int, int]) -> None:
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", *size, 0, 0))


def _for_this_image(words: list[str], path: str) -> list[str]:
    """The SDKs ask for /bin/bash, as a login shell, whatever the image."""
    program, *arguments = words
    if program != SHELL:
        return words
    if not os.access(SHELL, os.X_OK):
        program = shutil.which("bash", path=path) or shutil.which("sh", path=path) or "/bin/sh"
    # Debian's and Alpine's /etc/profile replace PATH, which would hide an image's own tools.
    own = ":".join(folder for folder in path.split(":") if folder not in _USUAL_FOLDERS)
    if own and sorted(arguments) == ["-i", "-l"]:
        arguments = ["-l", "-c", f"exec {shlex.quote(program)} -i"]
    if own and len(arguments) == 3 and arguments[:2] == ["-l", "-c"]:
        arguments[2] = f"PATH={shlex.quote(own)}:$PATH; {arguments[2]}"
    return [program, *arguments]


def _not_started(error: OSError, order: Order) -> Exception:
    if order.user and isinstance(error, PermissionError) and error.filename is None:
        return users.cannot_become(order.user.name)
    if error.filename is None:
        return error
    field = "cwd" if error.filename == order.directory else "cmd"
    return invalid(f"{field}: cannot use {quoted(error.filename)}: {error.strerror}")
