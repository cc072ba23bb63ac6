"""Decodes whatever JSON the API server sends, so that one odd object cannot spoil a whole list.

The API server stores more than orjson reads: values nested up to 10,000 deep, and in the
`managedFields` of a built-in kind any bytes and any number that Go takes for JSON.
"""

import json
import re
from typing import Any

import orjson

# No field of Kubernetes' or of ours is half this deep.
MAX_DEPTH = 100
_TOKEN = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|([\[{])|([\]}])')


def loads(data: bytes) -> Any:
    """Raises ValueError if it is not JSON."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        # As floats, numbers of any length take linear time. Sizes and versions are far shorter.
        return json.loads(_shallow(data).decode(errors="replace"), parse_int=_number)


def _number(digits: str) -> int | float:
    return int(digits) if len(digits) <= 20 else float(digits)


def _shallow(data: bytes) -> bytes:
    """The same JSON, with null in place of each object or list that is too deep."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += [data[start : token.start()], b"null"]
        elif token[2]:
            if depth == MAX_DEPTH + 1:
                start = token.end()
            depth -= 1
    if depth > MAX_DEPTH:
        raise ValueError("the JSON is cut short")
    return b"".join([*kept, data[start:]])
