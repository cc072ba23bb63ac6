"""Keeps a kind's cache current: a consistent LIST, then a watch, for ever."""

import asyncio
import math
import random
import time

import aiohttp
import structlog

from sandkeeper.kube.decoding import loads
from sandkeeper.kube.errors import ApiError, NotFound
from sandkeeper.kube.resource import Obj, key_of, version_of
from sandkeeper.kube.store import Store

log = structlog.get_logger()
_PAGE, _SMALLEST_PAGE = 500, 10
# The server ends each watch after this long, so one that outlasts it by `_SLACK` is dead.
_WATCH_SECONDS = 20
_SLACK = 5


class Watch:
    def __init__(
        self, store: Store, namespace: str = "", *, name: str = "", stale_after: float = math.inf
    ) -> None:
        """With `name`, only the objects of that name are watched.

        After `stale_after` seconds without news, only a complete list makes it current again.
        """
        self._stale_after = stale_after
        self.store, self.namespace = store, namespace
        self.path = store.resource.path(namespace)
        self._filter = {"labelSelector": store.label} if store.label else {}
        if name:
            self._filter["fieldSelector"] = f"metadata.name={name}"
        self._version = ""
        self.synced = asyncio.Event()
        # When it last failed or listed anew. Changes before that may have gone unseen.
        self.interrupted_at = time.time()
        # Since when it has had neither a list nor an open watch, on the monotonic clock.
        self.unsynced_since: float | None = time.monotonic()
        # When it last knew that it had missed nothing, on the monotonic clock.
        self._heard_at = 0.0
        self._page_size = _PAGE

    @property
    def is_current(self) -> bool:
        return self.synced.is_set() and time.monotonic() - self._heard_at <= self._stale_after

    def has_reached(self, version: int) -> bool:
        """Whether it is open, and has brought every change up to this version."""
        return self.unsynced_since is None and int(self._version or 0) >= version

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                if not (self._version and self.is_current):
                    await self._list()
                await self._follow()
                failures = 0
            except (ApiError, aiohttp.ClientError, TimeoutError) as error:
                self.interrupted_at = time.time()
                self.unsynced_since = self.unsynced_since or time.monotonic()
                pause = min(0.1 * 2**failures, 2) * random.uniform(0.5, 1)
                if isinstance(error, ApiError):
                    pause = max(pause, error.retry_after)
                    if error.status in (410, 504):
                        self._version = ""
                hint = "; install the chart's CRDs" if isinstance(error, NotFound) else ""
                log.warning("watch interrupted", path=self.path, error=f"{error!r}{hint}")
                await asyncio.sleep(pause)
                failures = min(failures + 1, 10)

    async def _list(self) -> None:
        listed, params = set(), self._filter.copy()
        while True:
            page = await self._page(params)
            listed |= {key_of(self.store.learn(obj)) for obj in page["items"]}
            if not (more := page["metadata"].get("continue")):
                break
            params["continue"] = more
        self.store.retain(listed, self.namespace, version_of(page))
        self._version = page["metadata"]["resourceVersion"]
        self.interrupted_at, self._heard_at = time.time(), time.monotonic()
        self.synced.set()

    async def _page(self, params: Obj) -> Obj:
        limit = {"limit": self._page_size}
        try:
            page = await self.store.client.request("GET", self.path, params=params | limit)
        except ApiError as error:
            if error.transient:
                # A full page of the largest objects is 750 MB, and might never arrive in time.
                self._page_size = max(_SMALLEST_PAGE, self._page_size // 4)
            raise
        self._page_size = min(_PAGE, self._page_size * 2)
        return page

    async def _follow(self) -> None:
        params = self._filter | {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        async with (
            asyncio.timeout(_WATCH_SECONDS + _SLACK),
            self.store.client.stream(self.path, params) as stream,
        ):
            self.unsynced_since, heard_before = None, self._heard_at
            self._hear()
            try:
                await self._read(stream)
            except aiohttp.ClientError:
                self._hear()  # unlike silence, a cut shows at once
                raise
            except ApiError:
                self._heard_at = heard_before  # the server refuses a watch after it has opened it
                raise
            self._hear()

    def _hear(self) -> None:
        if self.is_current:
            self._heard_at = time.monotonic()

    async def _read(self, stream: aiohttp.StreamReader) -> None:
        unfinished: list[bytes] = []
        async for chunk in stream.iter_any():
            *lines, rest = chunk.split(b"\n")
            for line in lines:
                self._apply(loads(b"".join([*unfinished, line])))
                unfinished.clear()
            unfinished.append(rest)

    def _apply(self, event: Obj) -> None:
        obj = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(obj.get("code", 0), obj.get("message", ""))
        self._version = obj["metadata"]["resourceVersion"]
        if event["type"] == "DELETED":
            self.store.remove(key_of(obj), version_of(obj))
        elif event["type"] != "BOOKMARK":
            self.store.learn(obj)
