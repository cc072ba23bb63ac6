"""The conditions of Sandboxes and claims. Their reasons and messages are protocol."""

from collections.abc import Iterable
from typing import NamedTuple

from sandkeeper.policies.objects import Obj, condition
from sandkeeper.policies.times import format_time

# Earlier releases stored an error that no retry can cure as a `ReconcilerError` with this prefix.
# Such a status stays until the Sandbox's next reconcile, so `configuration_error` reads both forms.
PERMANENT = "invalid configuration: "
# The official SDK gives up on a claim that shows one of these, even for a moment.
FINAL_REASONS = frozenset(
    "TemplateNotFound WarmPoolNotFound InvalidMetadata EnvVarsInjectionRejected "  # noqa: SIM905
    "VolumeClaimTemplatesError ClaimExpired SandboxExpired InvalidConfiguration PodFailed "
    "PodSucceeded".split()
)

# The message of `Finished` for a job whose pod was taken away.
POD_LOST = "Pod was deleted while it ran; `sandkeeper resume` runs it again"


class Condition(NamedTuple):
    type: str
    status: str
    reason: str
    message: str

    @classmethod
    def of(cls, stored: Obj) -> "Condition":
        return cls(*(stored.get(key, "") for key in cls._fields))


def not_ready(reason: str, message: str) -> Condition:
    return Condition("Ready", "False", reason, message)


def error_seen(error: object) -> Condition:
    return not_ready("ReconcilerError", f"Error seen: {error}")


def blames_object(status: int, message: str) -> bool:
    """Whether the API server's validation refused an object, so that no retry can help.

    An admission policy may accept the same request later, and a proxy's answer says nothing of it.
    """
    invalid = status == 422 and "is invalid" in message and "denied" not in message
    return invalid or (status == 400 and "cannot be handled as" in message)


def unexpected(error: Exception) -> str:
    """The text of an error that we did not foresee may quote a secret, so only the log has it."""
    return f"{type(error).__name__}; see the controller's log"


def configuration_error(obj: Obj | None) -> str | None:
    """The error that no retry can cure, if the object's Ready condition reports one."""
    ready = Condition.of(condition(obj, "Ready") or {})
    if ready.reason == "InvalidConfiguration":
        return ready.message
    prefix = error_seen(PERMANENT).message
    return ready.message.removeprefix(prefix) if ready.message.startswith(prefix) else None


def copied(obj: Obj | None, kind: str) -> Condition | None:
    stored = condition(obj, kind)
    return Condition.of(stored) if stored else None


def stamped(conditions: Iterable[Condition | None], obj: Obj, now: float) -> list[Obj]:
    """Give conditions their stored form. A transition time moves only when its status does."""
    stored = []
    for wanted in filter(None, conditions):
        before = condition(obj, wanted.type)
        same = before and before["status"] == wanted.status and before.get("lastTransitionTime")
        stored.append(
            wanted._asdict()
            | {
                "message": wanted.message[:4096],
                "lastTransitionTime": same or format_time(now),
                "observedGeneration": obj["metadata"]["generation"],
            }
        )
    return stored


def readiness(obj: Obj) -> Obj:
    """Its Ready condition; empty if the controller has not seen this version of its spec."""
    ready = condition(obj, "Ready") or {}
    return ready if ready.get("observedGeneration") == obj["metadata"]["generation"] else {}
