"""What the webhook adds: only absent fields, and none inside a list, so GitOps sees no drift."""

from collections.abc import Iterator
from typing import Any

from sandkeeper.policies import keys
from sandkeeper.policies.activity import rules
from sandkeeper.policies.objects import Obj, annotations, dig
from sandkeeper.policies.times import format_precise


def default_patch(kind: str, obj: Obj, old: Obj | None, now: float) -> list[Obj]:
    """A JSON Patch for an object that fits its schema. It leaves unedited parts alone."""
    edited = {key: part for key, part in obj["spec"].items() if part != dig(old, "spec", key)}
    additions = [*_absent_fields(edited), *_enabled_stamp(kind, obj, old, now)]
    return [{"op": "add", "path": path, "value": value} for path, value in additions]


def _absent_fields(spec: Obj) -> Iterator[tuple[str, Any]]:
    if "seconds" in (ttl := spec.get("ttl", {})) and not ttl.keys() & {"startPolicy", "shutdownAt"}:
        yield "/spec/ttl/startPolicy", "onCreate"
    probe = spec.get("activityProbe", {})
    if probe and "probeIntervalSeconds" not in probe:
        yield "/spec/activityProbe/probeIntervalSeconds", rules.DEFAULT_INTERVAL
    for kind, timeout in rules.DEFAULT_TIMEOUTS.items():
        if kind in probe and "timeoutSeconds" not in probe[kind]:
            yield f"/spec/activityProbe/{kind}/timeoutSeconds", timeout


def _enabled_stamp(kind: str, obj: Obj, old: Obj | None, now: float) -> Iterator[tuple[str, Any]]:
    """Record when the start policy became `onEnable`.

    After a quick change to `never` and back, the controller would not see that the timer restarted.
    """
    if kind not in ("Sandbox", "SandboxClaim") or not _is_enabled(obj):
        return
    # If the start policy stays, so does the time, even when `kubectl replace` drops the annotation.
    kept = old is not None and _is_enabled(old)
    stamp = annotations(old).get(keys.TTL_ENABLED_AT) if kept else format_precise(now)
    if stamp is None or stamp == annotations(obj).get(keys.TTL_ENABLED_AT):
        return
    if annotations(obj):
        yield f"/metadata/annotations/{keys.TTL_ENABLED_AT.replace('/', '~1')}", stamp
    else:
        yield "/metadata/annotations", {keys.TTL_ENABLED_AT: stamp}


def _is_enabled(obj: Obj) -> bool:
    ttl = dig(obj, "spec", "ttl")
    return dig(ttl, "startPolicy") == "onEnable" and dig(ttl, "seconds") is not None
