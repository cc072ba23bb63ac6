"""Plays exec for the simulated nodes, and records what each pod then holds.

The controller's own command runs in a local shell, with a folder for each pod's UID in place of
the memory volume. The history gets what is found in that folder, not what was sent to it.
"""

import asyncio
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from aiohttp import WSMsgType, web

from sandkeeper.dev.waiting import wait_for
from tests.soak.checker.setups import RAN

_STDIN, _STDOUT = b"\0", b"\1"
_KEEP_SECONDS = 60  # a script may still run in the folder of a pod that has gone


class Containers:
    def __init__(self, proxy, folder, history=None):
        self._proxy, self._folder, self._history = proxy, folder, history
        self._running = 0

    def __enter__(self):
        self._folder.mkdir(exist_ok=True)
        self._proxy.containers = self
        return self

    def __exit__(self, *_):
        self._proxy.containers = None
        wait_for(lambda: not self._running, "the last exec to end")
        shutil.rmtree(self._folder)

    async def execute(self, incoming, pod, loses_reply):
        """`loses_reply()` says whether to cut the connection in place of the next output."""
        self._running += 1
        try:
            self._sweep()
            socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"], timeout=1)
            await socket.prepare(incoming)
            uid = pod["metadata"]["uid"]
            process = await self._start(pod, incoming.query)
            feeding = asyncio.create_task(_feed(socket, process))
            # As on a node, the command goes on if its caller has left.
            while output := await process.stdout.read(4096):
                self._record(uid)  # before the controller can know of it
                if loses_reply() and incoming.transport:
                    incoming.transport.abort()
                with suppress(OSError):
                    await socket.send_bytes(_STDOUT + output)
            await process.wait()
            self._record(uid)
            await socket.close()
            await feeding
            return socket
        finally:
            self._running -= 1

    async def _start(self, pod, query):
        uid = pod["metadata"]["uid"]
        home, env = self._folder / uid, {"PATH": os.environ["PATH"]}
        (home / "claim").mkdir(parents=True, exist_ok=True)
        [container] = (c for c in pod["spec"]["containers"] if c["name"] == query["container"])
        played = {"SANDKEEPER_CLAIM_DIR": str(home / "claim"), "SANDKEEPER_POD_UID": uid}
        declared = {variable["name"] for variable in container.get("env", ())}
        env |= {name: value for name, value in played.items() if name in declared}
        pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
        return await asyncio.create_subprocess_exec(
            *query.getall("command"), cwd=home, env=env, stderr=asyncio.subprocess.DEVNULL, **pipes
        )

    def _record(self, uid):
        home = self._folder / uid
        if self._history and (home / "claim/.ready").exists():
            ran = (home / RAN).read_text() if (home / RAN).exists() else None
            self._history.note(delivered=uid, files=_files(home / "claim"), ran=ran)

    def _sweep(self):
        for home in self._folder.iterdir() if self._history else ():
            pod = self._history.state.lives.get(home.name)
            if pod and pod.ended and pod.ended < time.time() - _KEEP_SECONDS:
                shutil.rmtree(home, ignore_errors=True)


async def _feed(socket, process):
    try:
        async for message in socket:
            if message.type is WSMsgType.BINARY and message.data[:1] == _STDIN:
                process.stdin.write(message.data[1:])
    finally:
        process.stdin.close()


def _files(directory):
    """What a workload reads there. It reads again if another exec replaced the files meanwhile."""
    while True:
        version, found = (directory / "..data").readlink(), {}
        for folder, inside, names in os.walk(directory, followlinks=True):
            inside[:] = (name for name in inside if not name.startswith("."))
            for path in (Path(folder, name) for name in names if not name.startswith(".")):
                with suppress(FileNotFoundError):
                    found[str(path.relative_to(directory))] = path.read_text()
        if version == (directory / "..data").readlink():
            return found
