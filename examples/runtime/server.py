"""Serves the commands and file calls of agent-sandbox's SDKs, from inside a sandbox."""

import argparse
import errno
import json
import os
import secrets
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import bodies
import commands

_MOST_JSON_BYTES = 1 << 20
_STATUS_BY_ERRNO: dict[int | None, int] = {
    errno.EACCES: 403,
    errno.ENOENT: 404,
    errno.ENOTDIR: 404,
    errno.E2BIG: 400,
    errno.EEXIST: 400,
    errno.EISDIR: 400,
    errno.ENAMETOOLONG: 400,
}


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host: str, port: int, folder: Path, env_file: Path) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.folder, self.env_file = folder.resolve(strict=True), env_file
        super().__init__((host, port), Handler)

    def server_bind(self) -> None:
        """Skip HTTPServer's lookup of its own name, which is slow where DNS is shut out."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._body = bodies.pieces(self.headers, self.rfile)
        route, _, escaped = self.path.partition("?")[0].removeprefix("/").partition("/")
        try:
            self._route(route, unquote(escaped, errors="surrogateescape"))
        except ConnectionError:
            self.close_connection = True
        except ValueError as error:
            self._reply({"message": str(error)}, 400)
        except OSError as error:
            self._reply({"message": str(error)}, _STATUS_BY_ERRNO.get(error.errno, 500))

    do_POST = do_GET

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Requests are not logged, since probes would fill the log."""

    def _route(self, route: str, path: str) -> None:
        match self.command, route:
            case "GET", "":
                self._reply({"status": "ok"})
            case "POST", "execute":
                self._reply(self._execute())
            case "POST", "upload":
                path, content = bodies.uploaded_file(self.headers, self._body)
                _store(self._inside(path, may_be_root=False), content)
                self._reply({"message": f"{path} was uploaded"})
            case "GET", "download":
                self._download(self._inside(path))
            case "GET", "list":
                self._reply(list(_entries(self._inside(path))))
            case "GET", "exists":
                self._reply({"path": path, "exists": self._inside(path).exists()})
            case _:
                self._reply({"message": f"there is no route {self.command} /{route}"}, 404)

    def _execute(self) -> dict[str, object]:
        asked = json.loads(bodies.whole(self._body, _MOST_JSON_BYTES, "the request"))
        if not isinstance(asked, dict) or not isinstance(asked.get("command"), str):
            raise ValueError('send a JSON object such as {"command": "ls"}')
        seconds = asked.get("timeout_seconds")
        if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 1e9):
            raise ValueError("timeout_seconds must be a positive number, or be left out")
        return commands.run(asked["command"], seconds, self.server.folder, self.server.env_file)

    def _inside(self, path: str, *, may_be_root: bool = True) -> Path:
        """A leading slash is dropped, as the Python SDK does when it reads or writes."""
        folder = self.server.folder
        resolved = Path(os.path.realpath(folder / path.lstrip("/")))
        if folder not in resolved.parents and not (may_be_root and resolved == folder):
            raise OSError(errno.EACCES, f"Not inside {folder}", path)
        return resolved

    def _download(self, path: Path) -> None:
        if not path.is_file():  # opening a named pipe would block
            raise OSError(errno.ENOENT, "No such file", str(path))
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            self._begin(200, "application/octet-stream", size)
            # If the file has shrunk meanwhile, only hanging up tells the client.
            if size and self.connection.sendfile(file, count=size) < size:
                self.close_connection = True

    def _reply(self, answer: object, status: int = 200) -> None:
        encoded = json.dumps(answer).encode()
        with suppress(ConnectionError):
            self._begin(status, "application/json", len(encoded))
            self.wfile.write(encoded)

    def _begin(self, status: int, content_type: str, size: int) -> None:
        # A client reads no answer until it has sent its whole body.
        with suppress(ValueError):
            for _ in self._body:
                pass
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(size))
        if status == 400:  # where the next request begins may be unknown
            self.send_header("Connection", "close")
        self.end_headers()


def _store(path: Path, content: Iterator[bytes]) -> None:
    """Replace the file at the end, so that an upload which breaks off leaves the old one whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".upload-{secrets.token_hex(8)}")
    try:
        with partial.open("xb") as file:
            file.writelines(content)
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _entries(folder: Path) -> Iterator[dict[str, object]]:
    for path in sorted(folder.iterdir()):
        with suppress(FileNotFoundError):  # a command may delete it meanwhile
            found = path.stat(follow_symlinks=path.exists())
            yield {
                "name": path.name,
                "size": found.st_size,
                "type": "directory" if path.is_dir() else "file",
                "mod_time": found.st_mtime,
            }


def _serve_from_a_child() -> None:
    """Return in a child, and stay behind to do the duties of a container's first process.

    That process inherits the commands' orphans, and ignores SIGTERM unless it has a handler.
    """
    if server := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        while os.wait()[0] != server:
            pass
        sys.exit("the server has stopped")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="0.0.0.0", help="the address; :: for IPv6")
    parser.add_argument("--port", type=int, default=8888)
    parser.add_argument("--folder", type=Path, default="/workspace", help="for commands and files")
    parser.add_argument("--env-file", type=Path, default="/run/claim/env")
    flags = parser.parse_args()
    if os.getpid() == 1:
        _serve_from_a_child()
    with Server(flags.host, flags.port, flags.folder, flags.env_file) as server:
        host, port, *_ = server.socket.getsockname()
        print(f"Serving {server.folder} on {host}, port {port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
