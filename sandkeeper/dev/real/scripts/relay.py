"""Carry connections from the caller's loopback into the cluster: relay.py FD HOST PORT.

HOST is a pipe. Its latest line is the address that new connections go to.

A socket stays in the network namespace where it was made. So this process, inside the cluster's,
can accept on a listener from outside, and the host needs no route or device.
"""

import asyncio
import socket
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path


async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(OSError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()


def follow(pipe: Path, hosts: list[str]) -> None:
    with pipe.open() as lines:
        for line in lines:
            hosts[:] = line.split()


async def serve(listener: socket.socket, hosts: list[str], port: int) -> None:
    async def relay(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with closing(to_client), suppress(OSError, IndexError):  # IndexError: there is no host
            from_server, to_server = await asyncio.open_connection(hosts[0], port)
            await asyncio.gather(copy(from_client, to_server), copy(from_server, to_client))

    server = await asyncio.start_server(relay, sock=listener, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    descriptor, pipe, port = sys.argv[1:]
    hosts: list[str] = []
    threading.Thread(target=follow, args=[Path(pipe), hosts], daemon=True).start()
    asyncio.run(serve(socket.socket(fileno=int(descriptor)), hosts, int(port)))
