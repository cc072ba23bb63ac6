"""`runtime`: what the field means, and the secret that opens one sandbox's runtime."""

import base64
import hmac
import secrets
from typing import NamedTuple

from sandkeeper.policies.objects import Obj, dig
from sandkeeper.runtime import contract

DEFAULT_DIRECTORY = "/home/user"
KEY_SECRET = "sandkeeper-runtime-key"
HASH_FLAG, NO_AGENT_SANDBOX_FLAG = "--secret-hash=", "--agent-sandbox-port=0"
_KEY_FIELD, _KEY_BYTES = "key", 32
WEAK_KEY = f'needs {_KEY_BYTES} bytes or more in "{_KEY_FIELD}"; restore it from a backup'
_E2B_PORTS = contract.PORT, contract.CODE_PORT


class Wish(NamedTuple):
    """The part of `runtime` that a running pod cannot be given later."""

    container: str
    directory: str
    serves_agent_sandbox: bool

    @property
    def ports(self) -> tuple[int, ...]:
        return _ports(self.serves_agent_sandbox)


class Running(NamedTuple):
    """The runtime that a pod was started with, whatever its Sandbox says now."""

    secret_hash: str
    ports: tuple[int, ...]


def wish(obj: Obj) -> Wish | None:
    """Of a template or a Sandbox."""
    given = obj["spec"].get("runtime")
    if given is None:
        return None
    containers = dig(obj, "spec", "podTemplate", "spec", "containers")
    first = dig(containers[0], "name") if isinstance(containers, list) and containers else None
    return Wish(
        given.get("container") or str(first),
        given.get("directory") or DEFAULT_DIRECTORY,
        given.get("agentSandboxApi", True),
    )


def running_in(pod_spec: Obj) -> Running | None:
    for container in pod_spec.get("containers", ()):
        # A mutating webhook may have moved the command into the arguments of its own wrapper.
        words = [*container.get("command", ()), *container.get("args", ())]
        if contract.launcher(contract.COPY, "")[0] in words:
            hashes = [word.removeprefix(HASH_FLAG) for word in words if word.startswith(HASH_FLAG)]
            if hashes:
                return Running(hashes[0], _ports(NO_AGENT_SANDBOX_FLAG not in words))
    return None


def _ports(serves_agent_sandbox: bool) -> tuple[int, ...]:
    return (*_E2B_PORTS, contract.AGENT_SANDBOX_PORT) if serves_agent_sandbox else _E2B_PORTS


def secret(key: bytes, sandbox_uid: str) -> str:
    """A member keeps its UID when it is claimed, so a claim has nothing to hand over."""
    return hmac.new(key, f"sandkeeper/runtime/{sandbox_uid}".encode(), "sha256").hexdigest()


def new_key_secret(namespace: str, name: str) -> Obj:
    key = base64.b64encode(secrets.token_urlsafe(_KEY_BYTES).encode()).decode()
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {_KEY_FIELD: key}}


def key_of(stored: Obj | None) -> bytes | None:
    key = base64.b64decode(dig(stored, "data", _KEY_FIELD, default=""))
    return key if len(key) >= _KEY_BYTES else None
