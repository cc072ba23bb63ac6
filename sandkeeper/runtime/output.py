"""Carries a command's output to its readers, in bounded memory.

A command waits for a slow reader, so that reader gets everything. It does not wait for one that has
gone or has stopped reading: that one keeps the latest output, and is told how much it has missed.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_KEPT_BYTES = 128 * 1024
_KEPT_CHUNKS = 512
_READ_BYTES = 64 * 1024
_STALL_SECONDS = 30
# A process that the command leaves behind, such as a `tee`, may hold its pipes. It has this long to
# finish, and may print this much.
_LINGER_SECONDS, _LINGER_BYTES = 1, 1 << 20


class Reader:
    def __init__(self, on_room: Callable[[], None]) -> None:
        self._chunks: deque[tuple[str, bytearray]] = deque()
        self._size = self._missed = 0
        self._on_room, self._changed = on_room, asyncio.Event()
        self.is_away = True
        self.has_all = False

    @property
    def is_full(self) -> bool:
        return self._size >= _KEPT_BYTES or len(self._chunks) >= _KEPT_CHUNKS

    async def take(self) -> tuple[str, bytes | bytearray] | None:
        """The next piece and the name of its stream, or None at the end."""
        self.is_away = False
        while not self._chunks:
            if self.has_all:
                return None
            self._changed.clear()
            await self._changed.wait()
        if missed := self._missed:
            self._missed = 0
            stream = "pty" if self._chunks[0][0] == "pty" else "stderr"
            return stream, f"[{missed} bytes of output that nobody read were dropped]\r\n".encode()
        chunk = self._chunks.popleft()
        self._size -= len(chunk[1])
        self._on_room()
        return chunk

    def add(self, stream: str, data: bytes) -> None:
        while self.is_away and self.is_full:
            dropped = len(self._chunks.popleft()[1])
            self._size, self._missed = self._size - dropped, self._missed + dropped
        last = self._chunks[-1] if self._chunks else None
        if last and last[0] == stream and len(last[1]) + len(data) <= _READ_BYTES:
            last[1].extend(data)
        else:
            self._chunks.append((stream, bytearray(data)))
        self._size += len(data)
        self._changed.set()

    def end(self) -> None:
        self.has_all = True
        self._changed.set()


class Output:
    def __init__(self, streams: dict[int, str], on_data: Callable[[], None]) -> None:
        """It takes over the descriptors, which are the keys of `streams`."""
        self._streams, self._on_data = streams, on_data
        self._loop = asyncio.get_running_loop()
        self._unread = Reader(self._regulate)  # it gets the output while nobody is attached
        self._attached: list[Reader] = []
        self._stall: asyncio.TimerHandle | None = None
        self._is_paused = self._has_ended = False
        self._last_bytes: int | None = None  # how many more are read, once the command has exited
        self.never_drops = False
        for descriptor in streams:
            os.set_blocking(descriptor, False)
            self._loop.add_reader(descriptor, self._read, descriptor)

    @contextmanager
    def reader(self) -> Iterator[Reader]:
        """The first reader starts with what nobody has read. A further one starts from now."""
        reader = Reader(self._regulate) if self._attached else self._unread
        reader.is_away, reader.has_all = False, self._has_ended
        self._attached.append(reader)
        try:
            yield reader
        finally:
            self._attached.remove(reader)
            reader.is_away = True
            if not self._attached:
                self._unread = reader
            self._regulate()

    def finish(self) -> None:
        """The command has exited. What others print later is discarded, so that they run on."""
        self._drain()
        if self._streams:
            self._last_bytes = _LINGER_BYTES
            self._regulate()
            self._loop.call_later(_LINGER_SECONDS, self._end)
        else:
            self._end()

    def _end(self) -> None:
        self._has_ended = True
        for reader in self._attached:
            reader.end()
        self._regulate()

    def _drain(self) -> None:
        for descriptor in list(self._streams):
            room = 1 << 20  # the most that a pipe can hold
            while room > 0 and (size := self._read(descriptor)):
                room -= size

    def _read(self, descriptor: int) -> int:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:  # how a terminal says that it has closed
            data = b""
        if data:
            self._on_data()
            for reader in () if self._has_ended else self._attached or [self._unread]:
                reader.add(self._streams[descriptor], data)
            self._regulate()
        else:
            self._loop.remove_reader(descriptor)
            del self._streams[descriptor]
            os.close(descriptor)
        if self._last_bytes is not None:
            self._last_bytes -= len(data)
            if self._last_bytes <= 0 or not self._streams:
                self._end()
        return len(data)

    def _regulate(self) -> None:
        runs = not self._has_ended and self._last_bytes is None
        waits = runs and any(r.is_full and not r.is_away for r in self._attached)
        if waits == self._is_paused:
            return
        self._is_paused = waits
        for descriptor in self._streams:
            if waits:
                self._loop.remove_reader(descriptor)
            else:
                self._loop.add_reader(descriptor, self._read, descriptor)
        if self._stall:
            self._stall.cancel()
        if waits and not self.never_drops:
            self._stall = self._loop.call_later(_STALL_SECONDS, self._stop_waiting)

    def _stop_waiting(self) -> None:
        for reader in self._attached:
            reader.is_away = reader.is_away or reader.is_full
        self._regulate()
