"""Which work starts next, on a clock that the test moves."""

import asyncio
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from sandkeeper.controller import scheduler as module
from sandkeeper.controller.scheduler import Lane, Priority, Scheduler
from sandkeeper.kube.fair import FairSemaphore


class Bench:
    """A scheduler with 8 slots, whose work runs until the test ends it."""

    def __init__(self):
        self.now, self.running, self._lanes, self._count = 0, [], {}, 0
        self._priorities, self._done = {}, []
        self.scheduler = Scheduler(8)

    def add(self, namespace, priority, count=1):
        lane = self._lanes.setdefault(namespace, Lane(namespace, self._start, workers=100))
        for _ in range(count):
            self._count += 1
            self._priorities[namespace, str(self._count)] = priority
            self.scheduler.add(lane, (namespace, str(self._count)), priority)

    def _start(self, key, done):
        self.running.append((key[0], self._priorities[key]))
        self._done.append(done)

    def finish(self, position=0):
        namespace, priority = self.running.pop(position)
        self._done.pop(position)()
        return namespace, priority

    def wait(self, seconds):
        self.now += seconds
        self.scheduler.start()


@pytest.fixture
def bench(monkeypatch):
    loop = SimpleNamespace(call_later=lambda *_: None)
    monkeypatch.setattr(module, "asyncio", SimpleNamespace(get_running_loop=lambda: loop))
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: made.now))
    made = Bench()
    made.scheduler.start()
    return made


@pytest.mark.parametrize("priority", Priority)
def test_a_flood_whose_work_hangs_leaves_room_for_another_namespace(bench, priority):
    bench.add("flood", priority, 400)

    bench.add("other", priority)

    assert ("other", priority) in bench.running


def test_a_deadline_never_waits_for_claims_nor_a_claim_for_deadlines(bench):
    bench.add("home", Priority.WAITING, 400)
    bench.add("home", Priority.DEADLINE, 400)

    assert Counter(bench.running) == {("home", Priority.WAITING): 6, ("home", Priority.DEADLINE): 6}


def test_namespaces_that_all_flood_get_equal_turns(bench):
    for namespace in "abcdefghijkl":
        bench.add(namespace, Priority.WAITING, 400)

    turns = Counter(bench.finish()[0] for _ in range(1200))

    assert len(turns) == 12
    assert max(turns.values()) - min(turns.values()) <= 8


@pytest.mark.parametrize(
    ("waited", "running"), [(0, 0), (0.09, 0), (0.1, 1), (3.9, 1), (4.1, 3), (60, 3)]
)
def test_background_work_yields_to_a_claim_but_is_not_starved(bench, waited, running):
    bench.add("home", Priority.WAITING)
    bench.add("home", Priority.BACKGROUND, 10)

    bench.wait(waited)

    assert bench.running.count(("home", Priority.BACKGROUND)) == running


@pytest.mark.parametrize(("waited", "running"), [(0.2, 0), (3.9, 0), (4.1, 10)])
def test_background_work_stays_out_of_a_burst_but_is_not_starved(bench, waited, running):
    bench.add("home", Priority.WAITING, 5)
    bench.add("home", Priority.BACKGROUND, 10)

    bench.wait(waited)

    assert bench.running.count(("home", Priority.BACKGROUND)) == running


@pytest.mark.parametrize(("gap", "running"), [(0.5, 12), (1.5, 0)])
def test_new_background_work_does_not_wait_again_under_a_lasting_load(bench, gap, running):
    bench.add("home", Priority.WAITING, 5)
    bench.wait(10)
    bench.finish()
    bench.wait(gap)
    bench.add("home", Priority.WAITING)

    bench.add("home", Priority.BACKGROUND, 20)

    assert bench.running.count(("home", Priority.BACKGROUND)) == running


def test_lasting_loads_leave_other_namespaces_their_turns_at_background_work(bench):
    for namespace in "ab":
        bench.add(namespace, Priority.WAITING if namespace == "a" else Priority.DEADLINE, 5)
    bench.wait(10)
    for namespace in "ab":
        bench.add(namespace, Priority.BACKGROUND, 400)
    bench.add("other", Priority.BACKGROUND)
    bench.wait(1)

    assert ("other", Priority.BACKGROUND) in bench.running


def test_a_burst_holds_back_only_its_own_namespace(bench):
    bench.add("flood", Priority.WAITING, 5)
    bench.add("home", Priority.BACKGROUND)

    bench.wait(0.2)

    assert ("home", Priority.BACKGROUND) in bench.running


def test_background_work_starts_as_soon_as_nothing_is_urgent(bench):
    bench.add("home", Priority.WAITING)
    bench.add("home", Priority.BACKGROUND)

    bench.finish()

    assert bench.running == [("home", Priority.BACKGROUND)]


@pytest.mark.parametrize("seed", range(20))
def test_all_work_runs_once_and_within_its_slots(bench, seed):
    chance, added, finished = random.Random(seed), Counter(), Counter()
    for _ in range(500):
        if bench.running and chance.random() < 0.6:
            finished[bench.finish(chance.randrange(len(bench.running)))] += 1
        else:
            work, count = (
                (chance.choice("abc"), chance.choice(list(Priority))),
                chance.randint(1, 9),
            )
            bench.add(*work, count)
            added[work] += count
        bench.wait(chance.random() / 20)
        in_use = Counter(priority for _, priority in bench.running)
        assert max(in_use[Priority.DEADLINE], in_use[Priority.WAITING]) <= 8
        # Only a load that has lasted 4 s lets a namespace run background work without a slot.
        assert in_use[Priority.BACKGROUND] <= 4 or bench.now > 4
        assert max(bench.running.count((each, Priority.BACKGROUND)) for each in "abc") <= 12
    while bench.running:
        finished[bench.finish()] += 1
        bench.wait(0.1)  # as the scheduler's timer would, once a burst has run out

    assert finished == added


def test_a_semaphore_keeps_room_for_others_and_loses_no_slot_to_a_cancelled_waiter():
    async def run():
        slots, inside = FairSemaphore(4), Counter()

        async def hang(namespace):
            async with slots.slot(namespace):
                inside[namespace] += 1
                await asyncio.Event().wait()

        async def settled(*namespaces):
            inside.clear()
            tasks = [asyncio.create_task(hang(namespace)) for namespace in namespaces]
            await asyncio.sleep(0)
            seen = dict(inside)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            return seen

        return [await settled(*["flood"] * 50, "other"), await settled(*"abcde")]

    assert asyncio.run(run()) == [{"flood": 3, "other": 1}, dict.fromkeys("abcd", 1)]
