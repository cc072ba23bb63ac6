"""Lets urgent work go first, without starving the rest."""

import asyncio
import time

# Urgent work comes in runs, so a gap must last this long to count.
_GAP = 0.004
# The rest waits this long for a gap. A stream that has none still leaves the API server room,
_BRIEF = 0.1
# unless this much is urgent at once, or was within `_BRIEF`.
_BURST = 8
# After `_PATIENCE` seconds of a burst, the rest gets turns: this many more a second, each second.
# So a burst has the API server to itself, and a lasting load has to share it.
_PATIENCE = 3
_RAMP = 5
# Bursts with less than this between them are one load.
_REST = 1


class PriorityGate:
    def __init__(self, background_slots: int) -> None:
        self._slots = asyncio.Semaphore(background_slots)
        self._line = asyncio.Lock()
        self._urgent = 0
        self._run_began = self._run_ends = 0.0
        self._burst_began = self._burst_ends = 0.0

    @property
    def busy(self) -> bool:
        now = time.monotonic()
        return self._is_burst(now) or (self._is_running(now) and now < self._run_began + _BRIEF)

    def _is_running(self, now: float) -> bool:
        return self._urgent > 0 or now < self._run_ends

    def _is_burst(self, now: float) -> bool:
        return self._urgent >= _BURST or now < self._burst_ends

    def urgent_added(self) -> None:
        now = time.monotonic()
        if not self._is_running(now):
            self._run_began = now
        if not self._is_burst(now) and now > self._burst_ends + _REST:
            self._burst_began = now
        self._urgent += 1

    def urgent_done(self) -> None:
        now = time.monotonic()
        self._run_ends = now + _GAP
        if self._urgent >= _BURST:
            self._burst_ends = now + _BRIEF
        self._urgent -= 1

    async def turn(self) -> None:
        """Wait until a piece of background work may start. Call `turn_done` after it."""
        async with self._line:
            await self._slots.acquire()
            asked = time.monotonic()
            while self.busy:
                now = time.monotonic()
                overdue = now - self._burst_began - _PATIENCE
                if (now - asked) * _RAMP * overdue >= 1:
                    break
                in_burst = self._is_burst(now) and overdue < 1  # waking costs it time
                await asyncio.sleep(_BRIEF / 2 if in_burst else _GAP)

    def turn_done(self) -> None:
        self._slots.release()
