"""Whether the sandbox is in use. It is worked out when the probe asks, so idling costs nothing."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sandkeeper.runtime import sockets
from sandkeeper.runtime.commands import Commands

# A terminal, a kernel or a server that takes more of a CPU than this is working.
_WORKING_SHARE = 0.05
_SHORTEST_SAMPLE_SECONDS = 1


class Activity:
    def __init__(self, commands: Commands) -> None:
        self._commands, self._calls = commands, 0
        self._sampled_at, self._cpu_seconds = time.monotonic(), 0.0

    @contextmanager
    def call(self, *, is_work: bool) -> Iterator[None]:
        """A call that only waits for events counts when it begins and ends, and not between."""
        self._commands.touch()
        self._calls += is_work
        try:
            yield
        finally:
            self._calls -= is_work
            self._commands.touch()

    def report(self) -> dict[str, object]:
        busy = not self._commands.is_frozen and (self._commands_are_busy() or self._calls > 0)
        if busy:
            self._commands.touch()
        return {"idleSeconds": time.monotonic() - self._commands.last_active, "busy": busy}

    def _commands_are_busy(self) -> bool:
        families = {mark: found for mark, found in self._commands.families().items() if mark}
        self._sample(sum(each.cpu_ticks for found in families.values() for each in found))
        if not families:
            return False
        orders = {each.mark: each.order for each in self._commands.running.values()}
        held = {mark: sockets.held_by(p.pid for p in found) for mark, found in families.items()}
        table = list(sockets.tcp())
        listeners = {each.inode for each in table if each.state == sockets.LISTENING}
        for mark, inodes in held.items():
            order = orders.get(mark)
            if order and (order.terminal or order.is_kernel):
                continue
            # An agent such as gpg's, which a command has left behind, listens on a file.
            if not inodes & (listeners if order else listeners | sockets.unix_listeners()):
                return True
        return _has_clients(table, set().union(*held.values()))

    def _sample(self, ticks: int) -> None:
        now, seconds = time.monotonic(), ticks / os.sysconf("SC_CLK_TCK")
        elapsed = now - self._sampled_at
        if seconds - self._cpu_seconds > _WORKING_SHARE * max(elapsed, _SHORTEST_SAMPLE_SECONDS):
            self._commands.touch()
        self._sampled_at, self._cpu_seconds = now, seconds


def _has_clients(table: list[sockets.Socket], ours: set[int]) -> bool:
    """Whether a command's server has a connection from anybody but the commands themselves."""
    own = [each for each in table if each.inode in ours]
    ports = {each.local[1] for each in own if each.state == sockets.LISTENING}
    links = {(each.local, each.remote) for each in own if each.state == sockets.ESTABLISHED}
    return any(local[1] in ports and (remote, local) not in links for local, remote in links)
