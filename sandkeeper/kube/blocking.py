"""Plain JSON over HTTP to the API server, for the webhook and the command."""

from typing import Any, NamedTuple, Self
from urllib.parse import urlencode

import orjson
import urllib3

from sandkeeper.kube.credentials import Credentials, Source
from sandkeeper.kube.decoding import loads
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Obj

JSON = "application/json"


class Reply(NamedTuple):
    code: int
    body: Obj
    warnings: list[str]  # its Warning headers

    def checked(self, *also_fine: int) -> Self:
        """Raise ApiError unless the request succeeded, or failed with one of these codes."""
        if self.code >= 300 and self.code not in also_fine:
            raise ApiError(self.code, f"{self.code} {self.body.get('message', '')}")
        return self


class BlockingClient:
    def __init__(
        self, source: Source, *, user_agent: str, timeout: float, resend_writes: bool = False
    ) -> None:
        """The API server names our field manager after `user_agent`.

        A read whose connection breaks is sent once more; a write only with `resend_writes`.
        """
        methods = None if resend_writes else urllib3.Retry.DEFAULT_ALLOWED_METHODS
        self._retries = urllib3.Retry(
            1, allowed_methods=methods, redirect=False, raise_on_status=False
        )
        self.source, self._user_agent, self._timeout = source, user_agent, timeout
        self._connect()

    @property
    def host(self) -> str:
        return self._credentials.host

    def get(self, path: str) -> Obj | None:
        reply = self.send("GET", path).checked(404)
        return None if reply.code == 404 else reply.body

    def send(
        self, method: str, path: str, body: object = None, accept: str = JSON, /, **query: str
    ) -> Reply:
        """A PATCH sends a list as a JSON patch, and an object as a merge patch.

        Raises ApiError only if no reply comes.
        """
        url = f"{path}?{urlencode(query)}" if query else path
        reply = self._send(method, url, body, accept)
        if reply.code == 401:  # the token may have been replaced since we read it
            self._connect()
            reply = self._send(method, url, body, accept)
        return reply

    def _send(self, method: str, url: str, body: object, accept: str) -> Reply:
        patch = "json" if isinstance(body, list) else "merge"
        headers = self._credentials.headers | {
            "Accept": accept,
            "Content-Type": f"application/{patch}-patch+json" if method == "PATCH" else JSON,
            "User-Agent": self._user_agent,
        }
        data = None if body is None else orjson.dumps(body)
        try:
            reply = self._pool.request(method, self.host + url, body=data, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"No answer from the API server at {self.host}: {error}") from error
        is_json = "json" in reply.headers.get("Content-Type", "")
        answer = loads(reply.data) if is_json else {"message": reply.reason}
        return Reply(reply.status, answer, reply.headers.getlist("Warning"))

    def _connect(self) -> None:
        self._credentials = self.source.load()
        self._pool = _pool(self._credentials, self._timeout, self._retries)


def _pool(credentials: Credentials, timeout: float, retries: urllib3.Retry) -> urllib3.PoolManager:
    options: dict[str, Any] = {
        "ssl_context": credentials.tls,
        "cert_reqs": credentials.tls.verify_mode,
        "server_hostname": credentials.server_name,
        "maxsize": 32,
        "timeout": timeout,
        "retries": retries,
    }
    if credentials.proxy is None:
        return urllib3.PoolManager(**options)
    if credentials.proxy.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager

        return SOCKSProxyManager(credentials.proxy, **options)
    return urllib3.ProxyManager(credentials.proxy, **options)
