"""Waiting for the controller, and saying so when there is none to wait for."""

import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies.objects import Obj, name
from sandkeeper.takeover import checks
from sandkeeper.verbs import releases, text
from sandkeeper.verbs.cluster import Cluster, Failure, T
from sandkeeper.verbs.states import is_over, readiness

_NO_ANSWER = "the controller has not answered; run `sandkeeper doctor`"
_NO_CONTROLLER = "no controller runs, since nobody holds its Lease; run `sandkeeper doctor`"
# A wait that is shorter than these needs no commentary. A warm claim takes less than either.
_PROGRESS_SECONDS, _SILENCE_SECONDS = 1, 3


def held_leases(cluster: Cluster, instance: str = "") -> list[Obj]:
    """The controllers' Leases that have a holder, in any namespace."""
    held = []
    for lease in checks.leases(cluster, instance):
        with cluster.unless_odd("Lease", lease):
            if checks.holder(lease, datetime.now(UTC)):
                held.append(lease)
    return held


def why_unanswered(cluster: Cluster) -> str:
    """Only somebody who may list Leases can be told for certain that no controller runs."""
    try:
        found = releases.installed_or_usual(cluster)
        ours = [each for each in found if each.serves(cluster.namespace)] or found
        held = any(held_leases(cluster, each.instance) for each in ours)
        return _NO_ANSWER if held else _NO_CONTROLLER
    except ApiError:
        return _NO_ANSWER


class Wait:
    """All of one verb's waiting, under one timeout. It polls, so it needs no right to watch."""

    def __init__(self, cluster: Cluster, seconds: int) -> None:
        self._cluster, self._seconds, self._start = cluster, seconds, time.monotonic()
        self._warned = False

    def versions(self, obj: T, *, needs_answer: bool = True) -> Iterator[T]:
        """Read the object at once, and then less and less often until the time is up."""
        pause = 0.05
        yield self._cluster.reread(obj)
        while self._elapsed < self._seconds:
            if self._elapsed > _SILENCE_SECONDS and not self._warned:
                self._warned, cause = True, why_unanswered(self._cluster)
                if needs_answer or cause == _NO_CONTROLLER:
                    text.tell(f"warning: {cause}")
            time.sleep(pause)
            pause = min(pause * 1.5, 1)
            yield self._cluster.reread(obj)

    def until(self, obj: T, answered: Callable[[T], object], otherwise: str) -> T:
        """Return the object once the controller has acted. `otherwise` starts the error."""
        for current in self.versions(obj):
            if answered(current):
                return current
        raise Failure(f"{otherwise}: {why_unanswered(self._cluster)}")

    def ready(self, obj: T, *, may_finish: bool = False) -> T:
        """Return the object once it is Ready, and say meanwhile what it waits for.

        With `may_finish`, a pod that succeeds before we have seen it Ready is no failure.
        """
        late = f"{name(obj)} is not Ready after {text.duration(self._seconds)}"
        ready = readiness(self.until(obj, readiness, late))
        told = None
        for current in self.versions(obj, needs_answer=False):
            ready = readiness(current) or ready
            if ready.get("status") == "True" or (
                may_finish and ready.get("reason") == "PodSucceeded"
            ):
                return current
            if is_over(ready):
                raise Failure(f"{text.title(obj)}: {ready['reason']}: {ready['message']}")
            if self._elapsed > _PROGRESS_SECONDS and ready["message"] != told:
                text.tell(told := ready["message"])
        if (cause := why_unanswered(self._cluster)) != _NO_CONTROLLER:
            cause = ready.get("message", cause)
        raise Failure(f"{late}: {cause}")

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._start
