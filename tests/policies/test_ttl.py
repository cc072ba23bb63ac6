"""An object's own timer, its extension, and what a claim makes of its Sandbox's deadlines."""

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Sandbox, view
from sandkeeper.policies.lifetime import ttl
from sandkeeper.policies.lifetime.claim import claim_timeline
from sandkeeper.policies.times import format_time, parse_duration, read_time
from tests.support.builders import claim
from tests.support.stories import START, Story, stored


def at(seconds):
    return format_time(START + seconds)


def handed_over(policy="onEnable", **claim_fields):
    story = Story(ttl={"seconds": 60, "startPolicy": policy})
    story.bind(1000, **claim_fields)
    story.annotations |= {keys.TEMPLATE_TTL: "60", keys.TTL_ENABLED_AT: at(1000)}
    return story


@pytest.mark.parametrize(
    ("given", "annotations", "expiry"),
    [
        pytest.param({"seconds": 60}, {}, 60, id="on-create"),
        pytest.param({"seconds": 60, "startPolicy": "onReady"}, {}, 70, id="on-ready"),
        pytest.param({"seconds": 60, "startPolicy": "onEnable"}, {}, 60, id="enabled-at-birth"),
        pytest.param(
            {"seconds": 60, "startPolicy": "onEnable"},
            {keys.TTL_ENABLED_AT: at(5)},
            65,
            id="stamped",
        ),
        pytest.param(
            {"seconds": 60, "startPolicy": "onEnable"},
            {keys.TTL_ENABLED_AT: at(-500)},
            60,
            id="a-restored-stamp-is-not-before-birth",
        ),
        pytest.param({"seconds": 60, "startPolicy": "never"}, {}, None, id="never"),
        pytest.param({"seconds": 60, "startPolicy": "disable"}, {}, None, id="disable"),
        pytest.param({"startPolicy": "onCreate"}, {}, None, id="no-seconds"),
        pytest.param(
            {"seconds": 1, "startPolicy": "never", "shutdownAt": at(90)}, {}, 90, id="absolute"
        ),
        pytest.param({"shutdownAt": at(90).replace("Z", ".2Z")}, {}, 91, id="a-fraction-rounds-up"),
        pytest.param({"shutdownAt": at(90)}, {keys.NO_TTL: "True"}, None, id="opted-out"),
        pytest.param({"seconds": 60}, {keys.NO_TTL: "false"}, 60, id="not-opted-out"),
        pytest.param({"seconds": 60}, {keys.CLAIMED_AT: at(15)}, 75, id="not-before-the-claim"),
        pytest.param({"seconds": 60}, {keys.CLAIMED_AT: at(9999)}, 80, id="a-future-claim-is-now"),
    ],
)
def test_expiry(given, annotations, expiry):
    story = Story(ttl=given, annotations=annotations)
    story.status["firstReadyTime"] = at(10)

    assert story.deletion(20) == expiry
    assert story.status.get("expiryTime") == (expiry and at(expiry))


@pytest.mark.parametrize(("now", "action"), [(59.999, None), (60, "Delete")])
def test_it_lives_until_the_deadline(now, action):
    assert Story(ttl={"seconds": 60}).action(now) == action


def test_an_edit_that_skipped_the_webhook_enables_it_when_seen():
    story = Story(ttl={"seconds": 60, "startPolicy": "onEnable"})
    story.sandbox["metadata"]["generation"] = 2

    assert [story.deletion(now) for now in (500, 510)] == [560, 560]


@pytest.mark.parametrize("policy", ["onEnable", "onReady"])
def test_the_templates_timer_waits_for_the_claims_and_starts_afresh(policy):
    story = handed_over(policy, ttl={"startPolicy": "never"})
    story.status["firstReadyTime"] = at(10)
    assert story.deletion(1000) is None

    del story.claim["spec"]["ttl"]

    assert [story.deletion(now) for now in (5000, 5010)] == [5060, 5060]


def test_a_deadline_that_the_sandbox_was_given_does_not_hide_behind_the_claims_ttl():
    story = handed_over(ttl={"seconds": 9999})
    story.spec["ttl"]["shutdownAt"] = at(2000)

    assert story.deletion(1000) == 2000


def test_time_in_agent_sandboxs_pool_does_not_count():
    story = Story()
    story.add_policy(-10, ttl={"maxSeconds": 60})
    story.bind(1000, stamped=False)

    assert story.deletion(1001) == 1060


def test_a_pending_extension_holds_every_timer_but_the_maximum():
    story = Story(ttl={"seconds": 60}, annotations={keys.EXTEND_BY: "1h"})
    story.add_policy(-10, ttl={"maxSeconds": 100})

    assert [story.action(now) for now in (99, 100)] == [None, "Delete"]


@pytest.mark.parametrize(("source", "target"), [("Policy/a", START + 70), ("Spec", None)])
def test_a_sandbox_with_no_timer_extends_only_a_policys(source, target):
    story = Story(annotations={keys.EXTEND_BY: "10"})
    story.status.update(expiryTime=at(60), ttl={"source": source})

    if target:
        assert ttl.extended_deadline(view(story.sandbox), START) == target
    else:
        with pytest.raises(ValueError, match="no timer runs"):
            ttl.extended_deadline(view(story.sandbox), START)


@pytest.mark.parametrize(("own", "shown"), [(50, 50), (70, 60)])
def test_a_claim_shows_the_earliest_timer(own, shown):
    story = Story(ttl={"seconds": 60})
    story.judge(0)

    status = claim_timeline(
        view(stored(claim(ttl={"seconds": own}))), view(story.sandbox), START
    ).status

    assert status["expiryTime"] == status["next"]["time"] == at(shown)


@pytest.mark.parametrize(("actual", "shown"), [(100, 100), (159, 100), (160, 160), (99, 99)])
def test_a_claim_mirrors_a_rule_within_a_minute_and_never_late(actual, shown):
    def status(seconds):
        rules = {"pauseSandbox": {"eligibleAfter": at(seconds), "source": "Spec"}}
        return {"activity": {"rules": rules}, "next": {"action": "Pause", "time": at(seconds)}}

    mine = stored(claim(), **status(100))

    assert claim_timeline(view(mine), Sandbox({"status": status(actual)}), START).status == status(
        shown
    )


EXPIRED = [{"type": "Ready", "status": "False", "reason": "ClaimExpired"}]


@pytest.mark.parametrize(
    ("lifecycle", "status", "now", "action"),
    [
        pytest.param(None, {}, 119, None, id="waits"),
        pytest.param(None, {}, 120, "Expire", id="times-out"),
        pytest.param(None, {"firstReadyTime": at(5)}, 999, None, id="was-ready"),
        pytest.param(None, {"conditions": EXPIRED}, 719, "Expire", id="stays-to-be-read"),
        pytest.param(None, {"conditions": EXPIRED}, 720, "Delete", id="then-goes"),
        pytest.param(
            {"shutdownPolicy": "Retain"}, {"conditions": EXPIRED}, 720, "Expire", id="retained"
        ),
        pytest.param({"shutdownPolicy": "Delete"}, {}, 120, "Delete", id="deleted"),
    ],
)
def test_ready_timeout(lifecycle, status, now, action):
    mine = stored(claim(readyTimeoutSeconds=120, lifecycle=lifecycle), **status)

    due = claim_timeline(view(mine), None, START + now).due(START + now)

    assert (due and due.action) == action


@pytest.mark.parametrize(
    ("text", "seconds"), [("4600", 4600), ("90m", 5400), (" 1H ", 3600), ("1d2h3m4s", 93784)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0", "-5", "1M", "1.5h", "1w", "30m1h", "٣", "3651d", "9" * 40]
)
def test_bad_durations(text):
    with pytest.raises(ValueError, match="write"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1970-01-01T00:01:00Z", 60),
        ("1970-01-01t01:01:00.500000000+01:00", 60.5),
        ("1970-01-01T00:01:00", None),
        ("1970-01-01", None),
        (f"1970-01-01T00:01:00.{'0' * 99}Z", None),
        (60, None),
    ],
)
def test_times(text, seconds):
    assert read_time(text) == seconds
