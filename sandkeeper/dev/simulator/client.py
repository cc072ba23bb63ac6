"""The simulator's API client, which outlasts a restart of the API server."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import aiohttp
import orjson

from sandkeeper.dev.api import Access
from sandkeeper.policies.objects import Obj

_WRITES_IN_FLIGHT = 16
_RETRY_SECONDS = 0.5
_CONNECTION_ERRORS = (aiohttp.ClientError, OSError)

log = logging.getLogger(__name__)


class Client:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._writes = asyncio.Semaphore(_WRITES_IN_FLIGHT)

    @classmethod
    @asynccontextmanager
    async def connect(cls, access: Access) -> AsyncIterator[Self]:
        async with aiohttp.ClientSession(
            access.server,
            headers=access.headers,
            connector=aiohttp.TCPConnector(ssl=access.tls, limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=2**21,  # a watch event is one line, as long as the largest object
        ) as session:
            yield cls(session)

    async def write(self, method: str, path: str, body: Obj | None = None) -> int:
        """Retry the request until the API server accepts or refuses it; return the status code."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        options = {"Content-Type": f"application/{kind}"}
        while True:
            try:
                async with (
                    self._writes,
                    self._session.request(
                        method, path, data=body and orjson.dumps(body), headers=options
                    ) as reply,
                ):
                    text = await reply.read()
            except _CONNECTION_ERRORS as error:
                log.warning("%s %s: %r", method, path, error)
            else:
                if reply.status >= 400 and reply.status not in (404, 409):
                    log.warning("%s %s: %s", method, path, text)
                if reply.status < 500 and reply.status != 429:
                    return reply.status
            await asyncio.sleep(_RETRY_SECONDS)

    async def follow(self, path: str, **query: str) -> AsyncIterator[tuple[str, Obj]]:
        """Yield events forever. After a broken watch, every object comes again as ADDED."""
        while True:
            try:
                async with self._session.get(path, params=query) as reply:
                    reply.raise_for_status()
                    listing = orjson.loads(await reply.read())
                for obj in listing["items"]:
                    yield "ADDED", obj
                since = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
                async with self._session.get(path, params=query | since) as reply:
                    reply.raise_for_status()
                    async for line in reply.content:
                        event = orjson.loads(line)
                        if event["type"] != "ERROR":
                            yield event["type"], event["object"]
            except (*_CONNECTION_ERRORS, orjson.JSONDecodeError) as error:
                log.warning("watch of %s: %r", path, error)
            await asyncio.sleep(_RETRY_SECONDS)
