"""A key in a Secret. The gateway's links and the runtimes' secrets each derive from one."""

import base64
import secrets

from sandkeeper.policies.objects import Obj, dig

FIELD, _LEAST_BYTES = "key", 32
TOO_WEAK = f'needs {_LEAST_BYTES} bytes or more in "{FIELD}"'


def new_secret(namespace: str, name: str) -> Obj:
    key = base64.b64encode(secrets.token_urlsafe(_LEAST_BYTES).encode()).decode()
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {FIELD: key}}


def key_of(secret: Obj | None) -> bytes | None:
    """The key in a Secret, unless it is missing or too short to be safe."""
    key = base64.b64decode(dig(secret, "data", FIELD, default=""))
    return key if len(key) >= _LEAST_BYTES else None
