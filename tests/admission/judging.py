"""Judging objects at a fixed time, in a lookups that is a list of other objects."""

import copy

from sandkeeper.policies.admission import review
from sandkeeper.policies.admission.offline import Manifests
from sandkeeper.policies.admission.request import Unknown
from sandkeeper.policies.times import format_time, parse_time

NOW = parse_time("2027-01-04T12:00:00Z")
HOUR = 3600


class Lookups(Manifests):
    """Unlike a set of manifests, it is complete: what it lacks does not exist."""

    def __init__(self, objects=(), may_exec=True):
        super().__init__(list(objects), "default")
        self._may_exec = may_exec

    def find(self, kind, name, namespace=""):
        try:
            return super().find(kind, name, namespace)
        except Unknown:
            return None

    def exec_refusal(self, namespace):
        return None if self._may_exec else "may not exec"


def write(obj, old=None):
    namespace = "" if obj["kind"] == "SandboxPolicy" else "default"
    return review.Write(obj["kind"], namespace, obj, old)


def judge(obj, *others, old=None, **options):
    return review.validate(write(obj, old), Lookups(others, **options), NOW)


def lines(findings):
    return [str(finding) for finding in findings]


def fields(findings):
    return [finding.field for finding in findings]


def stored(obj, *, age=0, status=None, **metadata):
    """The object as the API server holds it, `age` seconds after its creation."""
    obj = copy.deepcopy(obj)
    obj["metadata"] |= {"creationTimestamp": format_time(NOW - age), "generation": 1, **metadata}
    return obj | ({"status": status} if status else {})


def later(seconds):
    return format_time(NOW + seconds)


def rule(idle=2 * HOUR, match=None, **effect):
    built = {"config": {"secondsSinceActive": idle}, "effect": effect or {"pauseSandbox": True}}
    return built | ({"match": match} if match else {})


def by_labels(part, **labels):
    return {part: {"selector": {"matchLabels": labels}}}
