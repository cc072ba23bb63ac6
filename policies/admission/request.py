"""What a check is given, and what it gives back."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.violation import Violation

Findings = Iterator[Violation]
_SHOWN_LENGTH = 80
MAX_NAME = 253
DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class Caution(Violation):
    """Legal, but probably not meant. It becomes a warning; a plain Violation refuses."""


class Hazard(Caution):
    """A warning that work may be lost. It is shown before the other warnings."""


@dataclass(frozen=True)
class Write:
    """A create or an update as it was sent, with any value in any field of its spec."""

    kind: str
    namespace: str
    obj: Obj
    old: Obj | None = None


@dataclass
class Verdict:
    faults: list[Violation] = field(default_factory=list)
    warnings: list[Violation] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    patch: list[Obj] = field(default_factory=list)

    def add(self, finding: Violation) -> None:
        (self.warnings if isinstance(finding, Caution) else self.faults).append(finding)


class Unknown(Exception):
    """A fact cannot be had, so a check is skipped. The text names what went unchecked."""


class Lookups(Protocol):
    """What checks may ask about other objects. Any method may raise Unknown."""

    def find(self, kind: str, name: str, namespace: str = "") -> Obj | None: ...

    def policies(self) -> list[Obj]: ...

    def label_domains(self) -> tuple[str, ...]:
        """The domains allowed in a claim's pod labels."""

    def pod_findings(self, namespace: str, pod_spec: Obj) -> list[Violation]:
        """Kubernetes' own verdict. Fields are relative to the pod spec, as in `.volumes[0]`."""

    def exec_refusal(self, namespace: str) -> str | None:
        """Why the author may not exec in the namespace's pods ("": in all), or None if they may."""

    def restore_refusal(self, namespace: str, name: str) -> str | None:
        """Why the author may not restore the volumes of that name ("": of all), or None."""

    def may_create_volumes(self, namespace: str) -> bool:
        """Whether the author is known to have the right to create PVCs."""

    def pause(self) -> None:
        """Called often during a review, so that a long review can let other reviews run."""


@dataclass(frozen=True)
class Request:
    """A write to judge. Both objects have the types that their schema gives."""

    kind: str
    namespace: str
    obj: Obj
    old: Obj | None
    lookups: Lookups
    now: float

    @property
    def spec(self) -> Obj:
        return self.obj["spec"]

    @property
    def name(self) -> str:
        """Empty until the API server has made one from `generateName`."""
        return dig(self.obj, "metadata", "name", default="")

    def changes(self, *path: str) -> bool:
        return bool(dig(self.obj, *path) != dig(self.old, *path))

    def find(self, kind: str, name: str | None) -> Obj | None:
        # A name such as ".." is no object's name, and would change the path of the request.
        exists = name is not None and is_object_name(name)
        return self.lookups.find(kind, str(name), self.namespace) if exists else None

    def template(self) -> Obj | None:
        """The template that a pool or a claim leads to."""
        pool: Obj | None = self.obj
        if self.kind == "SandboxClaim":
            pool = self.find("SandboxWarmPool", dig(self.spec, "warmPoolRef", "name"))
        return self.find("SandboxTemplate", dig(pool, "spec", "sandboxTemplateRef", "name"))


def is_object_name(name: str) -> bool:
    return len(name) <= MAX_NAME and bool(re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})*", name))


def show(value: Any) -> str:
    """Quote what somebody typed, on one line of limited length."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value[:_SHOWN_LENGTH] if isinstance(value, str) else value, default=repr)
    return text if len(text) <= _SHOWN_LENGTH else f"{text[:_SHOWN_LENGTH]}..."
