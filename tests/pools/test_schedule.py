"""A pool follows its schedule. Cron counts minutes, so leads and lengths set the times here."""

import time

import pytest
import yaml

from sandkeeper.dev.api import ApiError
from sandkeeper.policies.objects import uid
from sandkeeper.policies.times import format_time
from tests.admission.test_check import check
from tests.support.builders import pool, template
from tests.support.clocks import HOUR, moment, status
from tests.support.objects import condition, created
from tests.support.pools import members, wait_members, wait_ready_replicas

POOL = "SandboxWarmPool"


def window(opens, **fields):
    """A daily window, one of whose openings is at that time."""
    at = time.gmtime(opens)
    daily = f"{at.tm_min} {at.tm_hour} * * *"
    return {"name": "class", "cron": daily, "durationSeconds": HOUR, "replicas": 3} | fields


def minutes_from_now(count):
    return (int(time.time()) // 60 + count) * 60


def test_members_are_ready_before_a_window_opens_and_a_restart_changes_nothing(
    api, controller, settle, audit
):
    opens, opened = minutes_from_now(10), minutes_from_now(-10)
    autoscaling = {"maxReplicas": 3, "scaleDownDelaySeconds": HOUR}
    api.create(template())
    api.create(pool("open", replicas=0, schedule=[window(opened)], autoscaling=autoscaling))
    before = wait_members(api, 3, pool="open")
    wait_ready_replicas(api, 3, "open")
    grows = int(time.time()) + 6
    api.create(pool("soon", replicas=0, schedule=[window(opens, leadSeconds=opens - grows)]))
    api.wait(POOL, "soon", lambda found: status(found, "nextWindow"))
    audit.mark()

    controller.crash()
    controller.start()

    for member in wait_members(api, 3, pool="soon"):
        assert grows <= created(member) <= moment(member, "firstReadyTime") < opens
    soon = wait_ready_replicas(api, 3, "soon")
    times = {"startTime": format_time(opens), "endTime": format_time(opens + HOUR)}
    assert status(soon, "nextWindow") == {"name": "class", "replicas": 3} | times
    assert (status(soon, "desiredReplicas"), soon["metadata"]["generation"]) == (3, 1)
    settle()
    assert set(map(uid, members(api, "open"))) == set(map(uid, before))
    assert audit.writes(name="open") == []

    closes = int(time.time()) + 3
    shortened = window(opened, durationSeconds=closes - opened)
    api.patch(POOL, "open", {"spec": {"schedule": [shortened]}})

    wait_members(api, 0, pool="open")
    assert time.time() >= closes
    closed = api.wait(POOL, "open", lambda found: status(found, "desiredReplicas") == 0)
    assert status(closed, "currentWindow") is None
    assert moment(closed, "nextWindow", "startTime") == opened + 24 * HOUR


def test_a_bad_window_is_refused_and_one_that_is_stored_anyway_stops_no_other(api):
    opened = minutes_from_now(-10)
    windows = [window(opened, name="lost", timeZone="Berlin"), window(opened, replicas=1)]
    bad = pool(replicas=0, schedule=windows)
    words = 'spec.schedule[0].timeZone: "Berlin" is not a known time zone; did you mean Europe/B'
    with pytest.raises(ApiError) as refusal:
        api.create(bad)
    assert words in refusal.value.message
    assert words in check(stdin=yaml.safe_dump(bad)).output

    api.create(template())
    api.unchecked.create(bad)

    degraded = condition(wait_ready_replicas(api, 1), "Degraded")
    assert degraded["reason"] == "InvalidConfiguration"
    assert degraded["message"].startswith("spec.schedule[0].timeZone is not a known time zone")

    api.patch(POOL, "pool", {"spec": {"schedule": None}})

    plain = api.wait(POOL, "pool", lambda found: not status(found, "replicas"))
    assert set(plain["status"]) <= {"observedGeneration", "selector"}
