"""Checks against the schemas, in words that name the fix."""

import copy
import difflib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError

from sandkeeper.policies.admission.request import Findings, show
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.schemas import spec_schema
from sandkeeper.policies.times import parse_duration, read_time
from sandkeeper.policies.violation import Violation

_CLOCK = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?"
_TYPE_NAMES = {
    "integer": "a whole number",
    "string": "a string",
    "boolean": "true or false",
    "object": "an object",
    "array": "a list",
}
_TEXT: Obj = {"type": "string"}
_TEXT_MAP: Obj = {"type": "object", "additionalProperties": _TEXT}
_SET_BY_KUBERNETES = (
    "creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generation "
    "managedFields ownerReferences resourceVersion selfLink uid"
)
_METADATA: Obj = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        **dict.fromkeys(_SET_BY_KUBERNETES.split(), True),
        **dict.fromkeys(("name", "generateName", "namespace"), _TEXT),
        **dict.fromkeys(("labels", "annotations"), _TEXT_MAP),
    },
}


def conform(kind: str, obj: Obj, *, strict: bool = False) -> tuple[Obj, list[Violation]]:
    """Return the object's faults, and a copy without them on which the other checks can run.

    Unknown fields are faults only if `strict`. The API server drops them before it calls the
    webhook, so any that arrive there belong to a newer CRD.
    """
    errors = list(_validator(kind).iter_errors(obj))
    if not errors:
        return obj, []
    repaired = copy.deepcopy(obj)
    faults: dict[str, Violation] = {}
    for error in errors:
        _repair(repaired, error)
        if strict or error.validator != "additionalProperties":
            for fault in _explain(error):
                faults.setdefault(fault.field, fault)
    return repaired, list(faults.values())


def field_name(path: Iterable[str | int]) -> str:
    steps = (
        f".{step}" if re.fullmatch(r"[A-Za-z]\w{0,63}", str(step)) else f"[{show(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_lower = {each.lower(): each for each in known}
    found = difflib.get_close_matches(word[:256].lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[found[0]] if found else None


@cache
def _validator(kind: str) -> Draft202012Validator:
    formats = FormatChecker(formats=())
    formats.checks("date-time")(_is_time)
    schema = {
        "type": "object",
        "required": ["metadata", "spec"],
        "additionalProperties": False,
        "properties": {
            **dict.fromkeys(("apiVersion", "kind", "status"), True),
            "metadata": _METADATA,
            "spec": spec_schema(kind),
        },
    }
    return Draft202012Validator(schema, format_checker=formats)


def _is_time(value: object) -> bool:
    if not isinstance(value, str):
        return True  # a fault of type
    written_out = re.fullmatch(_CLOCK + r"(Z|[+-]\d\d:\d\d)", value, re.ASCII | re.IGNORECASE)
    return bool(written_out) and read_time(value) is not None


def _schema(error: ValidationError) -> Obj:
    assert isinstance(error.schema, dict)
    return error.schema


def _missing(error: ValidationError) -> Iterator[str]:
    return (key for key in _schema(error)["required"] if dig(error.instance, key) is None)


def _unknown(error: ValidationError) -> list[str]:
    assert isinstance(error.instance, dict)
    return [key for key in error.instance if key not in _schema(error)["properties"]]


def _repair(obj: Obj, error: ValidationError) -> None:
    holder: Any = {"root": obj}
    *parents, last = ["root", *error.absolute_path]
    for step in parents:
        holder = holder[step]
    schema = _schema(error)
    if error.validator == "required":
        for key in _missing(error):
            _blank(holder[last], key, schema["properties"][key])
    elif error.validator == "additionalProperties":
        for key in _unknown(error):
            del holder[last][key]
    elif error.validator != "maxItems":
        _blank(holder, last, schema)


def _blank(holder: Any, key: str | int, schema: Obj) -> None:
    # A blank keeps list positions, and keeps a selector with a bad value from matching everything.
    if schema["type"] == "object":
        holder[key] = {}
        for needed in schema.get("required", ()):
            _blank(holder[key], needed, schema["properties"][needed])
    elif schema["type"] == "array":
        holder[key] = []
    elif schema["type"] == "string" and "enum" not in schema:
        holder[key] = ""
    else:
        holder.pop(key, None)


def _explain(error: ValidationError) -> Findings:
    path, schema = list(error.absolute_path), _schema(error)
    if error.validator == "required":
        for key in _missing(error):
            yield Violation(field_name([*path, key]), "is missing", "add it")
    elif error.validator == "additionalProperties":
        known = list(schema["properties"])
        for key in _unknown(error):
            meant = closest(key, known)
            fix = f"use one of {', '.join(known)}" if known else "remove it"
            fix = f"did you mean {meant}?" if meant else fix
            yield Violation(field_name([*path, key]), "is not a field", fix)
    else:
        problem, fix = _value_fault(str(error.validator), error.instance, schema, str(path[-1]))
        shown = "the value" if schema.get("writeOnly") else show(error.instance)
        yield Violation(field_name(path), f"{shown} {problem}", schema.get("x-fix", fix))


def _value_fault(keyword: str, value: Any, schema: Obj, name: str) -> tuple[str, str]:
    """The problem and its fix."""
    if "enum" in schema:
        meant = closest(str(value), schema["enum"])
        fix = f"write {meant}" if meant else "choose one of them"
        return f"is not one of {', '.join(schema['enum'])}", fix
    if schema.get("format") == "date-time":
        return _time_fault(value)
    if keyword == "type":
        types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        wanted = " or ".join(_TYPE_NAMES[each] for each in types)
        return f"is not {wanted}", _type_fix(value, types[0], name)
    if keyword in ("minimum", "maximum"):
        return "is out of range", f"write a number from {schema['minimum']} to {schema['maximum']}"
    if keyword in ("maxLength", "maxItems"):
        unit = "characters" if keyword == "maxLength" else "entries"
        return f"has {len(value)} {unit}", f"keep it to {schema[keyword]}"
    return "is not valid", ""


def _time_fault(value: Any) -> tuple[str, str]:
    if isinstance(value, str) and re.fullmatch(_CLOCK, value) and _is_time(value + "Z"):
        return "has no time zone", "add Z for UTC, or an offset such as +02:00"
    return "is not an RFC 3339 time", "write date, time and zone, as in 2027-01-04T18:00:00Z"


def _type_fix(value: Any, wanted: str, name: str) -> str:
    if wanted == "integer" and isinstance(value, str) and "seconds" in name.lower():
        try:
            return f"write {parse_duration(value)}, in seconds and without quotes"
        except ValueError:
            return "write seconds, with no unit or quotes"
    if wanted == "string" and not isinstance(value, dict | list):
        return "put it in quotes"
    return {
        "integer": "write digits only, without quotes",
        "boolean": "write true or false, without quotes",
        "string": "write one value",
        "object": "write its fields under it, or {} for none",
        "array": 'start each entry with "- "',
    }[wanted]
