"""Chooses the proxy for an API server from the environment, by the rules that kubectl follows."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def from_environment(server: str, environment: Mapping[str, str]) -> str | None:
    """Return the proxy's URL, or None if the server is reached directly."""

    def setting(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = setting(f"{url.scheme}_proxy")
    # Loopback is never proxied, because the proxy would connect to its own machine.
    direct = ["127.0.0.0/8", "::1", *setting("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(e.strip(), host, port) for e in direct):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """Whether an entry of NO_PROXY covers the server.

    `example.com` covers that name and the names under it. `.example.com` and `*.example.com` cover
    only the names under it. An entry may also be an address, a CIDR range or `*`.
    """
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]")
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return name in ("*", host) or (bool(name) and host.endswith(f".{name}"))
