"""Runs a shell program in a pod that may be hostile, for a `podExec` probe or for a setup."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import aiohttp
import orjson

from sandkeeper.api_resources import PODS
from sandkeeper.kube.client import Client
from sandkeeper.kube.resource import Key, Obj

# Each write of a container is one message, so its output could otherwise come a byte at a time.
MAX_MESSAGES = 1000
_STDIN, _STDOUT, _STATUS = b"\0", b"\1", b"\3"  # a message's first byte
_CHUNK = 32 << 10

# Every program begins with this. `watched LATE COMMAND…` runs a user's script, and sets `$code`.
#
# - Closing an exec stream does not end the process, so a watchdog kills a script that overruns,
#   with its children. It creates the file LATE first.
# - The watchdog's `sleep` is ended with KILL, because it would miss a TERM that came between its
#   fork and its exec.
# - Neither inherits descriptor 9, so a program can use it as a lock that ends with the program.
_WATCHED = """
seconds=$1; shift; start=$PWD
watched() {
  late=$1; shift
  if command -v setsid >/dev/null; then set -- setsid "$@"; fi
  (cd "$start"; exec "$@") </dev/null >/dev/null 2>&1 9>&- &
  script=$!
  (
    trap 'kill -9 $!; wait; exit' TERM
    sleep "$seconds" &
    wait $! && { true >"$late"; kill -9 "-$script" || kill -9 "$script"; }
  ) </dev/null >/dev/null 2>&1 9>&- &
  wait "$script"; code=$?
  { kill $!; wait $!; } 2>/dev/null
}"""


def command(name: str, program: str, timeout: int, *arguments: str) -> list[str]:
    """User text goes in the arguments, so that none of it is read as shell code."""
    return ["sh", "-c", _WATCHED + program, name, str(timeout), *arguments]


def interpreter(script: str) -> list[str]:
    """A script is saved where files cannot be executed, so a program calls this itself."""
    shebang = script.partition("\n")[0][2:] if script.startswith("#!") else ""
    return shebang.strip().split(maxsplit=1) or ["sh"]


class Process:
    """A running command. Reading stops once it has written over `limit` bytes, or too often."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse, limit: int) -> None:
        self._socket, self._limit = socket, limit
        self._output, self._status, self._messages = bytearray(), bytearray(), 0

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _CHUNK):
            await self._socket.send_bytes(_STDIN + data[start : start + _CHUNK])

    async def line(self) -> str | None:
        """None once the command has ended, or has said too much."""
        while b"\n" not in self._output:
            if not await self._read():
                return None
        line, _, self._output = self._output.partition(b"\n")
        return line.decode(errors="replace")

    async def finish(self) -> tuple[bytes, Obj]:
        """Return its output and its final Status, which is empty if the stream was cut."""
        while await self._read():
            pass
        return bytes(self._output), orjson.loads(self._status or b"{}")

    async def _read(self) -> bool:
        message = await self._socket.receive()
        if message.type is not aiohttp.WSMsgType.BINARY:
            return False
        if message.data[:1] == _STDOUT:
            self._output += message.data[1:]
        elif message.data[:1] == _STATUS:
            self._status += message.data[1:]
        self._messages += 1
        return len(self._output) <= self._limit and self._messages < MAX_MESSAGES


@asynccontextmanager
async def start(
    client: Client, pod: Key, container: str, words: Sequence[str], limit: int, stdin: bool = False
) -> AsyncIterator[Process]:
    async with client.exec_socket(PODS.path(*pod), container, words, stdin=stdin) as socket:
        yield Process(socket, limit)
