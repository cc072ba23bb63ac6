"""The `api` fixture's class: the plain client, and the steps that many tests share."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import orjson
import urllib3

from sandkeeper.dev.api import Api
from sandkeeper.dev.simulator import pods
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import dig, name
from tests.support import builders
from tests.support.audit import CONTROLLER
from tests.support.objects import condition, is_true


class Kube(Api):
    def as_user(self, user, group="system:authenticated"):
        """Return a client that has only that user's rights."""
        other = self.within(self.namespace)
        headers = self.access.headers | {"Impersonate-User": user, "Impersonate-Group": group}
        other.access = dataclasses.replace(self.access, headers=headers)
        return other

    @property
    def unchecked(self):
        """A client whose writes skip the webhook. The audit log still shows them as "admin"."""
        return self.as_user(CONTROLLER, "system:masters")

    def create_all(self, objects):
        """Create the objects at once, and return them in the order given."""
        with ThreadPoolExecutor(32) as threads:
            return list(threads.map(self.create, objects))

    def wait_ready(self, kind, name):
        return self.wait(kind, name, lambda obj: is_true(obj, "Ready"))

    def wait_reason(self, kind, name, reason, type="Ready"):
        """Return the object once that condition has that reason."""
        return self.wait(kind, name, lambda obj: dig(condition(obj, type), "reason") == reason)

    def wait_all_ready(self, kind, count):
        """Return the objects of a kind once there are `count`, all Ready."""
        return self.wait_list(
            kind, lambda found: len(found) == count and all(is_true(o, "Ready") for o in found)
        )

    def warm_pool(self, replicas=1, **template_fields):
        """Create "template" and "pool", and return the pool once all its members are Ready."""
        self.create(builders.template(**template_fields))
        self.create(builders.pool(replicas=replicas))
        return self.wait(
            "SandboxWarmPool",
            "pool",
            lambda pool: dig(pool, "status", "readyReplicas", default=0) == replicas,
        )

    def claim(self, name="claim", **fields):
        """Create a claim, wait until it is Ready, and return its Sandbox."""
        self.create(builders.claim(name, **fields))
        self.wait_ready("SandboxClaim", name)
        return self.sandbox_of(name)

    def sandbox_of(self, claim):
        bound = self.wait("SandboxClaim", claim, lambda obj: dig(obj, "status", "sandbox", "name"))
        return self.get("Sandbox", bound["status"]["sandbox"]["name"])

    def events(self, name, reason=None):
        """Return the Events about the object of that name."""
        fields = f"involvedObject.name={name}" + (f",reason={reason}" if reason else "")
        return self.list("Event", fieldSelector=fields)

    def wait_event(self, name, reason):
        return wait_for(lambda: self.events(name, reason), f"an Event {reason} about {name}")[0]

    def play_pod(self, name, behavior="Ready", ip=None):
        """Set a pod's status as a kubelet would, once the pod exists and has a node."""
        pod = self.wait("Pod", name, lambda pod: dig(pod, "spec", "nodeName"))
        patch = pods.status_patch(pod, behavior, ip or dig(pod, "status", "podIP") or pods.any_ip())
        path = self.path("Pod", name, "status")
        return self.request("PATCH", path, patch, "application/strategic-merge-patch+json")

    @contextmanager
    def record(self, kind, **query):
        """Collect every change to a kind from now to the end of the block."""
        since = self.request("GET", self.path(kind), limit="1")["metadata"]["resourceVersion"]
        reply = self.watch(kind, resourceVersion=since, **query)
        recording = Recording(lambda: self.list(kind, **query), int(since))
        reader = threading.Thread(target=recording.read, args=[reply], daemon=True)
        reader.start()
        try:
            yield recording
            recording.catch_up()
        finally:
            recording.ended = True
            with suppress(OSError, ValueError, RuntimeError):
                reply.shutdown()
            reader.join()
            reply.close()


class Recording:
    def __init__(self, list_now, since):
        self.events = []
        self.ended = False
        self._list_now = list_now
        self._since = since
        self._known = {obj["metadata"]["uid"] for obj in list_now()}

    def states(self, of=None):
        """Return each version seen, of every object or of the one named."""
        return [event["object"] for event in self.events if of in (None, name(event["object"]))]

    def names(self, type):
        """Return the name in each event of a type: ADDED, MODIFIED or DELETED."""
        return [name(event["object"]) for event in self.events if event["type"] == type]

    def read(self, reply):
        with suppress(urllib3.exceptions.HTTPError):
            for line in reply:
                if self.ended:
                    return  # a TLS socket that is shut down gives its last bytes undecrypted
                self.events.append(orjson.loads(line))

    def catch_up(self):
        """Wait until the events account for the objects as they are now."""

        def caught_up():
            now = {obj["metadata"]["uid"]: _version(obj) for obj in self._list_now()}
            seen = dict.fromkeys(self._known, self._since)
            for event in list(self.events):
                assert event["type"] != "ERROR", event
                seen[event["object"]["metadata"]["uid"]] = _version(event["object"])
                if event["type"] == "DELETED":
                    del seen[event["object"]["metadata"]["uid"]]
            return now.keys() == seen.keys() and all(seen[uid] >= now[uid] for uid in now)

        wait_for(caught_up, "the watch to catch up")


def _version(obj):
    return int(obj["metadata"]["resourceVersion"])
