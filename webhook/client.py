"""The webhook's client for the API server, which reads objects by their outline."""

from collections.abc import Callable
from typing import Any

from sandkeeper.kube.blocking import BlockingClient
from sandkeeper.kube.errors import ApiError, api_error
from sandkeeper.webhook import outline


class OutlineClient(BlockingClient):
    def read(self, path: str, shape: outline.Outline, pause: Callable[[], None]) -> Any:
        """Like `get`, but an object that a tenant has padded cannot hold up other reviews."""
        reply = self._exchange("GET", path)
        if reply.status == 404:
            return None
        if reply.status >= 300:
            raise ApiError(reply.status, f"{reply.status} {api_error(reply.status, reply.data)}")
        try:
            return outline.loads(reply.data, shape, pause)
        except ValueError as error:
            raise ApiError(0, f"its answer cannot be read: {error}") from error
