"""Runs slow work beside the reconciles, such as probes and setups: one job for each Sandbox."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sandkeeper.controller.cluster import CachedCluster
from sandkeeper.kube.fair import FairSemaphore
from sandkeeper.policies.kinds import Sandbox

W = TypeVar("W")
R = TypeVar("R")


@dataclass
class Job(Generic[W, R]):
    what: W  # for its owner to tell whether it is still wanted
    since: float = field(default_factory=time.time)
    has_slot: bool = False
    task: asyncio.Task[R] = field(init=False)


class Jobs(Generic[W, R]):
    """A job's end wakes its Sandbox. A job that is dropped, or whose Sandbox goes, is cancelled."""

    def __init__(self, cluster: CachedCluster, at_once: int) -> None:
        self._queue, self._slots = cluster.queues.sandboxes, FairSemaphore(at_once)
        self._jobs = cluster.sandboxes.memo(Job[W, R], on_drop=lambda job: job.task.cancel())
        self.drop = self._jobs.drop

    def get(self, sandbox: Sandbox) -> Job[W, R] | None:
        return self._jobs.get(sandbox)

    def start(self, sandbox: Sandbox, what: W, work: Callable[[], Awaitable[R]]) -> None:
        async def run() -> R:
            async with self._slots.slot(sandbox.namespace):
                job.has_slot = True
                result = await work()
            self._queue.add(sandbox.key)
            return result

        job = Job[W, R](what)
        job.task = asyncio.create_task(run(), context=Context())
        self._jobs[sandbox] = job
