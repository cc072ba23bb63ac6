"""The checker on doctored histories: each rule is broken, and each has a lawful near miss."""

import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

from tests.soak.checker.deadlines import CLAIMED_AT, EXTEND_BY, HEARTBEAT
from tests.soak.checker.rest import BARE
from tests.soak.checker.state import BY_HAND, CLAIM, POD, SANDBOX
from tests.soak.checker.verdict import check
from tests.soak.faults import OF_PROCESSES, OTHERS, TAKE_OVERS
from tests.soak.soak import OPENING, episodes
from tests.soak.story import READY, Story, not_ready, pooled, served, stamp

# Each of these ends at 130 s.
TTL = {"seconds": 30}
TEMPLATE_TTL = {"ttl": TTL | {"startPolicy": "onEnable"}}
PAUSES, DELETES = (
    {"activityRules": [{"config": {"secondsSinceActive": 30}, "effect": {effect: True}}]}
    for effect in ("pauseSandbox", "deleteSandbox")
)
RETAIN = {"shutdownTime": stamp(130)}
DELETE = RETAIN | {"shutdownPolicy": "Delete"}
SUSPENDED = {"operatingMode": "Suspended"}


def table(**stories):
    return pytest.mark.parametrize("story", stories.values(), ids=stories.keys())


def with_rival():
    return served().create(CLAIM, "rival")


def with_spare():
    return served().create(SANDBOX, "spare", owners=["claim"], status=READY)


def bare():
    story = Story().at(100).create(SANDBOX, "box", ttl=TTL, annotations={BARE: "1"}, status=READY)
    return story.create(POD, "pod", owners=["box"])


def heartbeat(story, on, at):
    return story.at(at).edit(on, annotations={HEARTBEAT: stamp(at)})


def asks_for_more(story, on, at=110):
    return story.at(at).edit(on, annotations={EXTEND_BY: "20"})


def extended_to(story, deadline):
    return story.edit("claim", annotations={EXTEND_BY: None}, ttl={"shutdownAt": stamp(deadline)})


def inherits_ttl():
    return served(TEMPLATE_TTL).edit("claim", status={"expiryTime": stamp(130)})


def created_at_105():
    stamps = {CLAIMED_AT: stamp(100), "sandkeeper.io/ttl-enabled-at": stamp(100)}
    story = Story().create(CLAIM, "claim").at(105)
    return story.create(SANDBOX, "box", owners=["claim"], annotations=stamps, **TEMPLATE_TTL)


def ready_at_110():
    story = served(ttl=TTL | {"startPolicy": "onReady"})
    return story.at(110).edit("claim", status={"firstReadyTime": stamp(110)})


def suspended_at_120():
    since = {"conditions": [{"type": "Suspended", "lastTransitionTime": stamp(120)}]}
    by_hand = {BY_HAND: "1"}
    return served(DELETES).at(120).edit("box", annotations=by_hand, status=since, **SUSPENDED)


def lost_its_sandbox():
    return served().user_deletes("box").delete("pod")


@table(
    moved_to_another_claim=with_rival().edit("box", owners=["rival"]),
    moved_once_its_claim_is_gone=with_rival().user_deletes("claim").edit("box", owners=["rival"]),
    owned_by_two=with_rival().edit("box", owners=["claim", "rival"]),
    named_by_two=with_rival().name_in_status("rival", "box"),
    named_while_in_the_pool=pooled().create(CLAIM, "claim").name_in_status("claim", "box"),
    returned_to_the_pool=served().edit("box", owners=["pool"]),
    passed_to_a_namesake_of_its_claim=(
        served().user_deletes("claim").create(CLAIM, "new", "claim").edit("box", owners=["new"])
    ),
)
def test_no_sandbox_is_given_to_two_claims(story):
    assert story.broken_rules() == {"shared"}


@table(
    names_another=with_spare().name_in_status("claim", "spare"),
    forgets_then_names_another=(
        with_spare().name_in_status("claim", None).name_in_status("claim", "spare")
    ),
    gets_a_namesake=lost_its_sandbox().create(SANDBOX, "empty", "box", owners=["claim"]),
)
def test_no_claim_changes_its_sandbox(story):
    assert story.broken_rules() == {"rebound"}


@pytest.mark.parametrize(
    ("make", "target", "deadline"),
    [
        pytest.param(lambda: served(ttl=TTL), "claim", 130, id="ttl"),
        pytest.param(ready_at_110, "claim", 140, id="ttl-from-ready"),
        pytest.param(lambda: served(TEMPLATE_TTL), "claim", 130, id="template-ttl"),
        pytest.param(
            lambda: served(TEMPLATE_TTL, ttl={"seconds": 50}), "claim", 150, id="own-wins"
        ),
        pytest.param(
            lambda: served({"ttl": TEMPLATE_TTL["ttl"] | {"shutdownAt": stamp(140)}}).edit(
                "claim", ttl={"seconds": 50}
            ),
            "claim",
            150,
            id="an-extended-sandbox-follows-its-claim",
        ),
        pytest.param(created_at_105, "claim", 135, id="slow-cold-start"),
        pytest.param(bare, "box", 130, id="ttl-of-a-sandbox"),
        pytest.param(lambda: served(lifecycle=DELETE), "claim", 130, id="shutdown"),
        pytest.param(lambda: served(lifecycle=RETAIN), "box", 130, id="retained"),
        pytest.param(lambda: served(DELETES), "claim", 130, id="idle"),
        pytest.param(suspended_at_120, "claim", 150, id="idle-from-suspension"),
        pytest.param(lambda: heartbeat(served(DELETES), "box", 129), "claim", 159, id="heartbeat"),
        pytest.param(lambda: asks_for_more(served(ttl=TTL), "claim"), "claim", 150, id="asked"),
        pytest.param(lambda: asks_for_more(inherits_ttl(), "box"), "claim", 150, id="box-asked"),
        pytest.param(
            lambda: extended_to(asks_for_more(served(ttl=TTL), "claim"), 150),
            "claim",
            150,
            id="extended",
        ),
        pytest.param(
            lambda: asks_for_more(served(ttl=TTL), "claim", at=131),
            "claim",
            150,
            id="asked-after-the-deadline",
        ),
    ],
)
def test_a_deletion_is_early_until_its_deadline(make, target, deadline):
    assert make().at(deadline - 0.1).delete(target).broken_rules() == {"deleted early"}
    assert make().at(deadline - 0.1).edit(target, terminating=True).broken_rules() == {
        "deleted early"
    }
    assert make().at(deadline).delete(target).broken_rules() == set()


@table(
    claim=served().delete("claim"),
    claimed_sandbox=served().delete("box"),
    running_pod=served().delete("pod"),
    retained_claim=served(lifecycle=RETAIN).at(999).delete("claim"),
    only_to_be_paused=served(PAUSES).at(999).delete("claim"),
    the_wrong_one_of_two=with_spare().delete("box"),
    namesake_of_what_a_user_deleted=(
        served().user_deletes("claim").create(CLAIM, "new", "claim").delete("new")
    ),
    pod_long_after_a_resume=(
        served()
        .edit("box", annotations={BY_HAND: "1"}, **SUSPENDED)
        .edit("box", annotations={BY_HAND: "2"}, operatingMode="Running")
        .at(161)
        .delete("pod")
    ),
)
def test_nothing_is_deleted_without_a_cause(story):
    assert story.broken_rules() == {"deleted early"}


@pytest.mark.parametrize(
    ("make", "deadline"),
    [
        pytest.param(lambda: served(PAUSES), 130, id="from-the-claim"),
        pytest.param(lambda: heartbeat(served(PAUSES), "claim", 129), 159, id="claim-heartbeat"),
        pytest.param(lambda: heartbeat(served(PAUSES), "box", 131), 161, id="late-heartbeat"),
        pytest.param(lambda: served(PAUSES).at(129).note(worked="box"), 159, id="work"),
        pytest.param(
            lambda: served(PAUSES).user_deletes("pod").at(120).create(POD, "new", owners=["box"]),
            150,
            id="new-pod",
        ),
    ],
)
def test_a_pause_is_early_until_its_deadline(make, deadline):
    assert make().at(deadline - 0.1).edit("box", **SUSPENDED).broken_rules() == {"paused early"}
    assert make().at(deadline).edit("box", **SUSPENDED).broken_rules() == set()


def test_a_late_reprieve_on_another_object_may_lose_only_to_a_request_in_flight():
    def deleted_at(time):
        story = served(TEMPLATE_TTL).at(131).edit("box", ttl={"shutdownAt": stamp(9999)})
        return story.at(time).delete("claim").broken_rules()

    assert deleted_at(132) == set()
    assert deleted_at(192) == {"deleted early"}


@table(
    dropped=extended_to(asks_for_more(served(ttl=TTL), "claim"), 130),
    doubled=extended_to(asks_for_more(served(ttl=TTL), "claim"), 170),
    inherited_and_doubled=extended_to(asks_for_more(inherits_ttl(), "claim"), 170),
    dropped_by_the_sandbox=(
        asks_for_more(served(TEMPLATE_TTL), "box").edit("box", annotations={EXTEND_BY: None})
    ),
    never_handled=asks_for_more(served(ttl=TTL), "claim").rest(),
)
def test_an_extension_counts_exactly_once(story):
    assert story.broken_rules() == {"extension"}


@table(
    sandbox_of_a_deleted_claim=served().user_deletes("claim").rest(),
    pod_of_a_deleted_sandbox=served().user_deletes("claim").delete("box").rest(),
    service_with_no_owner=served().create("Service", "service").rest(),
    volume_with_no_owner=served().create("PersistentVolumeClaim", "volume").rest(),
    stuck_terminating=(
        served().user_deletes("claim").delete("box").edit("pod", terminating=True).rest()
    ),
    second_sandbox=with_spare().create(POD, "spare-pod", owners=["spare"]).rest(),
)
def test_no_orphan_remains(story):
    assert story.broken_rules() == {"orphan"}


@table(
    short=pooled().edit("pool", replicas=2).rest(),
    over=pooled().edit("pool", replicas=0).rest(),
    short_but_shown_full=pooled().delete("box", "pod").rest(),
    full_but_shown_short=pooled().edit("pool", status={"readyReplicas": 0}).rest(),
)
def test_every_pool_returns_to_its_size(story):
    assert story.broken_rules() == {"pool size"}


@table(
    never_bound=with_rival().rest(),
    ready_with_no_sandbox=lost_its_sandbox().rest(),
    not_told_that_it_is_ready=served().edit("claim", status=not_ready("Pending")).rest(),
    pod_not_replaced=served().user_deletes("pod").rest(),
    suspended_but_running=served().edit("box", annotations={BY_HAND: "1"}, **SUSPENDED).rest(),
    retained_but_running=served(lifecycle=RETAIN).at(130).rest(),
)
def test_every_claim_is_served(story):
    assert story.broken_rules() == {"unserved"}


@table(
    claim=served(ttl=TTL).at(130).rest(),
    shutdown=served(lifecycle=DELETE).at(130).rest(),
    sandbox=bare().at(130).rest(),
)
def test_every_deadline_is_met(story):
    assert story.broken_rules() == {"overdue"}


@table(
    full_pool=pooled().rest(),
    served=served(ttl=TTL).at(129).rest(),
    bare=bare().at(129).rest(),
    member_deleted=pooled().delete("box", "pod"),
    released=served().user_deletes("claim").delete("box", "pod").rest(),
    spare_deleted=with_spare().delete("spare").rest(),
    told_of_its_loss=lost_its_sandbox().edit("claim", status=not_ready("SandboxMissing")).rest(),
    suspended_by_hand=served().edit("box", annotations={BY_HAND: "1"}, **SUSPENDED).delete("pod"),
    extension_of_a_timer_that_the_claim_has_stopped=(
        asks_for_more(served(TEMPLATE_TTL), "box")
        .edit("claim", ttl=TTL)
        .edit("box", annotations={EXTEND_BY: None})
    ),
    inherited_and_extended=extended_to(asks_for_more(inherits_ttl(), "claim"), 150),
)
def test_lawful_histories_pass(story):
    assert story.broken_rules() == set()


def test_the_loss_of_any_one_entry_is_a_gap():
    entries = served().finished()
    for lost in range(len(entries)):
        violations = check(entries[:lost] + entries[lost + 1 :]).violations
        assert "gap" in {violation.rule for violation in violations}, entries[lost]


def test_an_empty_history_does_not_pass():
    assert [violation.rule for violation in check([]).violations] == ["gap"]


def test_the_checker_imports_nothing_of_the_product():
    script = "import sys, tests.soak.checker.verdict; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True
    )
    packages = {module.partition(".")[0] for module in loaded.split()}
    assert not packages & {"controller", "policies", "sandkeeper", "webhook"}


def test_the_shortest_soak_has_every_fault_once():
    opening = [name for episode in OPENING for name in episode]
    assert sorted(opening) == sorted(OF_PROCESSES + TAKE_OVERS + OTHERS)


def test_the_seed_decides_the_faults():
    first, again, other = (list(islice(episodes(seed), 50)) for seed in (1, 1, 2))
    assert first == again != other
