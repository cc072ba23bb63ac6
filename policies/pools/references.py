"""Names by which one object refers to another, and which the API server stores unchecked."""

import json
import re
from collections.abc import Iterator

from sandkeeper.policies.kinds import View
from sandkeeper.policies.violation import Violation

_MAX_NAME = 253
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def is_name(text: str) -> bool:
    """Whether an object could have this name."""
    return len(text) <= _MAX_NAME and bool(_NAME.fullmatch(text))


def name_faults(text: str, field: str) -> Iterator[Violation]:
    if not is_name(text):
        fix = f"use up to {_MAX_NAME} lower-case letters, digits, '-' or '.'"
        yield Violation(field, f"{json.dumps(text[:_MAX_NAME])} is not a name", fix)


def reference_faults(obj: View, key: str) -> Iterator[Violation]:
    """Check a reference in the spec, such as `warmPoolRef`."""
    return name_faults(obj.spec[key]["name"], f"spec.{key}.name")
