"""Sockets, and above all which pods have a request open.

nginx opens one connection to the pod for each request, and closes it when the request ends. So the
kernel's table of connections is the list of open requests, and keeping it costs nothing.
"""

import os
import re
import socket
import struct
from collections import Counter
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from sandkeeper.gateway.settings import Address

_ESTABLISHED, _CLOSED_BY_PEER = "01", "08"


def listen(path: Path) -> socket.socket:
    """A socket's path may have only 107 bytes, so its folder is named by a descriptor."""
    listener, folder = socket.socket(socket.AF_UNIX), os.open(path.parent, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    listener.setblocking(False)
    listener.listen()
    return listener


def open_addresses() -> Counter[Address]:
    """The far end of every open TCP connection in this network namespace.

    A pod may have closed its end while a slow client still reads the answer.
    """
    return _far_ends(_ESTABLISHED, _CLOSED_BY_PEER)


def has_hung_up(client: Address) -> bool:
    return (str(ip_address(client[0])), client[1]) in _far_ends(_CLOSED_BY_PEER)


def _far_ends(*states: str) -> Counter[Address]:
    found: Counter[str] = Counter()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            rows = (line.split(None, 4) for line in lines)
            found.update(row[2] for row in rows if row[3] in states)
    return Counter({_address(text): count for text, count in found.items()})


def socket_count() -> int:
    """How many TCP sockets are in use. Unlike the table, this is quick to read."""
    totals = "".join(path.read_text() for path in Path("/proc/net").glob("sockstat*"))
    return sum(map(int, re.findall(r"TCP6?: inuse (\d+)", totals)))


def _address(text: str) -> Address:
    """The kernel prints an IP as 32-bit words in the machine's byte order."""
    host, _, port = text.partition(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    return str(ip_address(struct.pack(f"={len(words)}I", *words))), int(port, 16)
