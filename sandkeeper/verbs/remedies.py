"""What `explain` says about lost pods and restarted containers, and what to do about them."""

from collections.abc import Iterator

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Sandbox
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.setup import FAILED
from sandkeeper.verbs import text

# Each key is a reason of Kubernetes', as it appears in a Sandbox's status.
_REMEDIES = {
    "OOMKilled": "a container ran out of memory: use less, or raise resources.limits.memory",
    "Evicted": "the node evicted the pod: raise the request or the limit of what ran short",
    "EvictionByEvictionAPI": "the pod was evicted, as by a drain: a disruption budget delays that",
    "PreemptionByScheduler": "a more important pod took its room: set a higher priorityClassName",
}
_SETUP = (
    "the setup is tried again, ever more slowly; a new value of the claim's annotation "
    f"{keys.FILES_VERSION} retries it at once"
)
_SCRIPT = "the script's output is not kept: start it with `exec >/tmp/setup.log 2>&1` to see it"
_VOLUME = "only files on a volume outlast a pod: add volumeClaimTemplates to keep work"


def replacements(report: Obj) -> Iterator[str]:
    if found := report["podReplacements"]:
        yield f"pod replaced {_how_often(found)}; all that was not on a volume was lost"


def restarts(report: Obj) -> Iterator[str]:
    # While a container keeps crashing, the Ready message already names it and its last exit.
    if (found := report["containerRestarts"]) and "last exit" not in report["message"]:
        yield f'container "{found.get("container")}" restarted {_how_often(found)}'


def _how_often(record: Obj) -> str:
    last = f", last {text.relative(record['lastTime'])}" if "lastTime" in record else ""
    reason = f" ({record['lastReason']})" if "lastReason" in record else ""
    return f"{text.count(record.get('count', 1), 'time')}{last}{reason}"


def remedies(report: Obj, sandbox: Sandbox | None) -> Iterator[str]:
    """`sandbox` is None if the user may not read it."""
    records = report["podReplacements"], report["containerRestarts"]
    causes = " ".join([report["message"], *(dig(r, "lastReason", default="") for r in records)])
    yield from (remedy for reason, remedy in _REMEDIES.items() if reason in causes)
    if report["podReplacements"] and not (sandbox and sandbox.volumes):
        yield _VOLUME
    if report["message"].startswith(FAILED):
        yield from (_SETUP, _SCRIPT) if "the script" in report["message"] else (_SETUP,)
    again = f"`sandkeeper resume {report['object']} -n {report['namespace']}`"
    if report["reason"] == "PodFailed":
        yield f"{again} starts a new pod; `failedPodPolicy: Recreate` does that by itself"
    elif report["reason"] == "PodSucceeded":
        yield f"{again} runs it again"
