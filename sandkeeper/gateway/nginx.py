"""Runs nginx as a child process, and reads what it prints."""

import asyncio
import ctypes
import fcntl
import os
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from sandkeeper.gateway import config, metrics
from sandkeeper.gateway.settings import Settings

log = structlog.get_logger()
_PR_SET_PDEATHSIG = 1


class Nginx:
    def __init__(self, settings: Settings, folder: Path, on_used: Callable[[str], None]) -> None:
        """`on_used` is given the UID of a Sandbox to which a request has just ended."""
        self._settings, self._folder, self._on_used = settings, folder, on_used
        self._process: asyncio.subprocess.Process | None = None

    @property
    def is_listening(self) -> bool:
        """nginx writes this file once it has its port."""
        return (self._folder / "nginx.pid").exists()

    async def run(self) -> int:
        """Return its exit code."""
        (self._folder / "nginx.conf").write_text(config.render(self._settings))
        # nginx opens /dev/stdout by name, which works for a pipe but not for uvloop's socket.
        from_nginx, to_us = os.pipe()
        fcntl.fcntl(to_us, fcntl.F_SETPIPE_SZ, 2**20)  # nginx would stall on a full pipe
        prctl = ctypes.CDLL(None).prctl
        self._process = await asyncio.create_subprocess_exec(
            *(self._settings.nginx, "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"),
            cwd=self._folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=to_us,
            stderr=asyncio.subprocess.PIPE,
            # A signal to our process group would make it drop its requests. It ends when we do.
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        os.close(to_us)
        readers = asyncio.gather(self._count_requests(from_nginx), self._log_errors())
        code = await self._process.wait()
        with suppress(ProcessLookupError):  # a master that was killed leaves its workers behind
            os.killpg(self._process.pid, signal.SIGKILL)
        await readers
        return code

    def drain(self) -> None:
        """Stop accepting connections, and exit once the open requests have ended."""
        if self._process and self._process.returncode is None:
            self._process.send_signal(signal.SIGQUIT)

    async def _count_requests(self, pipe: int) -> None:
        reader, rest = asyncio.StreamReader(limit=2**20), b""
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(pipe, "rb")
        )
        while chunk := await reader.read(2**20):
            *lines, rest = (rest + chunk).split(b"\n")
            for line, count in Counter(lines).items():
                status, _, sandbox_uid = line.decode().partition(" ")
                metrics.REQUESTS.labels(status).inc(count)
                self._on_used(sandbox_uid)
            await asyncio.sleep(0.1)  # to count many lines at a time

    async def _log_errors(self) -> None:
        assert self._process and self._process.stderr
        async for line in self._process.stderr:
            # What follows ", client:" quotes the request, whose query may have a token.
            log.error("nginx", message=line.decode(errors="replace").split(", client:")[0].strip())
