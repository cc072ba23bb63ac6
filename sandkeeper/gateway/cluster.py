"""What the gateway knows of the cluster: Sandboxes, their pods, and the signing keys."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from sandkeeper.api_resources import PODS, SANDBOXES, SECRETS
from sandkeeper.gateway import metrics
from sandkeeper.gateway.settings import Settings
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Key
from sandkeeper.kube.store import Store, without_bookkeeping
from sandkeeper.kube.watch import Watch
from sandkeeper.policies import keys, runtime, signing_keys
from sandkeeper.policies.gateway import routing, tokens
from sandkeeper.policies.gateway.requests import Target
from sandkeeper.policies.kinds import Pod, Sandbox, View
from sandkeeper.policies.objects import Obj, dig, namespace, uid
from sandkeeper.policies.pools.references import is_name

_READ_SECONDS = 1
_OF_A_JOB = {"restartPolicy", "activeDeadlineSeconds"}
_MOST_READS = 16
_KEY_READS_A_SECOND = 10


class CachedCluster:
    def __init__(self, client: Client, settings: Settings) -> None:
        self.sandboxes = Store(client, SANDBOXES, Sandbox, trim=_trim_sandbox)
        self._pods = Store(client, PODS, Pod, label=keys.NAME_HASH, trim=trim_pod)
        self._secrets = Store(client, SECRETS, View)
        self._by_uid = self.sandboxes.index(uid)
        self._pods_by_owner = self._pods.index(lambda pod: (pod.namespace, _owner_uid(pod)))
        self._pods_by_ip = self._pods.index(routing.live_ip)
        self.sandboxes.listeners.append(self._sandbox_changed)
        self._pods.listeners.append(self._pod_changed)
        # Each is given the UID of a Sandbox whose route may have changed.
        self.listeners: list[Callable[[str], None]] = []

        self._namespaces, self._reads = settings.namespaces, 0
        self._key_reads: deque[float] = deque(maxlen=_KEY_READS_A_SECOND)
        watched: list[tuple[Store[Any], str]] = [(self.sandboxes, ""), (self._pods, "")]
        if settings.authenticates:
            watched.append((self._secrets, tokens.KEY_SECRET))
        self.watches = [
            Watch(store, each, name=name)
            for store, name in watched
            for each in settings.namespaces or [""]
        ]
        metrics.CURRENT.set_function(self.is_current)

    async def synced(self) -> None:
        for watch in self.watches:
            await watch.synced.wait()

    def is_current(self) -> bool:
        """While it is not, an address may have passed to another pod."""
        return all(watch.is_current for watch in self.watches)

    def sandbox(self, sandbox_uid: str) -> Sandbox | None:
        return next(iter(self._by_uid[sandbox_uid]), None)

    def find(self, target: Target) -> Sandbox | None:
        """The Sandbox that has the target's name now or, for a host, its UID."""
        return self.sandboxes.get(target.key) if target.key else self.sandbox(str(target.uid))

    def pods_of(self, sandbox: Sandbox) -> Collection[Pod]:
        return self._pods_by_owner[sandbox.namespace, sandbox.uid]

    def endpoint(self, sandbox: Sandbox) -> routing.Endpoint | None:
        return routing.endpoint(sandbox, self.pods_of(sandbox), self._pods_by_ip.__getitem__)

    def namespace_at(self, ip: str) -> str:
        """The namespace of the sandbox that has this IP, or "" if none has."""
        return next(map(namespace, self._pods_by_ip[ip]), "")

    def signing_key(self, of_namespace: str) -> bytes | None:
        return signing_keys.key_of(self._secrets.get((of_namespace, tokens.KEY_SECRET)))

    async def refresh(self, key: Key) -> None:
        """Read a Sandbox from the API server, unless that is slow or too many callers ask."""
        if self._reads >= _MOST_READS:
            return
        self._reads += 1
        try:
            await self._read(self.sandboxes, key)
        finally:
            self._reads -= 1

    async def refresh_signing_key(self, of_namespace: str) -> None:
        """Read a key from the API server. Anybody can cause this, so its rate is limited."""
        now = time.monotonic()
        if len(self._key_reads) < _KEY_READS_A_SECOND or now - self._key_reads[0] >= 1:
            self._key_reads.append(now)
            await self._read(self._secrets, (of_namespace, tokens.KEY_SECRET))

    async def read_sandbox(self, key: Key) -> Sandbox | None:
        """Raises ApiError."""
        return await self.sandboxes.read(key) if self._serves(key) else None

    async def ensure_signing_key(self, of_namespace: str) -> bytes | None:
        """The key that is stored now, which the first link creates. Raises ApiError."""
        stored = await self._secrets.read((of_namespace, tokens.KEY_SECRET))
        secret = stored or await self._secrets.create(tokens.new_key_secret(of_namespace))
        return signing_keys.key_of(secret)

    async def _read(self, store: Store[Any], key: Key) -> None:
        if self._serves(key):
            with suppress(ApiError, TimeoutError):
                await asyncio.wait_for(store.read(key), _READ_SECONDS)

    def _serves(self, key: Key) -> bool:
        watched = not self._namespaces or key[0] in self._namespaces
        return watched and is_name(key[0]) and is_name(key[1])

    def _sandbox_changed(self, old: Sandbox | None, new: Sandbox | None) -> None:
        self._tell({sandbox.uid for sandbox in (old, new) if sandbox})

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        versions = [pod for pod in (old, new) if pod]
        sharing = [other for pod in versions for other in self._pods_by_ip[routing.live_ip(pod)]]
        self._tell({_owner_uid(pod) for pod in versions + sharing})

    def _tell(self, uids: set[str]) -> None:
        for sandbox_uid in uids:
            for listener in self.listeners:
                listener(sandbox_uid)


def _owner_uid(pod: Pod) -> str:
    return ref["uid"] if (ref := pod.owner("Sandbox")) else ""


def _trim_sandbox(sandbox: Obj) -> Obj:
    spec = sandbox["spec"]
    spec.pop("volumeClaimTemplates", None)
    pod = dig(spec, "podTemplate", "spec", default={})
    spec["podTemplate"] = {"spec": {field: pod[field] for field in pod.keys() & _OF_A_JOB}}
    return without_bookkeeping(sandbox)


def trim_pod(pod: Obj) -> Obj:
    status, ready = pod.get("status", {}), View(pod).ready
    return {
        "metadata": without_bookkeeping(pod)["metadata"] | {"annotations": {}},
        "spec": {"hostNetwork": pod["spec"].get("hostNetwork")} | runtime.marks_of(pod["spec"]),
        "status": {
            "phase": status.get("phase"),
            "podIPs": status.get("podIPs"),
            "conditions": [ready] if ready else [],
        },
    }
