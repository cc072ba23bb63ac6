"""Judging a set of manifests with no cluster. They stand in for it as far as they can."""

import re
from collections.abc import Iterator
from typing import Any

from sandkeeper.policies.admission import review
from sandkeeper.policies.admission.request import Unknown, show
from sandkeeper.policies.admission.review import Verdict, Write
from sandkeeper.policies.admission.shape import closest, conform
from sandkeeper.policies.claims.inputs import label_domains
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.schemas import KINDS, api_version, definition
from sandkeeper.policies.violation import Violation

_OUR_GROUPS = re.compile(r"(?i)agents?\.(x-)?k8s\.io|sandkeeper")


class Manifests:
    def __init__(self, objects: list[Obj], default_namespace: str) -> None:
        self._default_namespace = default_namespace
        self._known: dict[tuple[str, str, str], Obj] = {}
        for obj in objects:
            kind, name = _text(obj.get("kind")), _text(dig(obj, "metadata", "name"))
            if is_ours(obj) and kind in KINDS and name:
                self._known[kind, self.namespace_of(obj), name] = conform(kind, obj)[0]
            elif kind == "Namespace":
                labels = _texts(dig(obj, "metadata", "labels"))
                self._known[kind, "", name] = {"metadata": {"labels": labels}}
            elif (kind, name) == ("ConfigMap", "agent-sandbox-config"):
                self._known[kind, "", name] = _texts(obj.get("data"))

    def namespace_of(self, obj: Obj) -> str:
        kind = _text(obj.get("kind"))
        if kind in KINDS and definition(kind)["scope"] == "Cluster":
            return ""
        return _text(dig(obj, "metadata", "namespace")) or self._default_namespace

    def judge(self, obj: Obj, now: float) -> Verdict:
        """The verdict on creating an object that `is_ours`."""
        kind, faults = _text(obj.get("kind")), list(_header_faults(obj))
        if kind not in KINDS:
            return Verdict(faults)
        verdict = review.validate(Write(kind, self.namespace_of(obj), obj), self, now, strict=True)
        verdict.faults[:0] = faults
        return verdict

    def find(self, kind: str, name: str, namespace: str = "") -> Obj:
        if (kind, namespace, name) not in self._known:
            raise Unknown(f"what depends on {kind} {show(name)}")
        return self._known[kind, namespace, name]

    def policies(self) -> list[Obj]:
        return [obj for (kind, _, _), obj in self._known.items() if kind == "SandboxPolicy"]

    def label_domains(self) -> tuple[str, ...]:
        settings = self._known.get(("ConfigMap", "", "agent-sandbox-config"), {})
        return label_domains(settings.get("allowed-label-domains", ""))

    def pod_findings(self, namespace: str, pod_spec: Obj) -> list[Violation]:
        raise Unknown("the fields of pod specs")

    def exec_refusal(self, namespace: str) -> str | None:
        raise Unknown("the right to set podExec")


def is_ours(obj: Obj) -> bool:
    """Whether it is meant as one of our kinds, even if its kind or apiVersion is mistyped."""
    group = _text(obj.get("apiVersion")).rpartition("/")[0]
    return bool(_OUR_GROUPS.search(group)) if group else _text(obj.get("kind")) in KINDS


def _header_faults(obj: Obj) -> Iterator[Violation]:
    kind, version = _text(obj.get("kind")), _text(obj.get("apiVersion"))
    if kind not in KINDS:
        meant = closest(kind, KINDS) or " or ".join(KINDS)
        yield Violation("kind", f"{show(kind)} is not served", f"write {meant}")
    elif version != api_version(kind):
        yield Violation(
            "apiVersion", f"{show(version)} is not served", f"write {api_version(kind)}"
        )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _texts(value: Any) -> dict[str, str]:
    return {key: _text(each) for key, each in value.items()} if isinstance(value, dict) else {}
