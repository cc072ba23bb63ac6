"""The back-off of `failedPodPolicy: Recreate`, and the count of replaced pods."""

from itertools import pairwise

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Pod, view
from sandkeeper.policies.sandboxes.recreation import Backoff, after_failure, observed
from sandkeeper.policies.sandboxes.replacements import (
    Loss,
    lasting_end,
    loss_of,
    replacement_status,
)
from sandkeeper.policies.times import format_time
from tests.support.builders import sandbox

RECREATE = sandbox(failedPodPolicy="Recreate")


def pod(phase, uid="a", *, going=False, **status):
    metadata = {"uid": uid, "creationTimestamp": format_time(100)}
    deleted = {"deletionTimestamp": "x"} if going else {}
    return Pod({"metadata": metadata | deleted, "status": {"phase": phase, **status}})


def test_the_delay_doubles_from_five_seconds_to_five_minutes():
    backoff, waits = Backoff(), []
    for _ in range(8):
        backoff = after_failure(backoff, 1000)
        waits.append(backoff.not_before - 1000)

    assert waits == [5, 10, 20, 40, 80, 160, 300, 300]


@pytest.mark.parametrize(
    ("its_sandbox", "seen", "forgotten"),
    [
        (RECREATE, {0: pod("Running"), 599: pod("Failed")}, False),
        (RECREATE, {0: pod("Running"), 600: pod("Failed")}, True),
        (RECREATE, {0: pod("Pending"), 500: pod("Running"), 1000: pod("Failed")}, False),
        (RECREATE, {0: pod("Running"), 300: None, 301: pod("Running", "b"), 700: None}, False),
        (RECREATE, {0: pod("Succeeded")}, True),
        (RECREATE, {0: pod("Succeeded", going=True)}, False),
        (sandbox(failedPodPolicy="Retain"), {0: None}, True),
        (sandbox(failedPodPolicy="Recreate", operatingMode="Suspended"), {0: None}, True),
    ],
)
def test_when_failures_are_forgotten(its_sandbox, seen, forgotten):
    backoff = Backoff(failures=4)
    for now, its_pod in seen.items():
        backoff = observed(backoff, view(its_sandbox), its_pod, now)

    assert after_failure(backoff, 0).delay == (5 if forgotten else 80)


@pytest.mark.parametrize(
    ("versions", "reason", "done"),
    [
        (
            [pod("Running"), pod("Running", going=True), pod("Succeeded", going=True)],
            "Deleted",
            False,
        ),
        ([pod("Running"), pod("Running", going=True), pod("Failed", going=True)], "Deleted", False),
        (
            [pod("Succeeded"), pod("Succeeded", going=True), pod("Succeeded", going=True)],
            "Deleted",
            True,
        ),
        ([pod("Failed"), pod("Failed", going=True)], "Failed", False),
        ([pod("Succeeded", reason="Evicted")] * 2, "Evicted", False),
    ],
)
def test_only_a_pod_that_succeeded_before_its_deletion_has_done_its_work(versions, reason, done):
    loss = Loss("an earlier pod", "OOMKilled", True)
    for before, last in pairwise(versions):
        loss = loss_of(before, last, loss)

    assert loss.reason == reason
    ended = lasting_end(view(sandbox()) | {"status": {"podUID": "a"}}, None, loss)
    assert ended == ("Succeeded" if done else None)
    assert not lasting_end(view(sandbox()) | {"status": {}}, None, loss)


def test_each_pod_that_had_started_is_counted_once_and_its_reason_outlasts_a_restart():
    status = {}
    for its_pod, loss in [
        (pod("Running"), None),
        (None, Loss("a", "Evicted", False)),
        (pod("Pending", "b"), None),
        (pod("Pending", "c"), Loss("b", "Deleted", False)),
        (pod("Running", "c"), None),
    ]:
        status = replacement_status(view(sandbox()) | {"status": status}, its_pod, loss, 7)

    counted = {"count": 1, "lastTime": format_time(7), "lastReason": "Evicted"}
    assert status == {"podUID": "c", "podReplacements": counted}


@pytest.mark.parametrize(("claimed_at", "counted"), [(101, False), (99, True)])
def test_a_pod_replaced_just_before_the_claim_is_not_counted(claimed_at, counted):
    claimed = sandbox(annotations={keys.CLAIMED_AT: format_time(claimed_at)})

    status = replacement_status(
        view(claimed) | {"status": {"podUID": "a"}}, pod("Running", "b"), None, 0
    )

    assert ("podReplacements" in status) is counted
