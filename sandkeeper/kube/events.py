"""Kubernetes Events, sent as background work."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.queue import Queue
from sandkeeper.kube.recent import Recent
from sandkeeper.kube.resource import Key, Obj, Resource, key_of
from sandkeeper.kube.scheduler import Scheduler

_EVENTS = Resource("v1", "Event", "events")
_MOST_WAITING = 5_000  # in one namespace; further Events are dropped


class Events:
    def __init__(self, client: Client, scheduler: Scheduler, component: str) -> None:
        self._client, self._component = client, component
        self._waiting: dict[Key, Obj] = {}
        self._counts: Counter[str] = Counter()
        self.skips: Callable[[str], bool] = lambda namespace: False
        self._recent = Recent()
        self.queue = Queue("events", self._send, scheduler, workers=1)

    def record(self, obj: Obj, reason: str, message: str, *, warning: bool = False) -> None:
        """Say it once for this version of the object, however many reconciles come to it."""
        metadata, (namespace, name) = obj["metadata"], key_of(obj)
        namespace = namespace or "default"  # where Kubernetes keeps those of cluster-wide objects
        said = metadata["uid"], metadata["resourceVersion"], reason, message
        if self._counts[namespace] >= _MOST_WAITING or not self._recent.is_new([said]):
            return

        self._counts[namespace] += 1
        key = namespace, f"{name[:200].rstrip('.-')}.{time.time_ns():x}"
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        involved = {
            field: metadata[field] for field in ("name", "namespace", "uid") if field in metadata
        }
        self._waiting[key] = {
            "metadata": {"name": key[1]},
            "involvedObject": involved | {"apiVersion": obj["apiVersion"], "kind": obj["kind"]},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": self._component},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self.queue.add(key)

    async def _send(self, key: Key) -> None:
        event = self._waiting.pop(key)
        self._counts[key[0]] -= 1
        if not self._counts[key[0]]:
            del self._counts[key[0]]
        if not self.skips(key[0]):
            with suppress(ApiError):  # Events are best effort
                await self._client.request("POST", _EVENTS.path(key[0]), event)
