from contextlib import ExitStack

import pytest

from sandkeeper.webhook.turns import LARGE_BYTES, Busy, Turns

LARGE = LARGE_BYTES + 1


@pytest.fixture
def start():
    """Start a review that lasts until the end of the test. Raises Busy if it would have to wait."""
    turns = Turns()
    with ExitStack() as running:
        yield lambda namespace, size=100: running.enter_context(turns.turn(namespace, size, 0))


def test_a_namespace_at_its_limit_keeps_no_other_waiting(start):
    for _ in range(8):
        start("busy")

    with pytest.raises(Busy):
        start("busy")
    assert start("other")


def test_large_bodies_are_limited_for_each_namespace_and_in_all(start):
    start("a", LARGE)
    with pytest.raises(Busy):
        start("a", LARGE)
    start("b", LARGE)
    start("c", LARGE)

    with pytest.raises(Busy):
        start("d", LARGE)
    assert start("a")
    assert start("d")
