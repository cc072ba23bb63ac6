"""The limits on the size of an object, which the webhook and the controller both enforce."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sandkeeper.policies.kinds import View
from sandkeeper.policies.objects import Obj, annotations, dig, labels
from sandkeeper.policies.violation import Violation

# Checking an object takes time for each of its values. A large pod spec has about 1,000.
MAX_VALUES = 10_000
# Code that copies or compares an object calls itself for each level. A pod spec has about 12.
MAX_DEPTH = 64


class Size(NamedTuple):
    values: int
    depth: int


@dataclass(frozen=True)
class Unread:
    """Stands for a part of an object that is so far over a limit that it was not decoded.

    Two of them are equal if the parts that they stand for are equal.
    """

    size: Size
    digest: bytes


def size_faults(obj: Obj | None) -> list[Violation]:
    size = measure(counted_parts(obj), stop_at=MAX_VALUES)
    if size.values > MAX_VALUES:
        problem = f"has over {MAX_VALUES} values, labels and annotations included"
        return [Violation("spec", problem, "move bulk data to a ConfigMap")]
    if size.depth > MAX_DEPTH:
        problem = f"is nested over {MAX_DEPTH} levels deep"
        return [Violation("spec", problem, "remove what is not a field of the pod")]
    return []


def key_count(metadata: Obj | None) -> int:
    """How many labels and annotations there are in metadata for a pod."""
    return sum(len(dig(metadata, part, default=())) for part in ("labels", "annotations"))


def is_wide(obj: View) -> bool:
    """Whether a claim or a Sandbox takes tens of times as long to reconcile as most do."""
    metadata = obj.spec.get("additionalPodMetadata") or dig(obj.spec, "podTemplate", "metadata")
    return key_count(metadata) + len(obj.spec.get("env", ())) > MAX_VALUES // 20


def counted_parts(obj: Obj | None) -> list[Any]:
    return [dig(obj, "spec"), labels(obj), annotations(obj)]


def measure(parts: Iterable[Any], stop_at: float = float("inf")) -> Size:
    """Count every object, list and scalar in the parts, until there are more than `stop_at`."""
    level = list(parts)
    values, depth, deepest = len(level), 0, 0
    while level:
        depth += 1
        below: list[Any] = []
        for value in level:
            if isinstance(value, str):
                continue
            if isinstance(value, Unread):
                values += value.size.values
                deepest = max(deepest, depth + value.size.depth)
            elif isinstance(value, dict | list):
                values += len(value)
                if values > stop_at:
                    return Size(values, depth)
                below += value.values() if isinstance(value, dict) else value
        level = below
    return Size(values, max(depth, deepest))
