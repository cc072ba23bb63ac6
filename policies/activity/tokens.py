"""The value that a container was given for `tokenEnv`, worked out as the kubelet did.

A container reads its Secrets once, when it starts. A Secret that was written since may hold a new
token, which the container would refuse and must not learn, so such a value is never returned.
"""

import base64
import math
import re
from bisect import bisect_left
from dataclasses import dataclass, field

from sandkeeper.policies.activity.containers import own_first
from sandkeeper.policies.activity.replies import ProbeError
from sandkeeper.policies.kinds import Pod, Sandbox, View
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.policies.times import read_time

LONGEST_VALUE = 8192
MAX_REFERENCES = 32
MAX_SECRETS = 32
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_FIXED_FIELDS = ("metadata.name", "metadata.namespace", "metadata.uid")


class SecretNeeded(Exception):
    """The caller must read this Secret, add it to `secrets` and call again."""

    def __init__(self, name: str) -> None:
        self.name = name


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    variable: str
    container: str
    restarts: int

    def is_current(self, pod: Pod, variable: str) -> bool:
        """Whether the container has not restarted since, which makes it read its Secrets again."""
        return (variable, _restarts(pod, self.container)) == (self.variable, self.restarts)


def find(sandbox: Sandbox, pod: Pod, variable: str, secrets: dict[str, View | None]) -> Token:
    """The variable's value in the first container that has it. A missing Secret is None."""
    for container in own_first(sandbox, pod):
        value = _Environment(pod, container, secrets).value(variable)
        if value is None:
            continue
        if not value.strip().isprintable():
            raise ProbeError(f"tokenEnv: {variable} has characters that no HTTP header can carry")
        return Token(value.strip(), variable, container["name"], _restarts(pod, container["name"]))
    raise ProbeError(f"tokenEnv: no container has {variable} as a value or from a Secret")


def _restarts(pod: Pod, container: str) -> int:
    return int(pod.container_status(container).get("restartCount", 0))


def _last_written(secret: View, key: str) -> float:
    """The latest time at which the key can have changed, going by the Secret's `managedFields`."""
    times = [
        read_time(entry.get("time")) or math.inf
        for entry in secret.metadata.get("managedFields", ())
        for part in ("f:data", "f:stringData")
        if dig(entry, "fieldsV1", part, f"f:{key}") is not None
    ]
    return max(times, default=math.inf)


class _Environment:
    """One container's variables. `env` beats `envFrom`, and a later entry beats an earlier one."""

    def __init__(self, pod: Pod, container: Obj, secrets: dict[str, View | None]) -> None:
        self._pod, self._container, self._secrets = pod, container, secrets
        self._entries: list[Obj] = container.get("env", [])
        self._positions: dict[str, list[int]] = {}
        for position, entry in enumerate(self._entries):
            self._positions.setdefault(entry["name"], []).append(position)
        self._references = 0

    def value(self, name: str, before: float = math.inf) -> str | None:
        """The variable's value as the `env` entry at position `before` would see it."""
        positions = self._positions.get(name, [])
        for position in reversed(positions[: bisect_left(positions, before)]):
            if (value := self._from_entry(position)) is not None:
                return value
        for source in reversed(self._container.get("envFrom", [])):
            secret, prefix = dig(source, "secretRef", "name"), source.get("prefix", "")
            if secret and name.startswith(prefix):
                value = self._from_secret(secret, name.removeprefix(prefix))
                if value is not None:
                    return value
        return None

    def _from_entry(self, position: int) -> str | None:
        entry = self._entries[position]
        if not (source := entry.get("valueFrom")):
            return self._expand(entry.get("value", ""), position)
        if ref := source.get("secretKeyRef"):
            value = self._from_secret(ref["name"], ref["key"])
            if value is None and not ref.get("optional"):
                raise ProbeError(f'tokenEnv: Secret "{ref["name"]}" or its key is gone')
            return value
        if (path := dig(source, "fieldRef", "fieldPath")) in _FIXED_FIELDS:
            return str(dig(self._pod, *path.split(".")))
        raise _unreadable(entry["name"])

    def _expand(self, text: str, position: int) -> str:
        """Replace each `$(NAME)` with an earlier variable's value, and each `$$` with `$`."""

        def replacement(match: re.Match[str]) -> str:
            if match[1] is None:
                return "$"
            self._references += 1
            if self._references > MAX_REFERENCES:
                raise ProbeError(f"tokenEnv: the value has over {MAX_REFERENCES} references")
            if (value := self.value(match[1], position)) is not None:
                return value
            if any("configMapRef" in source for source in self._container.get("envFrom", ())):
                raise _unreadable(f"a part of {self._entries[position]['name']}")
            return match[0]

        # No reference can end after the last bracket, and looking for one there is quadratic.
        head, bracket, tail = _short(text).rpartition(")")
        return _short(_REFERENCE.sub(replacement, head + bracket) + tail.replace("$$", "$"))

    def _from_secret(self, name: str, key: str) -> str | None:
        if name not in self._secrets:
            if len(self._secrets) >= MAX_SECRETS:
                raise ProbeError(f"tokenEnv: it is in none of {MAX_SECRETS} Secrets; set it in env")
            raise SecretNeeded(name)
        secret = self._secrets[name]
        if secret is None or (encoded := dig(secret, "data", key)) is None:
            return None
        if not self._started_after(_last_written(secret, key), secret.created):
            raise ProbeError(
                f'tokenEnv: Secret "{name}" may have changed since container '
                f'"{self._container["name"]}" started, so its token is unknown; '
                "suspend and resume the Sandbox"
            )
        return _short(base64.b64decode(encoded).decode(errors="replace"))

    def _started_after(self, written: float, secret_created: float) -> bool:
        running = dig(
            self._pod.container_status(self._container["name"]), "state", "running", "startedAt"
        )
        # The pod's creation is on the API server's clock, which helps if the node's clock is slow.
        started = max(read_time(running) or 0, self._pod.created)
        # Times are whole seconds. In a tie, only a Secret that was just created is trusted.
        return written < started or written == started == secret_created


def _short(value: str) -> str:
    if len(value) > LONGEST_VALUE:
        raise ProbeError(f"tokenEnv: the value has over {LONGEST_VALUE} characters")
    return value


def _unreadable(what: str) -> ProbeError:
    return ProbeError(f"tokenEnv: the controller cannot read the source of {what}; use a Secret")
