"""Plays the programs inside the sandboxes: each answers the HTTP probe on its pod's address."""

import json
import select
import threading
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from sandkeeper.dev.loopback import free_port
from tests.soak.checker import policies
from tests.soak.checker.state import SANDBOX, get


def has_http_probe(sandbox):
    lent = policies.holds(policies.WATCHED, sandbox)
    return lent or get(sandbox, "spec", "activityProbe", "http")


class Workloads:
    def __init__(self, history):
        self.port = free_port()
        self._history = history
        self._servers = {}  # by address and Sandbox
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _serve(self):
        while not self._stopped.is_set():
            self._listen_on(self._probed())
            for server in select.select(list(self._servers.values()), [], [], 0.3)[0]:
                server.handle_request()
        self._listen_on(set())

    def _probed(self):
        return {
            (address, sandbox)
            for sandbox in self._history.existing(SANDBOX)
            if has_http_probe(sandbox.latest)
            for address in get(sandbox.latest, "status", "podIPs") or ()
        }

    def _listen_on(self, wanted):
        for gone in self._servers.keys() - wanted:
            self._servers.pop(gone).server_close()
        for address, sandbox in wanted - self._servers.keys():
            self._servers[address, sandbox] = _Workload((address, self.port), sandbox)


class _Workload(TCPServer):
    allow_reuse_address = True

    def __init__(self, address, sandbox):
        super().__init__(address, _Reply)
        self.sandbox = sandbox


class _Reply(BaseHTTPRequestHandler):
    timeout = 1  # a frozen controller must not hold up the other one's probes

    def do_GET(self):
        last = datetime.fromtimestamp(max(self.server.sandbox.worked, default=0), UTC)
        with suppress(ConnectionError):  # a killed controller hangs up in the middle of a probe
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"last_activity": last.isoformat()}).encode())

    def log_message(self, *_):
        pass
