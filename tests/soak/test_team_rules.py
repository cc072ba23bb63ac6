"""The checker's rules on the concurrency limit, on histories made by hand."""

import pytest

from tests.soak.administrator import selecting
from tests.soak.checker import teams
from tests.soak.checker.state import CLAIM, POD, SANDBOX
from tests.soak.story import READY, Story, not_ready

OVER = {"over the limit"}


def limit(story, most):
    match = selecting(teams.LIMITED, "true")
    return story.policy("limit", match=match, concurrency=[{"maxRunning": most}])


def start(story, called, *, served=True):
    pod = {"metadata": {"labels": {teams.LIMITED: "true"}}}
    story.create(CLAIM, called)
    story.create(SANDBOX, f"box-{called}", owners=[called], podTemplate=pod, status=READY)
    story.create(POD, f"pod-{called}", owners=[f"box-{called}"], status={"podIP": called})
    shown = {"sandbox": {"name": f"box-{called}", "podIPs": [called]}}
    return story.edit(called, status=shown | READY) if served else story


def full():
    """The claims "a" and "b" have the two places."""
    return start(start(limit(Story(), 2), "a"), "b")


def test_one_pod_more_than_the_limit_is_found():
    assert full().broken_rules() == set()
    assert start(full(), "c").broken_rules() == OVER


@pytest.mark.parametrize(
    ("at", "stopped", "broken"), [(29, False, OVER), (29, True, set()), (30, False, set())]
)
def test_a_pod_holds_its_place_until_it_has_stopped_or_its_grace_is_over(at, stopped, broken):
    story = full().user_deletes("a").delete("box-a").edit("pod-a", terminating=30).at(at)
    if stopped:
        story.delete("pod-a")

    assert start(story, "c").broken_rules() == broken


def test_a_late_write_may_start_a_pod_too_many_if_nobody_gets_it_and_it_ends():
    def late(**options):
        return start(full().note(faults=["delay_writes"]), "c", **options)

    assert late(served=False).delete("pod-c").broken_rules() == set()
    assert late(served=True).broken_rules() == OVER
    assert late(served=False).rest().broken_rules() >= OVER
    assert late(served=False).delete("pod-a").broken_rules() == {"deleted early"}
    assert start(full().note(faults=["answer_500"]), "c", served=False).broken_rules() == OVER


def test_a_raised_or_removed_limit_counts_at_once():
    assert start(limit(full(), 3), "c").broken_rules() == set()
    assert start(start(limit(full(), 3), "c"), "d").broken_rules() == OVER
    assert start(full().delete("limit"), "c").broken_rules() == set()


def test_a_lowered_limit_counts_from_the_next_rest():
    def lowered():
        return limit(limit(full(), 3).rest(), 2)

    assert start(lowered(), "c").broken_rules() == set()
    assert start(lowered().rest(), "c").broken_rules() == OVER


def test_a_holder_gets_its_pod_back_under_a_lowered_limit():
    story = limit(full(), 1).rest().user_deletes("pod-a")

    assert story.create(POD, "again", owners=["box-a"]).broken_rules() == set()


@pytest.mark.parametrize(("most", "broken"), [(1, set()), (2, set()), (3, {"unserved"})])
def test_a_claim_waits_only_while_the_limit_is_full(most, broken):
    story = full().create(CLAIM, "c", status=not_ready(teams.WAITS))

    assert limit(story, most).rest().broken_rules() == broken
