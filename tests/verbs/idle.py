"""A sandbox that a rule pauses on demand."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from sandkeeper.policies.objects import dig
from tests.support.objects import is_true

_PORT = 7071
_LONG_AGO = "2020-01-01T00:00:00Z"
PROBE = {"http": {"port": _PORT, "lastActivity": "/last"}, "probeIntervalSeconds": 1}
PAUSE = [{"config": {"secondsSinceActive": 3600}, "effect": {"pauseSandbox": True}}]


class _Idle(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"last": "%s"}' % _LONG_AGO.encode())

    def log_message(self, *_):
        pass


def make_idle(api, name):
    """Return once the Sandbox, which has PROBE and falls under PAUSE, is paused."""
    running = api.wait("Sandbox", name, lambda found: dig(found, "status", "activity", "rules"))
    with HTTPServer((running["status"]["podIPs"][0], _PORT), _Idle) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            clock = {"lastActivity": _LONG_AGO, "runStartTime": _LONG_AGO}
            api.set_status("Sandbox", name, {"activity": clock})
            api.wait("Sandbox", name, lambda found: is_true(found, "Suspended"))
        finally:
            server.shutdown()
