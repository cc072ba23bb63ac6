"""How a request to the API server can fail."""

from collections.abc import Iterator
from contextlib import contextmanager

import orjson
import structlog

log = structlog.get_logger()


class ApiError(Exception):
    """A request failed. `status` is 0 when no reply came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def transient(self) -> bool:
        """Whether it says nothing about the request itself, which may well succeed next time."""
        return self.status in (0, 401, 429) or self.status >= 500

    @property
    def refused(self) -> bool:
        """Whether the request itself was turned down, as by a quota or an admission policy."""
        return not self.transient and self.status not in (404, 409)


@contextmanager
def unless_refused() -> Iterator[None]:
    """Around a write that is only for others to read: a refusal must not hold up the real work."""
    try:
        yield
    except ApiError as error:
        if not error.refused:
            raise
        log.warning("write refused", error=str(error))


class Conflict(ApiError):
    """The object is not the version that was judged, or its name is taken."""


class NotFound(ApiError):
    pass


def api_error(status: int, body: bytes) -> ApiError:
    try:
        message = orjson.loads(body)["message"]
    except (ValueError, KeyError, TypeError):
        message = f"the API server answered {status}"
    return {404: NotFound, 409: Conflict}.get(status, ApiError)(status, message)
