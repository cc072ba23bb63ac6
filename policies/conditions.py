"""The conditions of Sandboxes and claims. Their reasons and messages are protocol."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sandkeeper.policies.kinds import View
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import format_time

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
    def of(cls, stored: Mapping[str, Any]) -> "Condition":
        return cls(*(stored.get(key, "") for key in cls._fields))


def not_ready(reason: str, message: str) -> Condition:
    return Condition("Ready", "False", reason, message)


class Refusal(Exception):
    """A claim or a Sandbox cannot be served now. This becomes its Ready condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason, self.message, self.condition = reason, message, not_ready(reason, message)

    @classmethod
    def invalid(cls, problem: str) -> "Refusal":
        """A fault that only an edit of the spec can cure. Clients give up on its reason."""
        return cls("InvalidConfiguration", problem)

    @classmethod
    def error(cls, problem: object) -> "Refusal":
        """An obstacle that may pass by itself, so that the reconcile is repeated."""
        return cls("ReconcilerError", f"Error seen: {problem}")


def blames_object(status: int, message: str) -> bool:
    """Whether the API server's validation refused an object, so that no retry can help.

    An admission policy may accept the same request later, and a proxy's answer says nothing of it.
    """
    invalid = status == 422 and "is invalid" in message and "denied" not in message
    return invalid or (status == 400 and "cannot be handled as" in message)


def unexpected(error: Exception) -> str:
    """The text of an error that we did not foresee may quote a secret, so only the log has it."""
    return f"{type(error).__name__}; see the controller's log"


def copied(obj: View | None, kind: str) -> Condition | None:
    return Condition.of(stored) if obj and (stored := obj.condition(kind)) else None


def stamped(conditions: Iterable[Condition | None], obj: View, now: float) -> list[Obj]:
    """Give conditions their stored form. A transition time moves only when its status does."""
    stored = []
    for wanted in filter(None, conditions):
        before = obj.condition(wanted.type)
        same = before.get("status") == wanted.status and before.get("lastTransitionTime")
        stamps = {"lastTransitionTime": same or format_time(now), "message": wanted.message[:4096]}
        stored.append(wanted._asdict() | stamps | {"observedGeneration": obj.generation})
    return stored
