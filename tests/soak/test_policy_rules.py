"""The checker's rules on a policy's lifetimes and activity rules, on doctored histories."""

import pytest

from tests.soak.administrator import (
    AUDITED_SECONDS,
    DEFAULT_SECONDS,
    IDLE_SECONDS,
    MAX_SECONDS,
    lifetimes,
    rules,
    selecting,
)
from tests.soak.checker.deadlines import EXTEND_BY, HEARTBEAT
from tests.soak.checker.policies import CAPPED, LABEL, WATCHED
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


def added(**spec):
    """At 500 s, a new policy selects a Sandbox that was claimed at 100 s."""
    return governed("edited").at(500).policy("new", match=selecting(LABEL, "edited"), **spec)


def pause(story):
    return story.edit("box", operatingMode="Suspended")


def delete(story):
    return story.delete("claim")


def pauses(seconds):
    return {"activityRules": rules(pauseSandbox=seconds)}


def deletes(seconds):
    return {"activityRules": rules(deleteSandbox=seconds)}


@pytest.mark.parametrize(
    ("spec", "edit", "act", "deadline"),
    [
        pytest.param(pauses(20), None, pause, 520, id="a-new-rule-waits-out-its-period"),
        pytest.param(deletes(20), None, delete, 520, id="so-does-one-that-deletes"),
        pytest.param(pauses(20) | {"graceSeconds": 50}, None, pause, 550, id="a-pause-has-grace"),
        pytest.param(pauses(900), pauses(20), pause, 530, id="a-tighter-rule-waits-again"),
        pytest.param(pauses(20), pauses(40), pause, 540, id="a-looser-one-does-not"),
        pytest.param(deletes(900), pauses(20), pause, 530, id="another-effect-is-a-new-rule"),
        pytest.param(lifetimes(8, 16) | {"graceSeconds": 50}, None, delete, 550, id="maximum"),
        pytest.param(
            lifetimes(8, 900) | {"graceSeconds": 50}, lifetimes(8, 16), delete, 560, id="tighter"
        ),
        pytest.param(lifetimes(8, 420), lifetimes(8, 450), delete, 550, id="looser"),
        pytest.param(lifetimes(8, 900), None, delete, 1000, id="no-default-for-an-older-claim"),
    ],
)
def test_an_edited_policy_ends_nothing_before_its_time(spec, edit, act, deadline):
    def broken_at(time):
        story = added(**spec)
        if edit:
            story.at(510).policy("new", **edit)
        return act(story.at(time)).broken_rules()

    assert broken_at(deadline - 0.1) == {"paused early" if act is pause else "deleted early"}
    assert broken_at(deadline) == set()


@pytest.mark.parametrize(
    ("removed", "deleted", "broken"),
    [(519, 521, {"deleted early"}), (521, 522, set()), (521, 582, {"deleted early"})],
)
def test_a_removed_policy_ends_only_what_was_due_and_on_its_way(removed, deleted, broken):
    story = added(**deletes(20)).at(removed).delete("new")

    assert story.at(deleted).delete("claim").broken_rules() == broken


def test_a_new_maximum_is_enforced_once_its_grace_is_over():
    assert added(graceSeconds=50, **lifetimes(8, 16)).at(549).rest().broken_rules() == set()
    assert added(graceSeconds=50, **lifetimes(8, 16)).at(550).rest().broken_rules() == {"overdue"}


def test_an_edit_that_the_controller_never_saw_is_found():
    assert added(**pauses(20)).edit("new", **pauses(30)).rest().broken_rules() == {"unserved"}
