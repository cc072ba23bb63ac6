"""The other programs of the gateway's benchmark: servers, plain proxies, and clients."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from sandkeeper.dev import binaries
from sandkeeper.dev.cluster import Cluster
from sandkeeper.dev.loopback import free_port
from sandkeeper.dev.processes import Program
from sandkeeper.gateway.settings import Address

Headers = dict[str, str]
_CHUNK = 2**20
_NGINX = """%s daemon off; pid nginx.pid; worker_processes %d; events { worker_connections 1000; }
http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    server { location = /ready { return 204; } %s }
}"""
# The same settings for streams as the gateway has.
_STREAMING = """client_max_body_size 0; client_body_buffer_size 256k; proxy_http_version 1.1;
proxy_request_buffering off; proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k;"""
_IN_TURN = """local all, at = {}, 0
function init() for i, headers in ipairs({%s}) do all[i] = wrk.format("GET", "/", headers) end end
function request() at = at %% #all + 1; return all[at] end"""


@contextmanager
def _running(cluster: Cluster, name: str, argv: list[str], port: int) -> Iterator[Address]:
    folder = str(cluster.layout.state)
    cluster.processes.define(name, Program(argv, folder, f"http://127.0.0.1:{port}/ready"))
    try:
        cluster.processes.start(name, env={"XDG_DATA_HOME": folder, "XDG_CONFIG_HOME": folder})
        yield "127.0.0.1", port
    finally:
        cluster.processes.forget(name)


@contextmanager
def _nginx(cluster: Cluster, name: str, workers: int, server: str) -> Iterator[Address]:
    port, folder = free_port(), cluster.layout.state / name
    folder.mkdir(exist_ok=True)
    user = "user root;" if os.geteuid() == 0 else ""
    text = _NGINX % (user, workers, f"listen 127.0.0.1:{port}; {server}")
    (folder / "nginx.conf").write_text(text)
    argv = [str(binaries.nginx()), "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    with _running(cluster, name, argv, port) as address:
        yield address


@contextmanager
def small_answers(cluster: Cluster, ips: list[str], port: int) -> Iterator[None]:
    """Answer at these pods' addresses, as cheaply as a server can."""
    listens = " ".join(f"listen {ip}:{port};" for ip in ips)
    with _nginx(cluster, "bench-pods", 1, listens + " location / { return 200 'ok'; }"):
        yield


@contextmanager
def fixed_nginx(cluster: Cluster, upstream: Address) -> Iterator[Address]:
    location = "location / { proxy_pass http://%s:%d; }" % upstream  # noqa: UP031
    with _nginx(cluster, "bench-nginx", 2, _STREAMING + location) as address:
        yield address


@contextmanager
def fixed_caddy(cluster: Cluster, upstream: Address) -> Iterator[Address]:
    port, path = free_port(), cluster.layout.state / "caddy.json"
    proxy = {"handler": "reverse_proxy", "upstreams": [{"dial": f"{upstream[0]}:{upstream[1]}"}]}
    server = {"listen": [f"127.0.0.1:{port}"], "routes": [{"handle": [proxy]}]}
    apps = {"http": {"servers": {"fixed": server}}}
    path.write_text(json.dumps({"admin": {"disabled": True}, "apps": apps}))
    argv = [str(binaries.caddy()), "run", f"--config={path}"]
    with _running(cluster, "bench-caddy", argv, port) as address:
        yield address


def requests_a_second(proxy: Address, targets: list[Headers], seconds: int, folder: Path) -> float:
    """32 connections ask for the targets in turn."""
    tables = (", ".join(f'["{key}"] = "{value}"' for key, value in t.items()) for t in targets)
    script = folder / "in-turn.lua"
    script.write_text(_IN_TURN % ", ".join(f"{{{table}}}" for table in tables))
    options = ["--threads=1", "--connections=32", f"--duration={seconds}s", f"--script={script}"]
    command = [str(binaries.wrk()), *options, f"http://{proxy[0]}:{proxy[1]}/"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate = re.search(r"Requests/sec: +(\S+)", report)
    assert rate and "Non-2xx" not in report and "Socket errors" not in report, report
    return float(rate[1])


def transfer(
    proxy: Address, headers: Headers, pod: socket.socket, size: int, *, upload: bool
) -> float:
    """Move `size` bytes to or from the pod that listens on `pod`, and return the MiB a second."""
    sent, returned = (size, 0) if upload else (0, size)

    def serve() -> None:
        while True:
            with pod.accept()[0] as peer:
                if _receive(peer, sent):  # or it was the gateway, trying the port
                    return _send(peer, "HTTP/1.1 200 OK\r\nConnection: close", returned)

    lines = "".join(f"\r\n{key}: {value}" for key, value in headers.items())
    with ThreadPoolExecutor() as threads, socket.create_connection(proxy, 60) as client:
        serving, started = threads.submit(serve), time.perf_counter()
        _send(client, f"POST / HTTP/1.1\r\nHost: bench{lines}", sent)
        assert _receive(client, returned).startswith(b"HTTP/1.1 200")
        serving.result()
        return size / 2**20 / (time.perf_counter() - started)


def _send(peer: socket.socket, head: str, size: int) -> None:
    peer.sendall(f"{head}\r\nContent-Length: {size}\r\n\r\n".encode())
    zeros = memoryview(bytes(_CHUNK))
    for at in range(0, size, _CHUNK):
        peer.sendall(zeros[: size - at])


def _receive(peer: socket.socket, size: int) -> bytes:
    """Read a message whose body has that size, and return its head."""
    head, _, first = peer.recv(65536).partition(b"\r\n\r\n")
    left, buffer = size - len(first), bytearray(_CHUNK)
    while head and left > 0:
        count = peer.recv_into(buffer)
        assert count, "the body was cut short"
        left -= count
    return head
