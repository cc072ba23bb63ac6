"""Records every write to etcd, and what users did, in the form of checker/state.py.

It watches etcd itself, because a watch of the API server loses events when that restarts. etcd
numbers its writes consecutively, so the checker can prove that none is missing.
"""

import json
import threading
import time

from sandkeeper.dev.waiting import wait_for
from tests.soak.checker.state import State, is_ready
from tests.soak.etcd import writes

_RESOURCES = {
    "sandboxes",
    "sandboxclaims",
    "sandboxwarmpools",
    "sandboxtemplates",
    "pods",
    "specs",  # Services
    "persistentvolumeclaims",
}


class History:
    def __init__(self, etcd, namespace, path):
        self.path = path
        self.state = State()
        self.lock = threading.RLock()  # hold it to read `state`
        self._etcd, self._namespace = etcd, namespace

    def __enter__(self):
        self._file = self.path.open("w", buffering=1)
        self.revision = self._etcd.revision()
        self.note(start=self.revision)
        self._watch = self._etcd.watch(self.revision)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_):
        try:
            self.note(end=self.catch_up())
        finally:
            self._watch.kill()
            self._reader.join()
            self._watch.communicate()
            self._file.close()

    def note(self, **entry):
        with self.lock:
            entry = {"time": time.time(), **entry}
            self._file.write(json.dumps(entry, separators=(",", ":")) + "\n")
            self.state.apply(entry)

    def catch_up(self):
        """Wait for every write so far, and return the last one's revision."""
        target = self._etcd.revision()
        wait_for(lambda: self.revision >= target, f"the history to reach revision {target}")
        return target

    def existing(self, kind):
        with self.lock:
            return self.state.existing(kind)

    def _read(self):
        for revision, key, value in writes(self._watch):
            self.note(revision=revision, **self._content(key, value))
            self.revision = revision

    def _content(self, key, value):
        steps = key.split("/")
        inside = len(steps) > 2 and steps[-2] == self._namespace and steps[-3] in _RESOURCES
        if not inside and f"/sandboxpolicies/{self._namespace}-" not in key:
            return {}
        if not value:
            return {"key": key}
        obj = json.loads(value)
        obj["metadata"].pop("managedFields", None)
        if obj["kind"] == "Pod":  # half of a history's size, and the rules read little of it
            pvcs = (each.get("persistentVolumeClaim") for each in obj["spec"].get("volumes", ()))
            obj["spec"] = {"claimNames": [each["claimName"] for each in pvcs if each]}
            obj["status"] = {"podIP": obj["status"].get("podIP"), "ready": is_ready(obj)}
        return {"key": key, "object": obj}
