"""The container's first process: it serves, and stands in for the template's `command`."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandkeeper.runtime import family, linux, server, settings, variables
from sandkeeper.runtime.core import Core

_ENDING = signal.SIGTERM, signal.SIGINT, signal.SIGQUIT
_PASSED_ON = (*_ENDING, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_FILE_THREADS = 4


def main() -> int:
    given = settings.parse()
    try:
        Path(given.directory).mkdir(parents=True, exist_ok=True)
        problem = None if os.access(given.directory, os.W_OK | os.X_OK) else "it is not writable"
    except OSError as error:
        problem = error.strerror
    if problem:
        fix = "mount a writable volume there, or set the pod's fsGroup"
        sys.exit(
            f"runtime.directory: uid {os.getuid()} cannot use {given.directory}: {problem}; {fix}"
        )
    linux.reuse_freed_memory()
    # The first port opens last, since the pod is Ready once that one does.
    listeners = {port: _listen(given.address, port) for port in reversed(given.all_ports)}
    return asyncio.run(_run(given, listeners))


def _listen(address: str, port: int) -> socket.socket:
    everywhere = not address and socket.has_dualstack_ipv6()
    kind = socket.AF_INET6 if everywhere or ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=kind, dualstack_ipv6=everywhere)
    except OSError as error:
        fix = "move the other server, or for 8888 set runtime.agentSandboxApi to false"
        sys.exit(f"The runtime cannot listen on port {port}: {error.strerror}; {fix}")


async def _run(given: settings.Settings, listeners: dict[int, socket.socket]) -> int:
    loop, core = asyncio.get_running_loop(), Core(given)
    loop.set_default_executor(ThreadPoolExecutor(_FILE_THREADS))
    ended: asyncio.Future[int] = loop.create_future()
    child: subprocess.Popen[bytes] | None = None

    def end(status: int) -> None:
        if child:
            child.returncode = status
        if not ended.done():
            ended.set_result(status if status >= 0 else 128 - status)

    def signalled(number: signal.Signals) -> None:
        if child:
            family.send_to_child(child.pid, number)
        elif number in _ENDING:
            end(0)

    for number in _PASSED_ON:
        loop.add_signal_handler(number, signalled, number)
    await server.Server(core).start(listeners)
    if given.command:
        try:
            child = subprocess.Popen(given.command, env=variables.of_container())
        except OSError as error:
            print(f"The container's command cannot start: {error}", file=sys.stderr)
            return 127
        core.commands.on_exit[child.pid] = end
    code = await ended
    await core.commands.end_all()
    return code


if __name__ == "__main__":
    sys.exit(main())
