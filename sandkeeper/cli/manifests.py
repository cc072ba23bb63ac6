"""Reading manifests as kubectl does."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from sandkeeper.policies.objects import Obj

MAX_BYTES = 32 * 1024 * 1024
_MAX_VALUES = 5_000_000  # YAML aliases can make a small file stand for any number
_SUFFIXES = (".yaml", ".yml", ".json")
_TAG = "tag:yaml.org,2002:"
_BOOLEANS = dict.fromkeys(["y", "yes", "true", "on"], True) | dict.fromkeys(
    ["n", "no", "false", "off"], False
)


class Unreadable(Exception):
    """The text says why, and where."""


class _Loader(yaml.SafeLoader):
    """Go's YAML: dates and 1:30 stay text, y and n are booleans, and 1e3 is a number."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


for _name, _pattern in {
    "null": "~|null|Null|NULL|",
    "merge": "<<",
    "bool": "|".join(form for word in _BOOLEANS for form in (word, word.title(), word.upper())),
    "int": "[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9]*)?)([eE][-+]?[0-9]+)?",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(rf"({_pattern})\Z"), None)
_Loader.bool_values = _BOOLEANS


def files_in(path: Path, *, recursive: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = path.rglob("*") if recursive else path.iterdir()
    return sorted(each for each in found if each.suffix in _SUFFIXES and each.is_file())


def parse(data: bytes) -> list[Obj]:
    """Every object in YAML or JSON text, with each List opened and null fields dropped."""
    if len(data) > MAX_BYTES:
        raise Unreadable(f"it is over {MAX_BYTES // 2**20} MiB; split it")
    try:
        documents = _plain(_documents(data), iter(range(_MAX_VALUES)))
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise Unreadable(f"{where}{error.problem}") from error
    except (yaml.YAMLError, ValueError, KeyError, RecursionError) as error:
        raise Unreadable(" ".join(str(error).split())) from error
    return list(_objects(documents))


def _documents(data: bytes) -> list[Any]:
    try:
        return list(_json_stream(data.decode(json.detect_encoding(data))))
    except ValueError:
        return list(yaml.load_all(data, _Loader))


def _json_stream(text: str) -> Iterator[Any]:
    """JSON may be indented with tabs and put one object after another. YAML may not."""
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]


def _plain(value: Any, budget: Iterator[int]) -> Any:
    """The value as the API server would hold it."""
    if next(budget, None) is None:
        raise Unreadable(f"it holds over {_MAX_VALUES} values; split it")
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else json.dumps(key, default=str): _plain(each, budget)
            for key, each in value.items()
            if each is not None
        }
    if isinstance(value, list):
        return [_plain(each, budget) for each in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _objects(documents: list[Any]) -> Iterator[Obj]:
    for document in documents:
        if isinstance(document, dict) and isinstance(document.get("items"), list):
            yield from _objects(document["items"])
        elif isinstance(document, dict):
            yield document
        elif isinstance(document, list) and any("kind" in each for each in _objects(document)):
            raise Unreadable("it is a bare list; separate the objects with ---, or use kind: List")
