"""What a deadline reads and writes, and the times shown for idle rules."""

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Pod, view
from sandkeeper.policies.lifetime import ending
from sandkeeper.policies.lifetime.deadline import DeadlineInputs
from sandkeeper.policies.times import format_time, parse_time
from tests.support.stories import START, Story
from tests.support.workloads import rule

EXTENDING = {"annotations": {keys.EXTEND_BY: "50"}}
AT_100 = format_time(START + 100)


def subject(story, at, unstored=()):
    claim, pod = story.claim and view(story.claim), Pod(story.pod | {"kind": "Pod"})
    home, policies = view(story.namespace | {"kind": "Namespace"}), list(map(view, story.policies))
    inputs = DeadlineInputs(view(story.sandbox), pod, claim, home, policies)
    timeline, terms = ending.stored_timeline(inputs, unstored, START + at)
    return ending.Subject(claim, inputs, timeline, [pod]), terms


def final(story, at, unstored=()):
    """When the first deadline is, whether it deletes the claim once overdue, and if it is firm."""
    found, terms = subject(story, at, unstored)
    first = min((each.at for each, _ in ending.deadlines(found, START + at)), default=None)
    plan = first and ending.plan(found, max(first, START + at), overdue=True)
    takes_claim = plan and any(each is found.claim for each in plan.writes)
    return plan and (plan.deadline.at - START, takes_claim, plan.deadline.firm), terms


@pytest.mark.parametrize(
    ("claim", "policy", "expected"),
    [
        pytest.param({}, None, None, id="no-timer"),
        pytest.param({"ttl": {"seconds": 100}}, None, (100, True, False), id="ttl"),
        pytest.param(
            {"ttl": {"seconds": 100}} | EXTENDING, None, (150, True, False), id="extension-wins"
        ),
        pytest.param(
            {"ttl": {"seconds": 100}, "annotations": {keys.EXTEND_BY: "soon"}},
            None,
            (100, True, False),
            id="a-bad-extension-adds-nothing",
        ),
        pytest.param({"lifecycle": {"shutdownTime": AT_100}}, None, (100, False, False), id="kept"),
        pytest.param(EXTENDING, {"ttl": {"maxSeconds": 100}}, (100, True, True), id="maximum"),
        pytest.param(
            EXTENDING, {"ttl": {"defaultSeconds": 100}}, (150, True, False), id="default-extended"
        ),
        pytest.param({}, {"ttl": {"maxSeconds": 100}, "mode": "Audit"}, None, id="audit"),
    ],
)
def test_the_final_deadline_of_a_sandbox_with_no_status(claim, policy, expected):
    story = Story()
    if policy:
        story.add_policy(-10, **policy)
    story.bind(0, **claim)

    assert final(story, 1)[0] == expected


def kinds(objects):
    return [each["kind"].removeprefix("Sandbox") or "Sandbox" for each in objects]


TTL, MAXIMUM = {"ttl": {"seconds": 100}}, {"ttl": {"maxSeconds": 100}}
RETAINED = {"lifecycle": {"shutdownTime": AT_100}}
GROUNDS = ["Policy", "Namespace"]


@pytest.mark.parametrize(
    ("sandbox", "claim", "policy", "overdue", "confirm", "writes"),
    [
        ({}, TTL, None, False, [], ["Claim"]),
        ({}, TTL, None, True, ["Claim", "Sandbox"], ["Claim", "Sandbox", "Pod"]),
        (TTL, {}, None, False, ["Sandbox"], ["Claim"]),
        ({}, RETAINED, None, False, ["Claim"], ["Sandbox"]),
        ({}, RETAINED, None, True, ["Claim", "Sandbox"], ["Sandbox", "Pod"]),
        ({"shutdownTime": AT_100}, {}, None, False, ["Sandbox", "Claim"], ["Pod"]),
        ({}, {}, MAXIMUM, False, [*GROUNDS, "Sandbox"], ["Claim"]),
        ({}, {}, MAXIMUM, True, [*GROUNDS, "Sandbox", "Claim"], ["Pod", "Claim", "Sandbox"]),
    ],
)
def test_what_a_deadline_reads_and_deletes(sandbox, claim, policy, overdue, confirm, writes):
    story = Story(**sandbox)
    if policy:
        story.add_policy(-10, **policy)
    story.bind(0, **claim)
    story.judge(0)

    assert ending.plan(subject(story, 99)[0], START + 99, overdue=overdue) is None
    plan = ending.plan(subject(story, 100)[0], START + 100, overdue=overdue)
    assert (kinds(plan.confirm), kinds(plan.writes)) == (confirm, writes)


@pytest.mark.parametrize(("shown", "is_shown"), [(None, False), (100, True), (101, False)])
def test_nothing_goes_before_the_time_that_its_status_shows(shown, is_shown):
    story = Story()
    story.bind(0, **TTL)
    story.claim["status"]["expiryTime"] = shown and format_time(START + shown)

    assert ending.plan(subject(story, 100)[0], START + 100, overdue=False).is_shown == is_shown


def test_a_claims_extension_counts_from_its_own_timer_and_takes_its_sandbox_along():
    story = Story(ttl={"shutdownAt": AT_100})
    story.bind(0, ttl={"seconds": 4000}, **EXTENDING)

    assert final(story, 101)[0] == (4050, True, False)


def test_a_deleted_sandbox_keeps_its_maximum_once_its_claim_is_gone():
    story = Story()
    story.add_policy(-10, ttl={"maxSeconds": 100})
    story.bind(0)
    story.claim, story.sandbox["metadata"]["deletionTimestamp"] = None, format_time(START + 1)

    assert final(story, 2)[0] == (100, False, True)
    assert kinds(ending.plan(subject(story, 100)[0], START + 100, overdue=True).writes) == ["Pod"]


def test_a_passed_maximum_comes_before_a_ttl_that_its_tenant_can_keep_editing():
    story = Story()
    story.add_policy(-10, ttl={"maxSeconds": 100})
    story.bind(0, ttl={"seconds": 90})

    assert final(story, 101)[0] == (100, True, True)


def test_a_grace_ends_even_if_its_start_is_never_stored_but_never_before_a_stored_one():
    story = Story()
    story.bind(0)
    story.judge(0)
    story.add_policy(500, ttl={"maxSeconds": 100}, graceSeconds=60)

    _, unstored = final(story, 500)
    assert final(story, 559, unstored) == ((560, True, True), unstored)

    story.judge(510)
    assert final(story, 559, unstored) == ((570, True, True), [])


@pytest.mark.parametrize(
    ("pause", "delete", "shown"),
    [
        pytest.param(100, 1000, 1100, id="the-pause-restarts-the-clock"),
        pytest.param(100, 100, 200, id="a-tie-pauses-first"),
        pytest.param(1000, 100, 100, id="deleted-before-any-pause"),
    ],
)
def test_an_idle_deletion_is_shown_at_the_time_at_which_it_happens(pause, delete, shown):
    rules = [rule("pauseSandbox", pause), rule("deleteSandbox", delete)]
    story = Story(activityProbe={"heartbeat": {}}, activityRules=rules)
    story.judge(0)
    eligible = story.status["activity"]["rules"]["deleteSandbox"]["eligibleAfter"]
    if story.action(min(pause, delete)) == "Pause":
        story.suspend(pause)

    assert parse_time(eligible) == START + shown
    assert (story.action(shown - 1), story.action(shown)) == (None, "Delete")
