"""`failedPodPolicy: Recreate`: which pods are replaced, and how long the next one waits."""

from typing import NamedTuple

from sandkeeper.policies import pods
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.states import is_suspended

_FIRST_DELAY = 5
_LONGEST_DELAY = 300
_STABLE_SECONDS = 600


class Backoff(NamedTuple):
    """A Sandbox's recent failures. The default is that of a Sandbox which has had none."""

    delay: int = 0
    not_before: float = 0  # when the next pod may be created
    running_since: float | None = None


def _applies(sandbox: Obj) -> bool:
    return sandbox["spec"].get("failedPodPolicy") == "Recreate" and not is_suspended(sandbox)


def should_recreate(sandbox: Obj, pod: Obj | None) -> bool:
    return pod is not None and _applies(sandbox) and pods.outcome(pod) == "Failed"


def after_failure(backoff: Backoff, now: float) -> Backoff:
    """The back-off once a failed pod has been deleted: 5 s, doubling up to 5 min."""
    delay = min(backoff.delay * 2 or _FIRST_DELAY, _LONGEST_DELAY)
    return Backoff(delay, now + delay)


def observed(backoff: Backoff, sandbox: Obj, pod: Obj | None, now: float) -> Backoff:
    """The back-off after a look at the Sandbox's pod.

    Failures are forgotten once one pod has run for ten minutes on end or has succeeded, and when
    the Sandbox is suspended or its policy changes.
    """
    since = backoff.running_since
    stable = since is not None and now - since >= _STABLE_SECONDS
    succeeded = pod and not pods.is_terminating(pod) and pods.outcome(pod) == "Succeeded"
    if not backoff.delay or stable or succeeded or not _applies(sandbox):
        return Backoff()
    if pod and pods.phase(pod) == "Running" and not pods.is_terminating(pod):
        return backoff._replace(running_since=now if since is None else since)
    return backoff._replace(running_since=None)
