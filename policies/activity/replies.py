"""Reads a probe's reply. An unclear reply is an error, and is never taken to mean idle.

Error messages are shown in the Sandbox's status, so they never quote the reply.
"""

import json
import math
import re
from typing import Any

from jsonpointer import JsonPointerException, resolve_pointer

from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import read_time

LARGEST_REPLY = 1 << 20
MAX_VALUES = 20_000
MAX_KERNELS = 64
# A node's clock may be a little ahead of ours. A time further ahead than this is a mistake.
MAX_SECONDS_AHEAD = 300
# As seconds, this number would be in the year 5138. As milliseconds, it is in 1973.
_FIRST_MILLISECONDS = 1e11
_KERNEL_ID = re.compile(r"[A-Za-z0-9_-]{1,128}")


class ProbeError(Exception):
    """The probe could not tell whether the Sandbox is in use."""


def _decode(body: bytes) -> Any:
    # Decoding costs time for each value, and every value follows one of these three characters.
    if sum(map(body.count, b",[{")) > MAX_VALUES:
        raise ProbeError(f"the reply has over {MAX_VALUES} values; probe a smaller one")
    try:
        # As floats, numbers of any length take linear time.
        return json.loads(body, parse_int=float)
    except (ValueError, RecursionError):
        raise ProbeError("the reply is not JSON") from None


def _time(value: object, what: str, now: float) -> float:
    at = read_time(value)
    if at is None:
        raise ProbeError(f"{what} is not an RFC 3339 time with a zone")
    return _not_far_ahead(at, what, now, "check its time zone and the node's clock")


def _unix_time(value: object, what: str, now: float) -> float:
    number = _number(value, what)
    at = number / 1000 if number >= _FIRST_MILLISECONDS else number
    return _not_far_ahead(at, what, now, "send Unix seconds or milliseconds, by a right clock")


def _not_far_ahead(at: float, what: str, now: float, fix: str) -> float:
    if at > now + MAX_SECONDS_AHEAD:
        raise ProbeError(f"{what} is over {MAX_SECONDS_AHEAD} s in the future; {fix}")
    return at


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ProbeError(f"{what} is not a number of 0 or more")
    return value


def script_output(body: bytes, now: float) -> ProbeReply:
    """Read the file that a `podExec` script wrote. A missing or empty file means active."""
    return _verdict(_decode(body), now) if body.strip() else ProbeReply(math.inf)


def _verdict(reply: Any, now: float) -> ProbeReply:
    if isinstance(reply, dict) and "has_activity" in reply:
        if not isinstance(reply["has_activity"], bool):
            raise ProbeError("has_activity is not true or false")
        return ProbeReply(math.inf if reply["has_activity"] else None)
    if isinstance(reply, dict) and "last_activity" in reply:
        return ProbeReply(_time(reply["last_activity"], "last_activity", now))
    raise ProbeError("the reply has neither has_activity nor last_activity")


def http_reply(body: bytes, http: Obj, now: float) -> ProbeReply:
    reply = _decode(body)

    def field(key: str) -> Any:
        try:
            return resolve_pointer(reply, http[key])
        except (JsonPointerException, TypeError):
            raise ProbeError(f"the reply has no {http[key]}") from None

    if "lastActivity" in http:
        value = field("lastActivity")
        read = _time if isinstance(value, str) else _unix_time
        last = read(value, http["lastActivity"], now)
    elif "idleSeconds" in http:
        last = now - _number(field("idleSeconds"), http["idleSeconds"])
    elif "idleMilliseconds" in http:
        last = now - _number(field("idleMilliseconds"), http["idleMilliseconds"]) / 1000
    else:
        return _verdict(reply, now)
    busy = field("busy") if "busy" in http else False
    return ProbeReply(last, busy if isinstance(busy, bool) else _number(busy, http["busy"]) > 0)


def jupyter_replies(status_body: bytes, kernels_body: bytes, now: float) -> ProbeReply:
    """`api/status` covers terminals and the API. Only `api/kernels` shows a silent cell."""
    busy = any(kernel.get("execution_state") == "busy" for kernel in _kernels(kernels_body))
    return ProbeReply(jupyter_last_activity(status_body, now), busy)


def jupyter_last_activity(status_body: bytes, now: float) -> float:
    status = _decode(status_body)
    if not isinstance(status, dict):
        raise ProbeError("api/status did not answer with an object")
    return _time(status.get("last_activity"), "last_activity", now)


def _kernels(body: bytes) -> list[Obj]:
    kernels = _decode(body)
    if not isinstance(kernels, list) or not all(isinstance(kernel, dict) for kernel in kernels):
        raise ProbeError("api/kernels did not answer with a list of kernels")
    return kernels


def live_kernels(body: bytes) -> list[Any]:
    """The IDs of the kernels that could be running a cell, as the server gave them."""
    return [each.get("id") for each in _kernels(body) if each.get("execution_state") != "dead"]


def askable(ids: list[Any]) -> list[str]:
    """The same IDs, if they are few enough to ask and each is safe to put in a URL."""
    if len(ids) > MAX_KERNELS:
        raise ProbeError(f"the server has over {MAX_KERNELS} kernels to ask; shut some down")
    if not all(isinstance(each, str) and _KERNEL_ID.fullmatch(each) for each in ids):
        raise ProbeError("api/kernels listed a kernel with no usable id")
    return ids
