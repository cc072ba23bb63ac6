"""What a simulated pod would run: a server at the pod's loopback IP, for probes to ask."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandkeeper.dev.simulator.pods import any_ip
from sandkeeper.policies.objects import uid
from sandkeeper.policies.times import format_time
from tests.support.builders import pod_template, sandbox, steer
from tests.support.clocks import moment, status
from tests.support.objects import is_deleting

PORT = 9000
IDLE = 16  # the shortest `secondsSinceActive`
LONG_IDLE = {"idle": 10**6, "jobs": 0}


class Workload:
    """Answers with `reply`: JSON, or a function that is given the request's handler."""

    def __init__(self, reply=LONG_IDLE):
        self.reply = reply
        self.ip = any_ip()
        self.requests = []  # the time and the path of each
        self.closed = threading.Event()
        workload = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                workload.requests.append((time.time(), self.path))
                reply = workload.reply
                with suppress(OSError):  # the probe may hang up
                    if callable(reply):
                        reply(self)
                    else:
                        answer(self, json.dumps(reply).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((self.ip, PORT), Handler)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


def answer(handler, body=b"", code=200, **headers):
    handler.send_response(code)
    for key, value in headers.items():
        handler.send_header(key, value)
    handler.end_headers()
    handler.wfile.write(body)


def played(**options):
    """A pod template whose pods wait for `run`."""
    return pod_template(annotations=steer("Manual"), **options)


def probe(every=3600, **kind):
    """By default it reads `LONG_IDLE`'s shape, and asks only when a rule falls due."""
    kind = kind or {"http": {"port": PORT, "idleSeconds": "/idle", "busy": "/jobs"}}
    return {"probeIntervalSeconds": every, "minProbeIntervalSeconds": min(every, 2), **kind}


def rule(effect="pauseSandbox", idle=IDLE, match=None, **config):
    acting = {"config": {"secondsSinceActive": idle, **config}, "effect": {effect: True}}
    return acting | ({"match": match} if match else {})


def start(api, server, **fields):
    """Create "sandbox", which by default is paused when idle, and return it once it runs."""
    defaults = {"podTemplate": played(), "activityProbe": probe(), "activityRules": [rule()]}
    api.create(sandbox(**defaults | fields))
    return run(api, server)


def run(api, server, name="sandbox", after=None):
    """Make its pod Ready at the server's IP. `after` is the UID of an earlier pod to skip."""
    pod = api.wait("Pod", name, lambda pod: not is_deleting(pod) and uid(pod) != after)
    api.play_pod(name, ip=server.ip)
    return api.wait("Sandbox", name, lambda s: status(s, "podIPs") == [server.ip] and _on(s, pod))


def _on(sandbox, pod):
    probed = status(sandbox, "activity") and not status(sandbox, "activity", "message")
    return not probed or status(sandbox, "activity", "podUID") == uid(pod)


def backdate(api, name="sandbox", seconds=7200):
    """Make it look as if its run began, and it was last used, that long ago."""
    then = format_time(time.time() - seconds)
    clock = {"lastActivity": then, "runStartTime": then, "lastProbe": None, "activeUntil": None}
    api.set_status("Sandbox", name, {"activity": clock})


def is_running(sandbox):
    return sandbox["spec"]["operatingMode"] == "Running"


def wait_paused(api, name="sandbox"):
    return api.wait_reason("Sandbox", name, "PodTerminated", type="Suspended")


def wait_probe(api, since=0, name="sandbox"):
    """Return the Sandbox once status has a probe that started at or after that time."""
    return api.wait(
        "Sandbox", name, lambda s: (moment(s, "activity", "lastProbe", "startTime") or -1) >= since
    )


def eligible(obj, effect="pauseSandbox"):
    return moment(obj, "activity", "rules", effect, "eligibleAfter")
