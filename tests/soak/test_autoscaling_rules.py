"""The checker's rules on an autoscaled pool, on doctored histories."""

import pytest

from tests.soak.checker.state import POD, SANDBOX
from tests.soak.story import READY, pooled


def aiming_at(size, members=1):
    """The pool's bounds are 1 and 2, in the second generation of its spec."""
    story = pooled().edit("pool", autoscaling={"maxReplicas": 2})
    for number in range(1, members):
        story.create(SANDBOX, f"box-{number}", owners=["pool"], status=READY)
        story.create(POD, f"pod-{number}", owners=[f"box-{number}"])
    status = {"observedGeneration": 2, "desiredReplicas": size, "readyReplicas": members}
    return story.edit("pool", status=status)


@pytest.mark.parametrize("size", [0, 1, 2, 3])
def test_a_size_outside_the_bounds_is_found(size):
    assert aiming_at(size).broken_rules() == (set() if size in (1, 2) else {"out of bounds"})


def test_a_new_minimum_must_hold_once_it_is_seen_or_at_rest():
    def raised():
        return aiming_at(1).edit("pool", replicas=2)

    assert raised().broken_rules() == set()
    seen = raised().edit("pool", status={"observedGeneration": 3})
    assert seen.broken_rules() == raised().rest().broken_rules() == {"out of bounds"}


@pytest.mark.parametrize("members", [1, 2, 3])
def test_at_rest_the_members_are_as_many_as_the_pool_aims_at(members):
    assert aiming_at(2, members).rest().broken_rules() == (set() if members == 2 else {"pool size"})
