"""Makes namespaces take turns, so that one namespace's reviews cannot delay another's.

The webhook has one thread. Three rules share that thread, the memory and the API server:

- A namespace has at most 8 reviews in progress, and so at most 8 lookups or dry runs.
- Only one of those reviews may have a large body, and all namespaces together may have 3. A review
  that waits has not read its body yet, so the body takes none of our memory.
- A review that has computed for 2 ms rests for as long as it has computed. A namespace's reviews
  rest one after another, so together they get about half of the thread.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

import gevent
from gevent.lock import Semaphore

LARGE_BYTES = 64 * 1024
_REVIEWS_PER_NAMESPACE = 8
_LARGE_REVIEWS = 3
_SLICE_SECONDS = 0.002


class Busy(Exception):
    """A review's turn did not come in time."""


class _Share:
    """One namespace's limits. It exists for as long as a review refers to it."""

    def __init__(self) -> None:
        self.reviews = Semaphore(_REVIEWS_PER_NAMESPACE)
        self.large = Semaphore(1)
        self.resting = Semaphore(1)


class Pacer:
    """Call it often during long work. It rests once the work has used up its time slice."""

    def __init__(self, share: _Share) -> None:
        self._share, self._loop = share, gevent.get_hub().loop
        self._start_slice()

    def __call__(self) -> None:
        if self._loop.now() != self._loop_time:  # the work has waited for something meanwhile
            self._start_slice()
        elif (used := time.thread_time() - self._started) > _SLICE_SECONDS:
            with self._share.resting:
                gevent.sleep(used)
            self._start_slice()

    def _start_slice(self) -> None:
        self._loop_time, self._started = self._loop.now(), time.thread_time()


class Turns:
    def __init__(self) -> None:
        self._shares: WeakValueDictionary[str, _Share] = WeakValueDictionary()
        self._large = Semaphore(_LARGE_REVIEWS)

    @contextmanager
    def turn(self, namespace: str, body_bytes: int, seconds: float) -> Iterator[Pacer]:
        """Wait for up to `seconds`, and raise Busy after that."""
        share = self._shares.setdefault(namespace, _Share())
        # A namespace has only one review in the common queue, which makes that queue round-robin.
        large = [share.large, self._large] if body_bytes > LARGE_BYTES else []
        deadline = time.monotonic() + seconds
        with ExitStack() as held:
            for limit in (*large, share.reviews):
                if not limit.acquire(timeout=max(deadline - time.monotonic(), 0)):
                    raise Busy
                held.callback(limit.release)
            pause = Pacer(share)
            yield pause
            pause()
