"""What a request asks for. The wording of the 400s is that of agent-sandbox's router."""

import re
from contextlib import suppress
from dataclasses import dataclass

from sandkeeper.policies.gateway import links
from sandkeeper.policies.gateway.refusal import Refusal

DEFAULT_PORT = 8888
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_PORT = re.compile(r"[0-9]{1,5}")


@dataclass(frozen=True)
class Request:
    """All that the gateway's decision depends on. A header that is absent is empty."""

    host: str = ""
    name: str = ""
    namespace: str = ""
    port: str = ""
    uid: str = ""
    authorization: str = ""
    cookie: str = ""  # the value of the gateway's own cookie
    link: str = ""  # the path and query, if the query has a link's token
    origin: str = ""
    fetch_site: str = ""
    fetch_destination: str = ""
    fetch_user: str = ""


@dataclass(frozen=True)
class Target:
    """A port of a Sandbox. Headers give its name and maybe its UID; a host gives only the UID."""

    port: int
    key: tuple[str, str] | None = None  # the namespace and the name
    uid: str | None = None

    @property
    def by_host(self) -> bool:
        return self.key is None

    def __str__(self) -> str:
        return self.key[1] if self.key else str(self.uid)


def read_target(request: Request, domain: str | None) -> Target:
    """A sandbox's host outranks the headers, which that sandbox's own page could set."""
    if domain and (named := links.read_host(request.host, domain)):
        return Target(_port(str(named[1])), uid=named[0])
    if not request.name:
        raise Refusal("BadRequest", "X-Sandbox-ID header is required.")
    if not _DNS_LABEL.fullmatch(request.name):
        raise Refusal("BadRequest", "Invalid sandbox ID format.")
    namespace = request.namespace or "default"
    if not _DNS_LABEL.fullmatch(namespace):
        raise Refusal("BadRequest", "Invalid namespace format.")
    port = _port(request.port) if request.port else DEFAULT_PORT
    return Target(port, (namespace, request.name), request.uid or None)


def hold_seconds(timeout_header: str, limit: float) -> float:
    """How long to hold a request. It ends a little before the client would give up."""
    with suppress(ValueError):
        if (asked := float(timeout_header)) > 0:
            return min(asked - min(asked / 10, 1), limit)
    return limit


def _port(text: str) -> int:
    if not (_PORT.fullmatch(text) and 0 < int(text) < 65536):
        raise Refusal("BadRequest", "Invalid port format.")
    return int(text)
