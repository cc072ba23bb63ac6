"""What /proc says about the pod's sockets."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

Address = tuple[IPv4Address | IPv6Address, int]
ESTABLISHED, LISTENING = "01", "0A"
_UNIX_LISTENING = "00010000"


class Socket(NamedTuple):
    local: Address
    remote: Address
    state: str
    uid: int
    inode: int


def address(host: str | bytes, port: int) -> Address:
    ip = ip_address(host)
    return (ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip), port


def tcp() -> Iterator[Socket]:
    """Those that listen or are connected."""
    for fields in (*_rows("tcp"), *_rows("tcp6")):
        if fields[3] in (ESTABLISHED, LISTENING):
            ends = _parse(fields[1]), _parse(fields[2])
            yield Socket(*ends, fields[3], int(fields[7]), int(fields[9]))


def unix_listeners() -> set[int]:
    return {int(each[6]) for each in _rows("unix") if each[3:4] == [_UNIX_LISTENING]}


def held_by(pids: Iterable[int]) -> set[int]:
    """The inodes of these processes' sockets."""
    found = set()
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    if (target := os.readlink(entry)).startswith("socket:["):
                        found.add(int(target[8:-1]))
    return found


def _rows(table: str) -> list[list[str]]:
    try:
        lines = Path("/proc/net", table).read_text(errors="replace").split("\n")
    except FileNotFoundError:
        return []
    return [line.split() for line in lines[1:] if line]


def _parse(text: str) -> Address:
    host, _, port = text.partition(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    return address(struct.pack(f"={len(words)}I", *words), int(port, 16))
