"""Edits to a stored object that is over a size limit.

Such an object may be older than the limit, or it may be a plain claim, which skips the webhook.
Its owner must still be able to shrink it, extend it or suspend it. So an edit is admitted unless it
makes the object larger, and the checks see only the object's small parts.
"""

from typing import Any

from sandkeeper.policies.admission.annotations import KNOWN
from sandkeeper.policies.objects import Obj, annotations, dig, labels
from sandkeeper.policies.size import MAX_DEPTH, counted_parts, measure, size_faults
from sandkeeper.policies.violation import Violation

_SMALL_PART = 500  # values
_ALLOWED_GROWTH = 16  # values: enough for a `ttl` and an annotation


def faults(obj: Obj, old: Obj | None) -> list[Violation]:
    found = size_faults(obj)
    if found and size_faults(old):
        allowed = measure(counted_parts(old)).values + _ALLOWED_GROWTH
        return found if measure(counted_parts(obj), allowed).values > allowed else []
    return found


def without_large_parts(obj: Obj, old: Obj) -> tuple[Obj, Obj]:
    """Both versions, less each part that is large in either, so that they can still be compared."""
    large = {key for each in (obj, old) for key, part in _spec(each).items() if _is_large(part)}
    return _reduced(obj, large), _reduced(old, large)


def _reduced(obj: Obj, large: set[str]) -> Obj:
    metadata = dig(obj, "metadata", default={}) | {
        "labels": {} if _is_large(labels(obj)) else labels(obj),
        "annotations": {key: annotations(obj)[key] for key in KNOWN if key in annotations(obj)},
    }
    spec = {key: part for key, part in _spec(obj).items() if key not in large}
    return obj | {"metadata": metadata, "spec": spec}


def _spec(obj: Obj) -> Obj:
    return obj["spec"] if isinstance(obj.get("spec"), dict) else {}


def _is_large(part: Any) -> bool:
    size = measure([part], stop_at=_SMALL_PART)
    return size.values > _SMALL_PART or size.depth >= MAX_DEPTH
