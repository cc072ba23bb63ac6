"""The work queue."""

import asyncio
import time

import pytest

from sandkeeper.kube.errors import ApiError, Conflict
from sandkeeper.kube.queue import Queue, Retry
from sandkeeper.kube.scheduler import PriorityGate

A, B = ("n", "a"), ("n", "b")


def passes(count, handle, prepare, is_urgent=lambda key: False):
    """Run a queue for `count` passes. Return the key of each, and whether it ran as urgent."""

    async def run():
        gate, seen, done = PriorityGate(background_slots=4), [], asyncio.Event()

        async def noting(key):
            seen.append((key, gate.busy))
            if len(seen) == count:
                done.set()
            return await handle(queue, key, len(seen))

        queue = Queue("test", noting, gate, workers=4, is_urgent=is_urgent)
        prepare(queue)
        running = asyncio.create_task(queue.run())
        await asyncio.wait_for(done.wait(), 60)
        running.cancel()
        return seen

    return asyncio.run(run())


def test_wakes_during_a_pass_make_one_more_pass_after_it():
    steps = []

    async def handle(queue, key, number):
        steps.append("start")
        if number == 1:
            queue.add(key)
            queue.add(key)
            await asyncio.sleep(0.01)
        steps.append("end")

    # Urgency is judged when a key joins again, not when it was woken.
    seen = passes(2, handle, lambda queue: queue.add(A), is_urgent=lambda key: "end" in steps)

    assert seen == [(A, False), (A, True)]
    assert steps == ["start", "end"] * 2


@pytest.mark.parametrize("error", [KeyError(), ApiError(500, ""), Conflict(409, ""), Retry(None)])
def test_a_pass_that_raises_is_tried_again_and_stops_no_other(error):
    async def handle(_queue, key, _number):
        if key == A:
            raise error

    seen = passes(4, handle, lambda queue: [queue.add(A), queue.add(B)])

    assert sorted(key for key, _ in seen) == [A, A, A, B]


@pytest.mark.parametrize("asked", [False, True])
def test_a_timer_never_fires_early_and_is_urgent_only_if_asked(asked):
    times = []

    async def handle(_queue, _key, _number):
        times.append(time.time())
        return times[0] + 0.02

    assert passes(2, handle, lambda queue: queue.add(A), lambda key: asked)[1] == (A, asked)
    assert times[1] >= times[0] + 0.02


@pytest.mark.parametrize("holds_others", [False, True])
def test_urgent_work_holds_background_work_only_if_asked_and_never_for_ever(holds_others):
    async def run():
        gate, background_ran = PriorityGate(background_slots=4), asyncio.Event()

        async def until_the_other_has_run(_key):
            await background_ran.wait()

        urgent = Queue(
            "a", until_the_other_has_run, gate, 4, lambda key: True, holds_others=holds_others
        )
        urgent.add(A)
        running = asyncio.create_task(urgent.run())
        held = gate.busy
        await asyncio.wait_for(gate.turn(), 60)
        background_ran.set()
        running.cancel()
        return held

    assert asyncio.run(run()) == holds_others
