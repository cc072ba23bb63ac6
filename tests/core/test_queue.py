"""The work queue."""

import asyncio
import math
import time

import pytest

from sandkeeper.controller.queue import Queue, Retry
from sandkeeper.controller.reconcilers import in_turns
from sandkeeper.controller.scheduler import Priority, Scheduler
from sandkeeper.kube.errors import ApiError, Conflict
from sandkeeper.kube.store import WRITTEN

A, B = ("n", "a"), ("n", "b")


def reconciles(count, handle, prepare, priority_of=lambda key: Priority.BACKGROUND):
    """Run a queue for `count` reconciles. Return the key of each, and whether it ran as urgent."""

    async def run():
        scheduler, seen, done = Scheduler(8), [], asyncio.Event()

        async def noting(key):
            seen.append((key, scheduler.allowance(key[0]) < math.inf))
            if len(seen) == count:
                done.set()
            return await handle(queue, key, len(seen))

        queue = Queue("test", scheduler, 4, priority_of)
        queue.serve(noting)
        prepare(queue)
        scheduler.start()
        await asyncio.wait_for(done.wait(), 60)
        queue.stop()
        return seen

    return asyncio.run(run())


def urgent_if(holds):
    return Priority.WAITING if holds else Priority.BACKGROUND


def test_wakes_during_a_reconcile_make_one_more_reconcile_after_it():
    steps = []

    async def handle(queue, key, number):
        steps.append("start")
        if number == 1:
            queue.add(key)
            queue.add(key)
            await asyncio.sleep(0.01)
        steps.append("end")

    # Urgency is judged when a key joins again, not when it was woken.
    seen = reconciles(2, handle, lambda queue: queue.add(A), lambda key: urgent_if("end" in steps))

    assert seen == [(A, False), (A, True)]
    assert steps == ["start", "end"] * 2


@pytest.mark.parametrize("error", [KeyError(), ApiError(500, ""), Conflict(409, ""), Retry(None)])
def test_a_reconcile_that_raises_is_tried_again_and_stops_no_other(error):
    async def handle(_queue, key, _number):
        if key == A:
            raise error

    seen = reconciles(4, handle, lambda queue: [queue.add(A), queue.add(B)])

    assert sorted(key for key, _ in seen) == [A, A, A, B]


@pytest.mark.parametrize("asked", [False, True])
def test_a_timer_never_fires_early_and_is_urgent_only_if_asked(asked):
    times = []

    async def handle(_queue, _key, _number):
        times.append(time.time())
        return times[0] + 0.02

    assert reconciles(2, handle, lambda queue: queue.add(A), lambda key: urgent_if(asked))[1] == (
        A,
        asked,
    )
    assert times[1] >= times[0] + 0.02


def test_costly_objects_of_one_namespace_go_one_at_a_time():
    running, seen_with = set(), {}

    async def handle(key):
        running.add(key)
        seen_with[key] = set(running)
        await asyncio.sleep(0.01)
        running.remove(key)

    async def run():
        await asyncio.gather(*map(in_turns(handle, lambda key: True), (A, B, ("other", "c"))))

    asyncio.run(run())

    assert A in seen_with["other", "c"]
    assert A not in seen_with[B]


@pytest.mark.parametrize(
    ("error", "priority", "urgent"),
    [
        pytest.param(Retry(None), Priority.WAITING, False, id="a-refusal-is-not-urgent"),
        pytest.param(Conflict(409, ""), Priority.WAITING, True, id="a-lost-race-still-is"),
        pytest.param(Retry(None), Priority.DEADLINE, True, id="and-so-is-a-deadline"),
    ],
)
def test_the_priority_of_a_retry(error, priority, urgent):
    async def handle(_queue, _key, _number):
        raise error

    seen = reconciles(2, handle, lambda queue: queue.add(A), lambda key: priority)

    assert seen == [(A, True), (A, urgent)]


async def nothing(_queue, _key, _number):
    return None


def test_the_highest_priority_wins_and_a_key_with_nothing_to_do_gets_no_reconcile():
    def prepare(queue):
        queue.add(("n", "absent"))
        queue.add(A)
        queue.add(B)
        queue.add(B, due=True)
        queue.add(B)

    seen = reconciles(2, nothing, prepare, {A: Priority.BACKGROUND, B: Priority.BACKGROUND}.get)

    assert [key for key, _ in seen] == [B, A]


@pytest.mark.parametrize("delays", [(3600, 0.01), (0.01, 3600)])
def test_the_earliest_time_wins(delays):
    seen = reconciles(1, nothing, lambda queue: [queue.add(A, after) for after in delays])

    assert seen == [(A, False)]


@pytest.mark.parametrize(("causes", "second"), [(["7"], B), (["7", "8"], A), (["7", ""], A)])
def test_a_reconcile_is_repeated_for_any_change_but_its_own_write(causes, second):
    async def handle(queue, key, number):
        if number == 1:
            for cause in causes:  # the watch can bring a write before its reply does
                queue.add(A, cause=cause)
            WRITTEN.get().add("7")
            queue.add(B, 0.05)

    assert reconciles(2, handle, lambda queue: queue.add(A))[1][0] == second
