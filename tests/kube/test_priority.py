"""When background work gets its turn, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from sandkeeper.kube import priority as module
from sandkeeper.kube.priority import PriorityGate


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)

    async def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(module, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return clock


def seconds_for(turns, gate, clock):
    async def take():
        for _ in range(turns):
            await gate.turn()
            gate.turn_done()

    start = clock.now
    asyncio.run(take())
    return clock.now - start


def with_urgent(count):
    gate = PriorityGate(background_slots=4)
    for _ in range(count):
        gate.urgent_added()
    return gate


@pytest.mark.parametrize(
    ("urgent", "turns", "least", "most"),
    [
        pytest.param(0, 1000, 0, 0, id="idle"),
        pytest.param(1, 1, 0.1, 0.11, id="one-claim-goes-first"),
        pytest.param(7, 1000, 0.1, 0.11, id="a-stream-with-no-lull-holds-no-refill-up"),
        pytest.param(300, 1, 3, 4, id="a-burst-is-alone"),
        pytest.param(300, 1000, 20, 30, id="a-lasting-crowd-shares"),
    ],
)
def test_the_wait_for_turns(clock, urgent, turns, least, most):
    assert least <= seconds_for(turns, with_urgent(urgent), clock) <= most


def test_bursts_that_follow_closely_share_like_a_lasting_crowd(clock):
    gate = PriorityGate(background_slots=4)
    for _ in range(30):
        for step, seconds in ((gate.urgent_added, 2), (gate.urgent_done, 0.2)):
            for _ in range(10):
                step()
            clock.now += seconds
    for _ in range(10):
        gate.urgent_added()

    assert seconds_for(100, gate, clock) < 1


def test_a_burst_in_the_middle_of_a_stream_is_alone_too(clock):
    gate = with_urgent(1)
    clock.now += 600
    for _ in range(300):
        gate.urgent_added()

    assert seconds_for(1, gate, clock) >= 3

    for _ in range(300):
        gate.urgent_done()
    assert seconds_for(1000, gate, clock) <= 0.11
