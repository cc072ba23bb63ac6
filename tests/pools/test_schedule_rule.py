"""The size that a schedule asks for, and what the webhook says of one. No cluster is needed."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandkeeper.policies.kinds import view
from sandkeeper.policies.pools import autoscaling, schedule
from sandkeeper.policies.times import format_time, parse_time
from tests.admission.judging import fields, judge, lines, stored
from tests.support.builders import pool, template

HOUR, DAY = 3600, 86400
BERLIN = "Europe/Berlin"
NEVER = "0 0 */31 * 1#2"  # the first of the month, when it is the second Monday


def window(cron="0 9 * * 1-5", **more):
    return {"name": "class", "cron": cron, "durationSeconds": 2 * HOUR, "replicas": 30} | more


def at(text):
    return parse_time(f"{text}Z")


def size(windows, now, replicas=1):
    return schedule.minimum(view(pool(replicas=replicas)), schedule.capacity(windows, now))


LAB = window("0 10 * * *", name="lab", replicas=10, leadSeconds=0)


@pytest.mark.parametrize(
    ("windows", "now", "expected"),
    [
        pytest.param([window()], "2027-01-04T08:54:59", 1, id="before-the-lead"),
        pytest.param([window()], "2027-01-04T08:55:00", 30, id="grows-five-minutes-ahead"),
        pytest.param([window()], "2027-01-04T10:59:59", 30, id="the-lead-does-not-shorten-it"),
        pytest.param([window()], "2027-01-04T11:00:00", 1, id="closes"),
        pytest.param([window()], "2027-01-03T09:30:00", 1, id="sunday"),
        pytest.param([window(replicas=0)], "2027-01-04T09:30:00", 1, id="never-below-replicas"),
        pytest.param([window(leadSeconds=DAY)], "2027-01-03T09:00:00", 30, id="a-long-lead"),
        pytest.param([LAB], "2027-01-04T09:59:59", 1, id="no-lead"),
        pytest.param([LAB, window()], "2027-01-04T10:30:00", 30, id="the-largest-not-the-sum"),
        pytest.param([LAB, window()], "2027-01-04T11:00:00", 10, id="the-smaller-goes-on"),
        pytest.param([window(timeZone=BERLIN)], "2027-01-04T07:55:00", 30, id="winter"),
        pytest.param([window(timeZone=BERLIN)], "2027-07-05T06:55:00", 30, id="summer"),
        pytest.param([window(timeZone=BERLIN)], "2027-07-05T09:00:00", 1, id="summer-end"),
        pytest.param([window("0 23 * * 5")], "2027-01-09T00:30:00", 30, id="past-midnight"),
        pytest.param([window("0 * * * *")], "2027-01-04T11:00:00", 30, id="longer-than-period"),
        pytest.param([window(NEVER)], "2027-02-01T00:00:00", 1, id="never-opens"),
    ],
)
def test_the_minimum(windows, now, expected):
    assert size(windows, at(now)) == expected


# In 2027, Berlin skips 02:00 to 03:00 on 28 March, and has that hour twice on 31 October.
@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        pytest.param("0 9 * * *", "03-27T00:00", "03-27T08:00 03-28T07:00", id="spring"),
        pytest.param("0 9 * * *", "10-30T00:00", "10-30T07:00 10-31T08:00", id="autumn"),
        pytest.param("30 2 * * *", "03-27T12:00", "03-28T01:00 03-29T00:30", id="skipped-time"),
        pytest.param("30 2 * * *", "10-30T12:00", "10-31T00:30 11-01T01:30", id="repeated-time"),
        pytest.param("30 2 * * *", "10-31T01:15", "11-01T01:30", id="asked-in-the-second-pass"),
        pytest.param("30 * * * *", "10-31T00:00", "10-31T00:30 10-31T01:30", id="hourly-autumn"),
        pytest.param("30 * * * *", "03-28T00:00", "03-28T00:30 03-28T01:30", id="hourly-spring"),
    ],
)
def test_openings_around_a_change_of_the_clocks(cron, after, expected):
    now = at(f"2027-{after}:00")
    for start in expected.split():
        opening = schedule.next_opening(window(cron, timeZone=BERLIN), now)

        assert format_time(opening.start) == f"2027-{start}:00Z"
        assert opening.end - opening.start == 2 * HOUR
        now = opening.start


CHANGES = [
    (BERLIN, "2027-03-28T01:00:00"),
    (BERLIN, "2027-10-31T01:00:00"),
    ("America/Santiago", "2027-04-04T03:00:00"),  # at midnight
    ("America/Santiago", "2027-09-05T04:00:00"),
    ("Australia/Lord_Howe", "2027-04-03T15:00:00"),  # by half an hour
    ("Australia/Lord_Howe", "2027-10-02T15:30:00"),
    ("Pacific/Chatham", "2027-04-03T14:00:00"),  # at a quarter to the hour
    ("Pacific/Chatham", "2027-09-25T14:00:00"),
]


def daily_starts(zone, hour, minute, around):
    """The first minute of each day at which the clock on the wall has reached that time."""
    first = datetime.fromtimestamp(around - 3 * DAY, UTC)
    days = {}
    for step in range(6 * 24 * 4):
        local = (first + timedelta(minutes=15 * step)).astimezone(ZoneInfo(zone))
        if (local.hour, local.minute) >= (hour, minute):
            days.setdefault(local.date(), local.timestamp())
    return list(days.values())


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    change=st.sampled_from(CHANGES),
    hour=st.integers(0, 3),
    minute=st.sampled_from([0, 15, 30, 45]),
    quarters=st.tuples(st.integers(1, 12), st.integers(0, 8), st.integers(-12, 12)),
    nudge=st.sampled_from([-0.5, 0, 0.5]),
)
def test_it_agrees_with_watching_the_clock(change, hour, minute, quarters, nudge):
    zone, (length, lead, offset) = change[0], (900 * each for each in quarters)
    now, starts = at(change[1]) + offset + nudge, daily_starts(zone, hour, minute, at(change[1]))
    daily = window(
        f"{minute} {hour} * * *", timeZone=zone, durationSeconds=length, leadSeconds=lead
    )

    found = schedule.capacity([daily], now)

    assert found.until > now
    for moment in (now, found.until - 0.5):
        assert bool(found.current) == any(s - lead <= moment < s + length for s in starts)
        assert found.upcoming.start == min(s for s in starts if s > moment)


@pytest.mark.parametrize(("zone", "change"), CHANGES)
@pytest.mark.parametrize("hour", [23, 0, 1, 2, 3])
def test_a_line_with_a_star_opens_whenever_the_clock_shows_such_a_time(zone, change, hour):
    times = [at(change) + 900 * step for step in range(-12, 2 * 24 * 4)]
    starts = [each for each in times if datetime.fromtimestamp(each, ZoneInfo(zone)).hour == hour]

    for now in times[:24]:
        opening = schedule.next_opening(window(f"*/15 {hour} * * *", timeZone=zone), now)

        assert opening.start == min(start for start in starts if start > now)


@pytest.mark.parametrize(
    "costly",
    [
        pytest.param(window(NEVER), id="never-opens"),
        pytest.param(window("* 2 25-31 3 */7", timeZone=BERLIN), id="only-in-skipped-hours"),
        pytest.param(window("* * * * *", durationSeconds=366 * DAY), id="half-a-million-overlap"),
    ],
)
def test_the_search_is_bounded(costly, monkeypatch):
    days, matches = [], schedule.CronSim.match_day
    monkeypatch.setattr(
        schedule.CronSim, "match_day", lambda self, day: days.append(day) or matches(self, day)
    )

    found = schedule.capacity([costly], at("2027-01-04T12:00:00"))

    assert 0 < len(days) < 2500
    assert found.fault is None
    assert found.since < found.until <= found.since + DAY


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.text("0123*,-/#LW?²", min_size=1, max_size=4) | st.just("*"), max_size=6))
def test_a_line_that_the_controller_cannot_use_is_one_that_the_webhook_refuses(parts):
    windows = [window(" ".join(parts))]

    found = schedule.capacity(windows, at("2027-01-04T12:00:00"))

    assert bool(judge(pool(schedule=windows)).faults) == (found.upcoming is None)


def test_a_window_that_cannot_be_read_is_named_and_the_others_still_count():
    windows = [window(timeZone="../../etc/passwd", replicas=99), window()]

    found = schedule.capacity(windows, at("2027-01-04T09:30:00"))

    assert found.fault == "spec.schedule[0].timeZone is not a known time zone, so it is ignored"
    assert found.current.replicas == 30


def test_the_29th_of_february_is_found():
    found = schedule.capacity([window("0 9 29 2 *")], at("2028-03-01T00:00:00"))

    assert format_time(found.upcoming.start) == "2032-02-29T09:00:00Z"


@pytest.mark.parametrize(("desired", "kept"), [(30, 1), (40, 40)])
def test_a_restart_does_not_take_a_windows_size_for_demand(desired, kept):
    status = {"desiredReplicas": desired, "currentWindow": {"replicas": 30}}
    found = stored(pool(autoscaling={"maxReplicas": 50}), status=status)

    assert autoscaling.Demand(view(found), 100).size(view(found), 101)[0] == kept


@pytest.mark.parametrize(
    ("given", "field", "words"),
    [
        (window("0 0 9 * * 1-5"), "cron", "has 6 fields instead of 5; leave out the seconds"),
        (window("@daily"), "cron", "has 1 field instead of 5; write minute, hour"),
        (window("CRON_TZ=UTC 0 9 * * *"), "cron", "move the zone to timeZone"),
        (window("0 24 * * *"), "cron", "has a bad hour; write a minute (0-59), an hour (0-23)"),
        (window("0 9 30 2 *"), "cron", "has a bad day-of-month"),
        (window(NEVER), "cron", "matches no time in the next 5 years"),
        (window(timeZone="Berlin"), "timeZone", "did you mean Europe/Berlin?"),
        (window(timeZone="America/NewYork"), "timeZone", "did you mean America/New_York?"),
        *(
            (window(timeZone=zone), "timeZone", "known time zone; write an IANA name")
            for zone in ("GMT+2", "CEST", "Asia/Mumbai", "est", "East")
        ),
        (window(timeZone="localtime"), "timeZone", "is not a known time zone"),
        (window(replicas=51), "replicas", "or set maxReplicas to 51 or more"),
        (window(replicas="many"), "replicas", "is not a whole number"),
        (window(durationSeconds="2h"), "durationSeconds", "write 7200"),
        (window(name="My class"), "name", "lower-case letters"),
    ],
)
def test_a_refusal_names_the_field_and_the_fix(given, field, words):
    verdict = judge(pool(schedule=[given], autoscaling={"maxReplicas": 50}))

    assert fields(verdict.faults) == [f"spec.schedule[0].{field}"]
    assert words in lines(verdict.faults)[0]


@pytest.mark.parametrize(
    ("windows", "refused", "warned"),
    [
        pytest.param([window(), LAB], [], [], id="sound"),
        pytest.param([window(), window()], ["[1].name"], [], id="one-name-twice"),
        pytest.param([window("x", timeZone="y")], ["[0].timeZone", "[0].cron"], [], id="both"),
        pytest.param([window(name=f"w{n}") for n in range(33)], [""], [], id="too-many"),
        pytest.param([window("* 9 * * *")], [], ["[0].cron"], id="every-minute"),
        pytest.param([window(replicas=0)], [], ["[0].replicas"], id="meant-to-shrink"),
        pytest.param([window(replicas=30_000)], [], ["[0].replicas"], id="unlikely"),
    ],
)
def test_what_is_refused_and_what_only_warns(windows, refused, warned):
    verdict = judge(pool(schedule=windows), template())

    assert fields(verdict.faults) == [f"spec.schedule{each}" for each in refused]
    assert fields(verdict.warnings) == [f"spec.schedule{each}" for each in warned]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (window("0 9 1-7 * 1"), "opens on those days of the month and also on those of the week"),
        (window("*/90 * * * *"), '"*/90" starts again each hour'),
        (window("*/45 9-17 * * *"), '"*/45" starts again each hour'),
        (window("0 0-23/36 * * *"), '"0-23/36" starts again each day'),
        (window("0 9 */14 * *"), '"*/14" starts again each month'),
        (window("0 9 * * 1/2"), '"1/2" starts again each week'),
        (window(timeZone="EST"), "has no summer time"),
        (window(timeZone="Etc/GMT+2"), "is UTC-02:00"),
        *((window(line), None) for line in ("*/15 */6 * */3 *", "0 9-17/5 * * 1#1", "0 9 1 * ?")),
        *((window(timeZone=zone), None) for zone in ("UTC", "CET", "Asia/Kolkata")),
    ],
)
def test_a_window_that_opens_at_other_times_than_it_seems_to_warns(given, words):
    verdict = judge(pool(schedule=[given]), template())

    assert [words in line for line in lines(verdict.warnings)] == [True] * bool(words)
    assert verdict.faults == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("0 9 * * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 * * fri-mon", "0 9 * * 5,6,0,1"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 12,21-3/2 * * *", "0 12,21,23,1,3 * * *"),
        ("0 9 30-2 NOV-FEB *", "0 9 30,31,1,2 11,12,1,2 *"),
        ("0 9 ? * MON-FRI", "0 9 * * 1-5"),
        ("0 9 15 * ?", "0 9 15 * *"),
    ],
)
def test_a_range_may_wrap_and_a_question_mark_is_any_day(typed, meant):
    def starts(line):
        now = at("2027-01-04T12:00:00")
        return [now := schedule.next_opening(window(line), now).start for _ in range(20)]

    assert judge(pool(schedule=[window(typed)])).faults == []
    assert starts(typed) == starts(meant)


def test_max_replicas_cannot_be_lowered_below_a_window():
    old = stored(pool(schedule=[window()], autoscaling={"maxReplicas": 30}))

    verdict = judge(pool(schedule=[window()], autoscaling={"maxReplicas": 29}), old=old)

    assert fields(verdict.faults) == ["spec.schedule[0].replicas"]
