"""Which policies hold a Sandbox, and the grace before they delete it."""

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Sandbox
from sandkeeper.policies.sandboxes import events
from sandkeeper.policies.selectors import matches
from sandkeeper.policies.times import format_time
from tests.support.stories import START, Story
from tests.support.workloads import rule

DAY = 86400
HEARTBEAT = {"heartbeat": {}}


def term(operator, *values, key="tier"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "result"),
    [
        ({}, True),
        ({"matchLabels": {"tier": "free"}}, True),
        ({"matchLabels": {"tier": "free", "other": ""}}, False),
        (term("In", "free", "paid"), True),
        (term("NotIn", "free"), False),
        (term("NotIn", "free", key="absent"), True),
        (term("Exists"), True),
        (term("DoesNotExist"), False),
        (term("DoesNotExist", key="absent"), True),
        pytest.param(term("NotIn"), False, id="invalid-no-values"),
        pytest.param(term("Exists", "free"), False, id="invalid-values"),
        pytest.param(term("notin", "paid"), False, id="invalid-operator"),
        pytest.param(term("DoesNotExist", key="a b"), False, id="invalid-key"),
    ],
)
def test_selectors(selector, result):
    assert matches({"matchNamespace": {"selector": selector}}, {"tier": "free"}, {}) == result
    assert matches({"matchPodConfig": {"selector": selector}}, {}, {"tier": "free"}) == result


@pytest.mark.parametrize(
    ("policy_at", "spec", "fields", "deletion"),
    [
        pytest.param(-1, {"ttl": {"defaultSeconds": 60}}, {}, 60, id="default"),
        pytest.param(1, {"ttl": {"defaultSeconds": 60}}, {}, None, id="default-came-later"),
        pytest.param(-1, {"ttl": {"defaultSeconds": 60}}, {"ttl": {"seconds": 99}}, 99, id="own"),
        pytest.param(
            -1,
            {"ttl": {"defaultSeconds": 60}},
            {"annotations": {keys.NO_TTL: "true"}},
            None,
            id="opted-out",
        ),
        pytest.param(-1, {"ttl": {"maxSeconds": 60}}, {"ttl": {"seconds": 99}}, 60, id="max"),
        pytest.param(1, {"ttl": {"maxSeconds": 60}}, {}, 5 + DAY, id="max-came-later"),
        pytest.param(1, {"ttl": {"maxSeconds": 60}, "graceSeconds": 0}, {}, 60, id="no-grace"),
        pytest.param(1, {"ttl": {"maxSeconds": 2 * DAY}}, {}, 2 * DAY, id="grace-is-shorter"),
        pytest.param(-1, {"ttl": {"maxSeconds": 60}, "mode": "Audit"}, {}, None, id="audit"),
    ],
)
def test_lifetime(policy_at, spec, fields, deletion):
    story = Story(**fields)
    story.add_policy(policy_at, **spec)

    assert [story.deletion(now) for now in (5, 50)] == [deletion] * 2


@pytest.mark.parametrize(
    ("before", "after", "deletion"),
    [
        pytest.param(
            {"ttl": {"maxSeconds": 600}}, {"ttl": {"maxSeconds": 60}}, 100 + DAY, id="tighter"
        ),
        pytest.param({"ttl": {"maxSeconds": 600}}, {"ttl": {"maxSeconds": 700}}, 700, id="looser"),
        pytest.param({}, {"ttl": {"maxSeconds": 60}}, 100 + DAY, id="max-added"),
        pytest.param({}, {"ttl": {"defaultSeconds": 60}}, 100 + DAY, id="default-added"),
        pytest.param(
            {"ttl": {"maxSeconds": 60}, "mode": "Audit"},
            {"mode": "Enforce"},
            100 + DAY,
            id="enforced",
        ),
        pytest.param(
            {"activityRules": [rule("deleteSandbox", 600)]},
            {"activityRules": [rule("deleteSandbox", 60)]},
            100 + DAY,
            id="rule-tighter",
        ),
    ],
)
def test_an_edit_to_a_policy(before, after, deletion):
    story = Story(activityProbe=HEARTBEAT)
    spec = story.add_policy(-10, **before)
    story.judge(0)
    was = Sandbox({"status": story.status})

    spec |= after
    plan = story.judge(100)
    warnings = list(events.warnings(was, Sandbox({"status": plan.status}), plan))

    assert story.deletion(200) == deletion
    date = f"Policy/policy now applies, and may delete it from {format_time(START + deletion)}"
    assert warnings == [("PolicyGrace", date)] * (deletion > DAY)


def test_an_edit_that_the_controller_missed_gives_grace_too():
    story = Story()
    story.add_policy(-10, ttl={"maxSeconds": 60})
    story.policies[0]["metadata"]["managedFields"] = [{"time": format_time(START + 50)}]

    assert story.deletion(100) == 100 + DAY


def test_enforcing_the_policy_that_lends_the_probe_gives_grace_from_other_rules():
    story = Story(activityRules=[rule("deleteSandbox", 60)])
    spec = story.add_policy(-10, mode="Audit", activityProbe=HEARTBEAT)
    assert story.deletion(0) is None

    spec["mode"] = "Enforce"

    assert story.deletion(100) == 100 + DAY


def test_giving_a_policy_its_first_probe_gives_grace_from_its_rules():
    story = Story()
    spec = story.add_policy(-10, activityRules=[rule("deleteSandbox", 60)])
    assert story.deletion(0) is None

    spec["activityProbe"] = HEARTBEAT

    assert story.deletion(100) == 100 + DAY


def test_a_claimed_sandbox_has_no_timer_while_its_claim_is_unknown():
    story = Story(ttl={"seconds": 60})
    story.bind(0)
    assert story.deletion(1) == 60

    story.claim = None

    assert story.deletion(2) is None


def test_a_tenant_cannot_move_the_maximum():
    story = Story(ttl={"seconds": 500})
    gpu = {"matchPodConfig": {"selector": {"matchLabels": {"gpu": "true"}}}}
    limits = {"defaultSeconds": 60, "maxSeconds": 600}
    story.add_policy(-10, ttl=limits, activityRules=[rule("deleteSandbox", match=gpu)])
    story.judge(0)

    del story.spec["ttl"]
    assert story.deletion(100) == 600
    story.spec["podTemplate"]["metadata"] = {"labels": {"gpu": "true"}}
    assert story.deletion(200) == 600
    story.bind(300)
    assert story.deletion(300) == 600
