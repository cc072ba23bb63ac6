"""Sends requests through the gateway, and notes when each Sandbox was in use."""

import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from sandkeeper.policies.gateway import tokens
from tests.gateway.support import bearer, to
from tests.soak.workloads import REQUEST, STREAM_SECONDS

_KEY = b"the key of the soak's own namespace"


class Visitors:
    """A visit goes on by itself, also while the users are away."""

    def __init__(self, api, history, gateway, port):
        self._api, self._history, self._gateway, self._port = api, history, gateway, port
        self._threads, self._visits = ThreadPoolExecutor(32), []
        self._stopped = threading.Event()

    def __enter__(self):
        secret = {"metadata": {"name": tokens.KEY_SECRET}, "stringData": {"key": _KEY.decode()}}
        self._api.create({"apiVersion": "v1", "kind": "Secret", **secret})
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._threads.shutdown()
        for visit in self._visits:
            visit.result()

    def send(self, target, opens, *, signed=True, times=1, seconds=0):
        """Ask for a `target` with a token for another, or the same. Each is a name and a UID.

        The requests are a second apart, and each answer lasts for `seconds`.
        """
        target, opens = (dict(zip(("name", "uid"), each, strict=True)) for each in (target, opens))
        scope = tokens.Scope(self._api.namespace, expires=int(time.time()) + 3600, **opens)
        headers = to(self._api, target["name"], Port=self._port, Timeout=20)
        headers |= {"X-Sandbox-UID": target["uid"]} if target["uid"] else {}
        headers |= bearer(tokens.sign(scope, _KEY if signed else _KEY[::-1]))
        headers[REQUEST] = json.dumps(target | {"opens": opens if signed else None})
        headers[STREAM_SECONDS] = str(seconds)
        self._visits.append(self._threads.submit(self._visit, headers, times))

    def _visit(self, headers, times):
        for _ in range(times):
            with suppress(OSError, http.client.HTTPException):  # the gateway or the pod has gone
                self._ask(headers)
            if self._stopped.wait(1):
                return

    def _ask(self, headers):
        with closing(self._gateway.send(headers)) as connection:
            reply = connection.getresponse()
            # Each line has come through the gateway, so the request was open when it was written.
            while reply.status == 200 and not self._stopped.is_set():
                if not (line := reply.readline()).endswith(b"\n"):
                    return
                self._history.note(**json.loads(line))
