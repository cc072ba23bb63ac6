"""Kubernetes Events, sent as background work."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from sandkeeper.api_resources import EVENTS
from sandkeeper.controller.queue import Queue
from sandkeeper.controller.recent import Recent
from sandkeeper.kube.client import Client
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Key, Obj
from sandkeeper.policies.kinds import View
from sandkeeper.policies.times import format_time

_MOST_WAITING = 5_000  # in one namespace; further Events are dropped


class Events:
    def __init__(self, client: Client, queue: Queue, is_terminating: Callable[[str], bool]) -> None:
        self._client, self._queue, self._is_terminating = client, queue, is_terminating
        self._waiting: dict[Key, Obj] = {}
        self._counts: Counter[str] = Counter()
        self._recent = Recent()

    def record(self, obj: View, reason: str, message: str, *, warning: bool = False) -> None:
        """Say it once for this version of the object, however many reconciles come to it."""
        metadata, (namespace, name) = obj.metadata, obj.key
        namespace = namespace or "default"  # where Kubernetes keeps those of cluster-wide objects
        said = metadata["uid"], metadata["resourceVersion"], reason, message
        if self._counts[namespace] >= _MOST_WAITING or not self._recent.is_new([said]):
            return

        self._counts[namespace] += 1
        key = namespace, f"{name[:200].rstrip('.-')}.{time.time_ns():x}"
        now = format_time(time.time())
        involved = {
            field: metadata[field] for field in ("name", "namespace", "uid") if field in metadata
        }
        self._waiting[key] = {
            "metadata": {"name": key[1]},
            "involvedObject": involved | {"apiVersion": obj["apiVersion"], "kind": obj["kind"]},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "sandkeeper"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._queue.add(key)

    async def send(self, key: Key) -> None:
        event = self._waiting.pop(key)
        self._counts[key[0]] -= 1
        if not self._counts[key[0]]:
            del self._counts[key[0]]
        if not self._is_terminating(key[0]):
            with suppress(ApiError):  # Events are best effort
                await self._client.request("POST", EVENTS.path(key[0]), event)
