"""Ports and plain requests on the loopback interface."""

import random
import socket
import ssl
import urllib.request
from contextlib import suppress
from http.client import HTTPException

from sandkeeper.dev.errors import DevError

# Servers get ports below the range that the kernel gives to outgoing connections. Otherwise a
# connection could take the port of a server while that server restarts.
_PORTS = range(12000, 32000)


def free_port() -> int:
    for port in random.SystemRandom().sample(_PORTS, 100):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise DevError(f"found no free port on 127.0.0.1 from {_PORTS.start} to {_PORTS.stop}")


def fetch(url: str) -> str:
    """GET a health or metrics page directly, ignoring any configured proxy.

    The server's certificate is not checked, since the request carries no secret.
    """
    anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    anyone.check_hostname = False
    anyone.verify_mode = ssl.CERT_NONE
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=anyone)
    with urllib.request.build_opener(*handlers).open(url, timeout=30) as reply:
        return str(reply.read(), "utf-8")


def answers(url: str) -> bool:
    try:
        fetch(url)
    except (OSError, HTTPException):
        return False
    return True
