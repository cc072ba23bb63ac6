"""What a probe's reply says. Whatever is unclear is an error, never idleness.

Messages end up in status, so they never quote the reply.
"""

import json
import math
from typing import Any

from jsonpointer import JsonPointerException, resolve_pointer

from sandkeeper.policies.activity.clock import ProbeReply
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.times import read_time

LARGEST_REPLY = 1 << 20


class ProbeError(Exception):
    """The probe learnt nothing."""


def _decode(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise ProbeError("the reply is not JSON") from None


def _time(value: object, what: str) -> float:
    at = read_time(value)
    if at is None:
        raise ProbeError(f"{what} is not an RFC 3339 time with a zone")
    return at


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e18:
        raise ProbeError(f"{what} is not a number of 0 or more")
    return value


def script_output(body: bytes) -> ProbeReply:
    """The file that a `podExec` script wrote. None, or an empty one, means active."""
    return _verdict(_decode(body)) if body.strip() else ProbeReply(math.inf)


def _verdict(reply: Any) -> ProbeReply:
    if isinstance(reply, dict) and "has_activity" in reply:
        if not isinstance(reply["has_activity"], bool):
            raise ProbeError("has_activity is not true or false")
        return ProbeReply(math.inf if reply["has_activity"] else None)
    if isinstance(reply, dict) and "last_activity" in reply:
        return ProbeReply(_time(reply["last_activity"], "last_activity"))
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
        read = _time if isinstance(value, str) else _number
        last = read(value, http["lastActivity"])
    elif "idleSeconds" in http:
        last = now - _number(field("idleSeconds"), http["idleSeconds"])
    elif "idleMilliseconds" in http:
        last = now - _number(field("idleMilliseconds"), http["idleMilliseconds"]) / 1000
    else:
        return _verdict(reply)
    busy = field("busy") if "busy" in http else False
    return ProbeReply(last, busy if isinstance(busy, bool) else _number(busy, http["busy"]) > 0)


def jupyter_replies(status_body: bytes, kernels_body: bytes) -> ProbeReply:
    """`api/status` covers terminals and the API, but not a cell that runs in silence."""
    status, kernels = _decode(status_body), _decode(kernels_body)
    if not isinstance(status, dict):
        raise ProbeError("api/status did not answer with an object")
    if not isinstance(kernels, list) or not all(isinstance(kernel, dict) for kernel in kernels):
        raise ProbeError("api/kernels did not answer with a list of kernels")
    busy = any(kernel.get("execution_state") == "busy" for kernel in kernels)
    return ProbeReply(_time(status.get("last_activity"), "last_activity"), busy)
