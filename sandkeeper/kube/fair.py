"""A limited number of slots, which namespaces take in turns."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


def may_take(held: int, free: int) -> bool:
    """Whether a namespace that holds this many slots may have one more.

    Alone, a namespace gets three quarters of the slots. If all its work hangs, the rest are
    therefore still free for the others.
    """
    return held < 3 * free


class FairSemaphore:
    """A freed slot goes to the waiting namespace that holds the fewest, in turns among equals."""

    def __init__(self, slots: int) -> None:
        self._free = slots
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def slot(self, namespace: str, *, first: bool = False) -> AsyncIterator[None]:
        """With `first`, the caller goes ahead of the others that wait in its own namespace."""
        if namespace not in self._waiting and may_take(self._held[namespace], self._free):
            self._take(namespace)
        else:
            await self._wait(namespace, first)
        try:
            yield
        finally:
            self._release(namespace)

    async def _wait(self, namespace: str, first: bool) -> None:
        granted = asyncio.get_running_loop().create_future()
        line = self._waiting.setdefault(namespace, deque())
        (line.appendleft if first else line.append)(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():  # the slot came at the same moment
                self._release(namespace)
            raise

    def _take(self, namespace: str) -> None:
        self._free -= 1
        self._held[namespace] += 1

    def _release(self, namespace: str) -> None:
        self._free += 1
        self._held[namespace] -= 1
        if not self._held[namespace]:
            del self._held[namespace]
        while self._waiting:
            chosen = min(self._waiting, key=self._held.__getitem__)
            if not may_take(self._held[chosen], self._free):
                return
            line = self._waiting.pop(chosen)
            granted = line.popleft()
            if line:
                self._waiting[chosen] = line  # behind the other namespaces
            if not granted.cancelled():
                self._take(chosen)
                granted.set_result(None)
