"""The checker's rules on a policy's lifetimes and activity rules, on doctored histories."""

import pytest

from tests.soak.checker.deadlines import EXTEND_BY, HEARTBEAT
from tests.soak.checker.policies import (
    AUDITED_SECONDS,
    CAPPED,
    DEFAULT_SECONDS,
    IDLE_SECONDS,
    MAX_SECONDS,
    WATCHED,
)
from tests.soak.story import governed, not_ready, stamp

DEFAULT, MAXIMUM = 100 + DEFAULT_SECONDS, 100 + MAX_SECONDS
PAUSE, DELETE = IDLE_SECONDS["pauseSandbox"], IDLE_SECONDS["deleteSandbox"]


def opted_out():
    return governed(CAPPED, ttl={"seconds": 1, "startPolicy": "never"})


def extended(by):
    return governed(CAPPED).edit("claim", annotations={EXTEND_BY: str(by)})


@pytest.mark.parametrize(
    ("make", "target", "deadline"),
    [
        pytest.param(lambda: governed(CAPPED), "claim", DEFAULT, id="default"),
        pytest.param(lambda: extended(5), "claim", DEFAULT + 5, id="default-extended"),
        pytest.param(lambda: governed(CAPPED, ttl={"seconds": 20}), "claim", 120, id="own-ttl"),
        pytest.param(opted_out, "claim", MAXIMUM, id="maximum"),
        pytest.param(lambda: extended(999), "claim", MAXIMUM, id="maximum-over-an-extension"),
        pytest.param(opted_out, "box", MAXIMUM, id="maximum-of-the-sandbox"),
        pytest.param(opted_out, "pod", MAXIMUM, id="maximum-of-the-pod"),
        pytest.param(lambda: governed(WATCHED), "claim", 100 + DELETE, id="idle"),
    ],
)
def test_a_policy_ends_nothing_before_its_time(make, target, deadline):
    for early in (100 + AUDITED_SECONDS, deadline - 0.1):
        assert make().at(early).delete(target).broken_rules() == {"deleted early"}
    assert make().at(deadline).delete(target).broken_rules() == set()


@pytest.mark.parametrize(
    ("act", "active"),
    [
        pytest.param(lambda story: story, 100, id="from-the-claim"),
        pytest.param(lambda story: story.note(worked="box"), 110, id="work"),
        pytest.param(
            lambda s: s.edit("claim", annotations={HEARTBEAT: stamp(110)}), 110, id="beat"
        ),
    ],
)
def test_a_policy_pauses_nothing_before_its_time(act, active):
    def paused_at(time):
        story = act(governed(WATCHED).at(110))
        return story.at(time).edit("box", operatingMode="Suspended").broken_rules()

    assert paused_at(active + PAUSE - 0.1) == {"paused early"}
    assert paused_at(active + PAUSE) == set()


def test_a_policy_does_not_act_on_what_it_does_not_match():
    assert governed("other").at(999).delete("claim").broken_rules() == {"deleted early"}
    paused = governed(CAPPED).at(999).edit("box", operatingMode="Suspended")
    assert paused.broken_rules() == {"paused early"}


@pytest.mark.parametrize(
    ("make", "deadline"), [(lambda: governed(CAPPED), DEFAULT), (opted_out, MAXIMUM)]
)
def test_a_lifetime_that_is_not_enforced_is_found(make, deadline):
    assert make().at(deadline - 1).rest().broken_rules() == set()
    assert make().at(deadline).rest().broken_rules() == {"overdue"}


def test_a_claim_that_the_maximum_left_behind_is_found():
    story = opted_out().at(MAXIMUM).delete("box", "pod")

    story.edit("claim", status=not_ready("SandboxMissing")).rest()

    assert story.broken_rules() == {"overdue"}
