"""Who may call: the gateway, which shows a secret, and a port-forward to the pod."""

import hmac
import os
from collections.abc import Iterable
from ipaddress import ip_address
from pathlib import Path

from sandkeeper.runtime import contract, sockets

_LOOPBACK = ip_address("127.0.0.1"), ip_address("::1")
# Proxies add the first of these. A browser adds the last two, and any page that is open on the
# machine which runs `kubectl port-forward` can make it call.
_INDIRECT = ("forwarded", "via", "x-forwarded-", "x-envoy-", "l5d-", "origin", "sec-fetch-site")
_UNMAPPED_UID = 65534


def is_secret(shown: str, expected_hash: str) -> bool:
    return bool(shown) and hmac.compare_digest(contract.secret_hash(shown), expected_hash)


def is_direct(headers: Iterable[str]) -> bool:
    return not any(name.lower().startswith(_INDIRECT) for name in headers)


def is_port_forward(peer: sockets.Address, own: sockets.Address) -> bool:
    """Whether the other end of a connection is the container runtime's.

    That dials loopback as the node's root, from a process that the pod cannot see. A mesh's sidecar
    has a user of its own, and a server in this container that relays requests can be seen.
    """
    if peer[0] not in _LOOPBACK or own[0] not in _LOOPBACK:
        return False
    other = next((each for each in sockets.tcp() if (each.local, each.remote) == (peer, own)), None)
    if other is None or other.uid != _nodes_root():
        return False
    visible = [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()]
    return other.inode not in sockets.held_by(visible)


def _nodes_root() -> int:
    """How the node's root appears here. In a pod with `hostUsers: false` it has no uid."""
    ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return next((int(inside) for inside, outside, _ in ranges if outside == "0"), _UNMAPPED_UID)
