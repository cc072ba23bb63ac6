"""A rule that is new or tighter first waits out its own period, and a policy's its grace too."""

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.activity.clock import new_heartbeats
from sandkeeper.policies.kinds import view
from sandkeeper.policies.times import format_time, parse_time
from tests.support.stories import START, Story, running_pod
from tests.support.workloads import rule

DAY = 86400
HEARTBEAT, HTTP = {"heartbeat": {}}, {"http": {"port": 80}}
PAUSE, DELETE = "pauseSandbox", "deleteSandbox"
FREE = {"selector": {"matchLabels": {"tier": "free"}}}
either_effect = pytest.mark.parametrize("effect", [PAUSE, DELETE])


def due(story, at, effect=PAUSE):
    """When the rule falls due. A second reconcile must not move that."""
    story.judge(at)
    first = story.status
    story.judge(at + 1)
    assert story.status == first
    return parse_time(first["activity"]["rules"][effect]["eligibleAfter"]) - START


def policy_added(story, effect, grace):
    story.judge(0)
    story.add_policy(900, activityRules=[rule(effect, 60)], **grace)


def policy_edited(before, after):
    def edit(story, effect, grace):
        spec = story.add_policy(
            -10, **{"activityRules": [rule(effect, 60)]} | before(effect), **grace
        )
        story.judge(0)
        spec |= after or {"activityRules": [rule(effect, 60)]}

    return edit


def labelled(part, *, in_rule):
    def label(story, effect, grace):
        match = {"match": {part: FREE}}
        listed = [rule(effect, 60, **(match if in_rule else {}))]
        story.add_policy(-10, activityRules=listed, **({} if in_rule else match), **grace)
        story.judge(0)
        holder = story.namespace if part == "matchNamespace" else story.spec["podTemplate"]
        holder.setdefault("metadata", {})["labels"] = {"tier": "free"}

    return label


def probe_lent(story, effect, grace):
    del story.spec["activityProbe"]
    story.spec["activityRules"] = [rule(effect, 60)]
    story.judge(0)
    story.add_policy(900, activityProbe=HEARTBEAT, **grace)


BY_A_POLICY = {
    "created": policy_added,
    "rule-added": policy_edited(lambda _: {"activityRules": []}, None),
    "tightened": policy_edited(lambda effect: {"activityRules": [rule(effect, 5000)]}, None),
    "may-act-sooner": policy_edited(
        lambda effect: {"activityRules": [rule(effect, 60, minRunningSeconds=5000)]}, None
    ),
    "enforced": policy_edited(lambda _: {"mode": "Audit"}, {"mode": "Enforce"}),
    "namespace-label": labelled("matchNamespace", in_rule=False),
    "pod-label": labelled("matchPodConfig", in_rule=False),
    "namespace-label-of-a-rule": labelled("matchNamespace", in_rule=True),
    "pod-label-of-a-rule": labelled("matchPodConfig", in_rule=True),
    "probe-lent": probe_lent,
}


@either_effect
@pytest.mark.parametrize("change", BY_A_POLICY)
@pytest.mark.parametrize(("grace", "waits"), [({"graceSeconds": 0}, 60), ({}, DAY)])
def test_a_policys_new_rule_waits_for_its_period_and_its_grace(change, effect, grace, waits):
    story = Story(activityProbe=HEARTBEAT)

    BY_A_POLICY[change](story, effect, grace)

    assert due(story, 1000, effect) == 1000 + waits


@either_effect
@pytest.mark.parametrize(
    ("before", "after", "at"),
    [
        pytest.param(None, 60, 1060, id="added"),
        pytest.param(5000, 60, 1060, id="tightened"),
        pytest.param(5000, 5000, 5000, id="unchanged"),
        pytest.param(5000, 6000, 6000, id="loosened"),
    ],
)
def test_a_sandboxs_own_rule(effect, before, after, at):
    story = Story(activityProbe=HEARTBEAT, activityRules=[rule(effect, before)] if before else [])
    story.judge(0)

    story.spec["activityRules"] = [rule(effect, after)]

    assert due(story, 1000, effect) == at


def test_a_new_rule_waits_for_a_suspended_sandbox_too():
    story = Story(activityProbe=HEARTBEAT)
    story.judge(0)
    story.suspend(10)

    story.spec["activityRules"] = [rule(DELETE, 60)]

    assert due(story, 1000, DELETE) == 1060


@pytest.mark.parametrize(
    ("before", "after", "at"),
    [
        pytest.param(HTTP, HEARTBEAT, 6000, id="to-heartbeats"),
        pytest.param(HEARTBEAT, HTTP, 6000, id="from-heartbeats"),
        pytest.param(HTTP, {"http": {"port": 81}}, 6000, id="another-port"),
        pytest.param(HTTP, HTTP | {"probeIntervalSeconds": 9}, 5000, id="only-more-often"),
    ],
)
def test_another_probe_starts_a_new_period(before, after, at):
    story = Story(activityProbe=before, activityRules=[rule(idle=5000)])
    story.judge(0)

    story.spec["activityProbe"] = after

    assert due(story, 1000) == at


def test_a_tighter_pause_does_not_let_the_deletion_overtake_it():
    story = Story(activityProbe=HEARTBEAT, activityRules=[rule(idle=1100), rule(DELETE, 1200)])
    story.judge(0)

    story.spec["activityRules"][0] = rule(idle=900)

    assert (due(story, 1000), due(story, 1001, DELETE)) == (1900, 1900 + 1200)


def test_the_sandboxs_own_rule_and_an_audit_put_off_no_policys_rule():
    story = Story(activityProbe=HEARTBEAT)
    story.add_policy(-10, activityRules=[rule(idle=1500)])
    story.judge(0)

    story.spec["activityRules"] = [rule(idle=1400)]
    story.add_policy(900, "trial", mode="Audit", activityRules=[rule(idle=60)])

    assert due(story, 1000) == 1500


def test_a_sandbox_that_is_newer_than_its_policy_gets_no_grace_from_a_new_run():
    story = Story(activityProbe=HEARTBEAT)
    story.add_policy(-10, activityRules=[rule(idle=60)])
    assert due(story, 0) == 60
    story.suspend(60)
    story.judge(60)

    story.resume(running_pod("pod-2"))

    assert due(story, 1000) == 1060


def test_the_grace_of_a_pause_does_not_move_the_maximum():
    story = Story(activityProbe=HEARTBEAT)
    gated = rule(idle=60, match={"matchPodConfig": FREE})
    story.add_policy(-10, ttl={"maxSeconds": 2000}, activityRules=[gated])
    story.judge(0)

    story.spec["podTemplate"]["metadata"] = {"labels": {"tier": "free"}}

    assert (due(story, 1000), story.deletion(1001)) == (1000 + DAY, 2000)


def test_a_status_that_records_no_rules_keeps_its_deadlines_even_in_a_grace():
    story = Story(activityProbe=HEARTBEAT, activityRules=[rule(DELETE, 9000)])
    story.add_policy(-10, activityRules=[rule(idle=5000)])
    story.judge(0)
    shown = story.status["activity"]["rules"]
    story.status["policies"][0]["graceStartTime"] = format_time(START)
    for field in ("probe", "appliedRules"):
        story.status["activity"].pop(field, None)

    assert due(story, 1000) == 5000
    assert story.status["activity"]["rules"] == shown


def test_a_heartbeat_that_counts_ahead_puts_the_rule_off_by_as_much():
    story = Story(activityProbe=HEARTBEAT, activityRules=[rule(idle=60)])
    story.judge(0)

    story.annotations[keys.LAST_ACTIVITY] = f"{format_time(START + 30)}/PT20S"

    assert due(story, 30) == 110


def test_with_no_probe_only_a_heartbeat_after_the_pod_failed_is_new():
    story = Story()
    story.annotations[keys.LAST_ACTIVITY] = "before"
    story.status["conditions"] = [{"type": "Ready", "status": "False", "reason": "PodFailed"}]
    story.judge(0)
    assert not new_heartbeats(view(story.sandbox), None)

    story.annotations[keys.LAST_ACTIVITY] = "after"

    assert new_heartbeats(view(story.sandbox), None)
