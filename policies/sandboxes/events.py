"""Which changes to a Sandbox's status deserve a Warning Event."""

from collections.abc import Iterator

from sandkeeper.policies.lifetime.deadline import Timeline
from sandkeeper.policies.objects import Obj, condition, dig
from sandkeeper.policies.times import format_time


def warnings(before: Obj, after: Obj, timeline: Timeline) -> Iterator[tuple[str, str]]:
    """Yield a reason and a message for each."""

    def changed(*path: str) -> bool:
        return dig(before, "status", *path) != dig(after, "status", *path)

    ready, was = (condition(sandbox, "Ready") or {} for sandbox in (after, before))
    if ready.get("reason") == "MultiplePods" != was.get("reason"):
        yield "MultiplePods", ready["message"]

    probe = dig(after, "status", "activity", "lastProbe")
    if probe and probe["result"] != "Success" and changed("activity", "lastProbe", "message"):
        yield "ProbeFailed", f"{probe['message']}; nothing is paused or deleted until it succeeds"

    if (fault := dig(after, "status", "activity", "message")) and changed("activity", "message"):
        yield "InvalidActivityRules", fault

    known = {t["uid"]: _grace_start(t) for t in dig(before, "status", "policies", default=())}
    for terms in dig(after, "status", "policies", default=()):
        source = f"Policy/{terms['name']}"
        dates = [d.at for d in timeline.deadlines if (d.source, d.action) == (source, "Delete")]
        if dates and _grace_start(terms) not in (None, known.get(terms["uid"])):
            yield (
                "PolicyGrace",
                f"{source} now applies, and may delete it from {format_time(min(dates))}",
            )


def _grace_start(terms: Obj) -> str | None:
    return terms.get("tightenedTime") or terms.get("graceStartTime")
