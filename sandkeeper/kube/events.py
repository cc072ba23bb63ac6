"""Kubernetes Events, sent as background work."""

import time
from collections import OrderedDict
from contextlib import suppress
from datetime import UTC, datetime

from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.queue import Queue
from sandkeeper.kube.resource import Key, Obj, Resource, key_of
from sandkeeper.kube.scheduler import Scheduler

_EVENTS = Resource("v1", "Event", "events")
_MOST_WAITING = 10_000
_REMEMBERED = 4096


class Events:
    def __init__(self, client: Client, scheduler: Scheduler, component: str) -> None:
        self._client, self._component = client, component
        self._waiting: dict[Key, Obj] = {}
        self._recent: OrderedDict[int, None] = OrderedDict()
        self.queue = Queue("events", self._send, scheduler, workers=1)

    def record(self, obj: Obj, reason: str, message: str, *, warning: bool = False) -> None:
        """Say it once for this version of the object, however many passes come to it."""
        metadata = obj["metadata"]
        fingerprint = hash((metadata["uid"], metadata["resourceVersion"], reason, message))
        if fingerprint in self._recent or len(self._waiting) >= _MOST_WAITING:
            return
        self._recent[fingerprint] = None
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)

        namespace, name = key_of(obj)
        key = namespace, f"{name[:200].rstrip('.-')}.{time.time_ns():x}"
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        involved = {field: metadata[field] for field in ("name", "namespace", "uid")}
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
        with suppress(ApiError):  # Events are best effort, and the namespace may be on its way out
            await self._client.request("POST", _EVENTS.path(key[0]), self._waiting.pop(key))
