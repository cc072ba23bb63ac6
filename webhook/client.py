"""The webhook's client for the API server, which reads objects by their outline."""

import time
from collections.abc import Callable
from typing import Any

from sandkeeper.kube.blocking import JSON, BlockingClient
from sandkeeper.kube.errors import ApiError, api_error
from sandkeeper.webhook import outline


class OutlineClient(BlockingClient):
    def read(self, path: str, shape: outline.Outline, pause: Callable[[], None]) -> Any:
        """Like `get`, but an object that a tenant has padded cannot hold up other reviews."""
        reply = self._send("GET", path, None, JSON)
        if reply.status == 401:  # the token may have been replaced since we read it
            self._connect()
            reply = self._send("GET", path, None, JSON)
        if (wait := self._pause("GET", reply)) and wait < self.throttle_seconds:
            time.sleep(wait)
            reply = self._send("GET", path, None, JSON)
        if reply.status == 404:
            return None
        if reply.status >= 300:
            raise ApiError(reply.status, f"{reply.status} {api_error(reply.status, reply.data)}")
        try:
            return outline.loads(reply.data, shape, pause)
        except ValueError as error:
            raise ApiError(0, f"its answer cannot be read: {error}") from error
