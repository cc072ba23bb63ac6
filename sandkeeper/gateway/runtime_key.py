"""The installation's key, which is read when a request first needs it."""

import asyncio
import time
from contextlib import suppress

from sandkeeper.api_resources import SECRETS
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError, NotFound
from sandkeeper.kube.resource import Key
from sandkeeper.policies import runtime, signing_keys
from sandkeeper.policies.gateway import runtimes
from sandkeeper.policies.gateway.refusal import Refusal

_READ_SECONDS = 5
_GAP_SECONDS = 1  # between reads, since any template's author can make a pod that no key fits


class RuntimeKey:
    def __init__(self, client: Client, where: Key) -> None:
        self._client, self._where = client, where
        self._keys: list[bytes] = []  # an earlier one still opens the pods of its time
        self._reading, self._read_at = asyncio.Lock(), -float("inf")
        self._was_answered = False

    def secret(self, running: runtime.Running, sandbox_uid: str) -> str:
        """Raise Refusal unless a key that has been read opens this runtime."""
        if found := self._find(running, sandbox_uid):
            return found
        if self._was_answered:
            raise runtimes.other_key("/".join(self._where))
        problem = f"The gateway cannot read Secret {'/'.join(self._where)}; try again."
        raise Refusal("ClusterUnavailable", problem)

    async def learn(self, running: runtime.Running, sandbox_uid: str) -> None:
        if self._find(running, sandbox_uid):
            return
        asked_at = time.monotonic()
        async with self._reading:
            is_known = self._was_answered and self._read_at >= asked_at
            if not is_known and not self._find(running, sandbox_uid):
                await asyncio.sleep(max(0, self._read_at + _GAP_SECONDS - time.monotonic()))
                await self._read()

    def _find(self, running: runtime.Running, sandbox_uid: str) -> str | None:
        return next(
            filter(None, (runtimes.secret_for(running, sandbox_uid, k) for k in self._keys)), None
        )

    async def _read(self) -> None:
        self._read_at, self._was_answered, key = time.monotonic(), False, None
        with suppress(ApiError, TimeoutError):
            with suppress(NotFound):
                asking = self._client.request("GET", SECRETS.path(*self._where))
                key = signing_keys.key_of(await asyncio.wait_for(asking, _READ_SECONDS))
            self._was_answered = True
        if key and key not in self._keys:
            self._keys.insert(0, key)
