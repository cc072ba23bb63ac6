"""The two admission routes."""

import base64
import re
import time
from collections.abc import Callable
from itertools import product

import gevent
import orjson
import structlog
from flask import Flask, Response, request
from prometheus_client import Counter, Histogram
from werkzeug.exceptions import BadRequest, HTTPException, RequestTimeout

from sandkeeper.policies.admission import review
from sandkeeper.policies.admission.request import Lookups
from sandkeeper.policies.admission.review import Verdict, Write
from sandkeeper.policies.objects import Obj, compact, dig
from sandkeeper.policies.schemas import KINDS
from sandkeeper.policies.violation import Violation
from sandkeeper.webhook.lookups import ClusterLookups, SharedLookups

# An update carries two objects, and the API server takes up to 3 MiB for one.
MAX_BODY_BYTES = 7 * 1024 * 1024
MAX_LINES = 50
_BODY_SECONDS = 10
_LINE_LENGTH = 1000

REVIEWS = Counter(
    "sandkeeper_webhook_reviews",
    "Admission reviews, by result: allowed, warned, refused or error.",
    ["route", "kind", "result"],
)
for _series in product(("mutate", "validate"), KINDS, ("allowed", "warned", "refused", "error")):
    REVIEWS.labels(*_series)  # rate() would miss the first count of a series that starts at 1
SECONDS = Histogram("sandkeeper_webhook_review_seconds", "Time to reach a verdict.", ["route"])
UNCHECKED = Counter(
    "sandkeeper_webhook_unchecked", "Checks skipped because the API server gave no answer."
)
BAD_REQUESTS = Counter(
    "sandkeeper_webhook_bad_requests", "Requests that were not admission reviews.", ["code"]
)
_HEADER = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
_TEXT_FIELDS = (("uid",), ("kind", "kind"), ("operation",), ("userInfo", "username"))

log = structlog.get_logger()


def create_app(shared: SharedLookups) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES

    @app.post("/mutate")
    def mutate() -> Response:
        return _answer(shared, "mutate", review.mutate)

    @app.post("/validate")
    def validate() -> Response:
        return _answer(shared, "validate", review.validate)

    @app.errorhandler(HTTPException)
    def not_a_review(error: HTTPException) -> Response:
        BAD_REQUESTS.labels(error.code).inc()
        return Response(f"{error.description}\n", error.code, mimetype="text/plain")

    return app


def _answer(
    shared: SharedLookups, route: str, judge: Callable[[Write, Lookups, float], Verdict]
) -> Response:
    asked = _read_review()
    kind = asked["kind"]["kind"]
    response: Obj = {"allowed": True}
    if kind in KINDS and asked.get("object") is not None and not asked.get("subResource"):
        write = Write(kind, asked.get("namespace", ""), asked["object"], asked.get("oldObject"))
        lookups = ClusterLookups(shared, asked["userInfo"], time.monotonic() + _patience())
        try:
            with SECONDS.labels(route).time():
                response = _response(judge(write, lookups, time.time()))
            result = "warned" if "warnings" in response else "allowed"
            result = result if response["allowed"] else "refused"
        except Exception:
            log.exception("review_failed", route=route, kind=kind, uid=asked["uid"])
            fault = Violation(kind, "could not be checked", "see the webhook's log")
            response, result = _response(Verdict(faults=[fault])), "error"
        REVIEWS.labels(route, kind, result).inc()
    body = _HEADER | {"response": response | {"uid": asked["uid"]}}
    return Response(orjson.dumps(body), mimetype="application/json")


def _read_review() -> Obj:
    try:
        with gevent.Timeout(_BODY_SECONDS, RequestTimeout()):
            body = orjson.loads(request.get_data())
    except (orjson.JSONDecodeError, OSError) as error:
        raise BadRequest("the body is not JSON; send an AdmissionReview") from error
    if not _is_review(body):
        raise BadRequest("the body is not an admission.k8s.io/v1 AdmissionReview with a request")
    return body["request"]


def _is_review(body: object) -> bool:
    asked = dig(body, "request")
    return (
        all(dig(body, key) == value for key, value in _HEADER.items())
        and all(isinstance(dig(asked, *path), str) for path in _TEXT_FIELDS)
        and isinstance(asked.get("namespace", ""), str)
        and all(isinstance(asked.get(key), dict | None) for key in ("object", "oldObject"))
    )


def _patience() -> float:
    """How long to wait for facts: half of the time that the API server says it gives us."""
    given = re.fullmatch(r"([0-9]{1,2})s", request.args.get("timeout", ""))
    return int(given[1] if given else 10) / 2


def _response(verdict: Verdict) -> Obj:
    UNCHECKED.inc(len(verdict.unchecked))
    warnings = [*map(str, verdict.warnings), *(f"not checked: {x}" for x in verdict.unchecked)]
    response: Obj = compact({"allowed": not verdict.faults, "warnings": _lines(warnings)})
    if verdict.faults:
        message = "".join(f"\n{line}" for line in _lines(list(map(str, verdict.faults))))
        response["status"] = {"code": 422, "reason": "Invalid", "message": message}
    elif verdict.patch:
        patch = base64.b64encode(orjson.dumps(verdict.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    return response


def _lines(texts: list[str]) -> list[str]:
    lines = [" ".join(text[:_LINE_LENGTH].splitlines()) for text in texts[:MAX_LINES]]
    return lines + ([f"and {len(texts) - MAX_LINES} more"] if len(texts) > MAX_LINES else [])
