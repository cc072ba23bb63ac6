"""Plays the programs in the sandboxes: each answers probes and requests at its pod's address."""

import json
import selectors
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from sandkeeper.dev.loopback import free_port
from tests.soak.checker import policies
from tests.soak.checker.state import POD, SANDBOX, get

# The headers of a visitor's request: what the checker is to know of it, and its answer's length.
REQUEST, STREAM_SECONDS = "Soak-Request", "Soak-Seconds"


def has_http_probe(sandbox):
    lent = policies.holds(policies.WATCHED, sandbox)
    return lent or get(sandbox, "spec", "activityProbe", "http")


class Workloads:
    def __init__(self, history):
        self.port = free_port()
        self._history = history
        self._servers = {}  # by address and pod
        self._selector = selectors.DefaultSelector()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _serve(self):
        with self._selector:
            while not self._stopped.is_set():
                pods = self._history.existing(POD)
                self._listen_on(
                    {(get(p.latest, "status", "podIP"), p) for p in pods if not p.ended}
                )
                for ready, _ in self._selector.select(0.3):
                    ready.fileobj.handle_request()
            self._listen_on(set())

    def _listen_on(self, wanted):
        for gone in self._servers.keys() - wanted:
            self._selector.unregister(self._servers[gone])
            self._servers.pop(gone).server_close()
        for address, pod in wanted - self._servers.keys():
            if address:
                server = _Workload((address, self.port), pod, self._history)
                self._servers[address, pod] = server
                self._selector.register(server, selectors.EVENT_READ)


class _Workload(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, address, pod, history):
        super().__init__(address, _Reply)
        self.pod, self.history = pod, history
        self.sandbox = history.state.owner(pod, SANDBOX)


class _Reply(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError):  # a killed process hangs up in the middle of a request
            super().handle()

    def do_GET(self):
        server, request = self.server, self.headers[REQUEST]
        if request:
            server.history.note(reached=server.pod.uid, request=json.loads(request))
        self.send_response(200)
        self.end_headers()
        if request:
            self._stream(int(self.headers[STREAM_SECONDS]))
        else:
            last = datetime.fromtimestamp(max(server.sandbox.worked, default=0), UTC)
            self.wfile.write(json.dumps({"last_activity": last.isoformat()}).encode())

    def _stream(self, seconds):
        for left in range(seconds, -1, -1):
            line = {"used": self.server.sandbox.uid, "at": time.time()}
            self.wfile.write(json.dumps(line).encode() + b"\n")
            time.sleep(bool(left))
            if self.server.pod.ended:
                return

    def log_message(self, *_):
        pass
