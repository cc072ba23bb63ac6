"""`failedPodPolicy: Recreate`: which pods are replaced, and how long the next one waits."""

from typing import NamedTuple

from sandkeeper.backoff import backoff
from sandkeeper.policies import pods
from sandkeeper.policies.kinds import Pod, Sandbox

_FIRST_DELAY = 5
_LONGEST_DELAY = 300
_STABLE_SECONDS = 600


class Backoff(NamedTuple):
    """A Sandbox's recent failures. The default is that of a Sandbox which has had none."""

    not_before: float = 0  # when the next pod may be created
    running_since: float | None = None
    failures: int = 0

    @property
    def delay(self) -> int:
        return int(backoff(self.failures, _FIRST_DELAY, _LONGEST_DELAY)) if self.failures else 0


def should_recreate(sandbox: Sandbox, pod: Pod | None) -> bool:
    applies = sandbox.recreates and not sandbox.is_suspended
    return applies and pod is not None and pods.outcome(pod) == "Failed"


def after_failure(last: Backoff, now: float) -> Backoff:
    """The back-off once a failed pod has been deleted: 5 s, doubling up to 5 min."""
    failed = Backoff(failures=last.failures + 1)
    return failed._replace(not_before=now + failed.delay)


def observed(backoff: Backoff, sandbox: Sandbox, pod: Pod | None, now: float) -> Backoff:
    """The back-off after a look at the Sandbox's pod.

    Failures are forgotten once one pod has run for ten minutes on end or has succeeded, and when
    the Sandbox is suspended or its policy changes.
    """
    since = backoff.running_since
    stable = since is not None and now - since >= _STABLE_SECONDS
    succeeded = pod and not pod.is_terminating and pods.outcome(pod) == "Succeeded"
    if not backoff.failures or stable or succeeded or sandbox.is_suspended or not sandbox.recreates:
        return Backoff()
    if pod and pod.phase == "Running" and not pod.is_terminating:
        return backoff._replace(running_since=now if since is None else since)
    return backoff._replace(running_since=None)
