"""The windows of a pool's `schedule`."""

from sandkeeper.policies.admission.request import Caution, Findings, Request, show
from sandkeeper.policies.admission.shape import closest
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.pools import schedule
from sandkeeper.policies.schemas import spec_schema
from sandkeeper.policies.violation import Violation

UNLIKELY_SIZE = 10_000
_FIVE_FIELDS = 'write minute, hour, day of month, month and day of week, as in "0 9 * * 1-5"'
_RANGES = (
    "write a minute (0-59), an hour (0-23), a day that the month has, a month (1-12) "
    "and a day of week (0-7), or * for any"
)


def windows(request: Request) -> Findings:
    most = spec_schema("SandboxWarmPool")["properties"]["schedule"]["maxItems"]
    names: set[str] = set()
    for position, window in enumerate(request.spec.get("schedule", [])[:most]):
        field = f"spec.schedule[{position}]"
        if window["name"] in names:
            problem = f"{show(window['name'])} is used twice"
            yield Violation(f"{field}.name", problem, "give each window a name of its own")
        names.add(window["name"])
        yield from _times(field, window, request.now)
        if "replicas" in window:
            yield from _size(f"{field}.replicas", window["replicas"], request.spec)
        request.lookups.pause()


def _times(field: str, window: Obj, now: float) -> Findings:
    # A number that was missing or faulty has been reported, and is absent here.
    window = {"durationSeconds": 1, "replicas": 0} | window
    zone, line = window.get("timeZone", "UTC"), window["cron"]
    if zone not in schedule.zone_names():
        problem = f"{show(zone)} is not a known time zone"
        yield Violation(f"{field}.timeZone", problem, _zone_fix(zone))
        window["timeZone"] = "UTC"
    try:
        first = schedule.next_opening(window, now)
    except schedule.Unreadable as error:
        yield Violation(f"{field}.cron", f"{show(line)} {error}", _cron_fix(line))
        return
    if first is None:
        problem = f"{show(line)} matches no time in the next {schedule.HORIZON_YEARS} years"
        yield Violation(f"{field}.cron", problem, "check its day of month, month and day of week")
    elif line.split()[0] == "*":
        problem = f"{show(line)} opens the window again each minute"
        fix = "write the minute at which it opens, such as 0, and its length in durationSeconds"
        yield Caution(f"{field}.cron", problem, fix)


def _zone_fix(zone: str) -> str:
    known = sorted(schedule.zone_names())
    city = f"/{zone.replace(' ', '_').lower()}"
    meant = next((each for each in known if each.lower().endswith(city)), None)
    # An offset is never corrected: the nearest name, such as Etc/GMT+2, has the opposite sign.
    if not any(map(str.isdigit, zone)) and (meant := meant or closest(zone, known, 0.8)):
        return f"did you mean {meant}?"
    return "write an IANA name, such as Europe/Berlin"


def _cron_fix(line: str) -> str:
    fields = line.split()
    if fields and "TZ=" in fields[0]:
        return "move the zone to timeZone"
    if len(fields) == 6:
        return f"leave out the seconds or the year, and {_FIVE_FIELDS}"
    return _RANGES if len(fields) == 5 else _FIVE_FIELDS


def _size(field: str, replicas: int, spec: Obj) -> Findings:
    most = dig(spec, "autoscaling", "maxReplicas")
    if most and most < replicas:
        problem = f"{replicas} is more than spec.autoscaling.maxReplicas, which is {most}"
        yield Violation(field, problem, f"lower it, or set maxReplicas to {replicas} or more")
    elif replicas > UNLIKELY_SIZE:
        yield Caution(field, f"{replicas} starts that many pods", "check the number")
    elif replicas < (usual := spec.get("replicas", 1)):
        problem = f"{replicas} does nothing, since a window never goes below spec.replicas, {usual}"
        yield Caution(field, problem, "lower spec.replicas, and add windows for the busy hours")
