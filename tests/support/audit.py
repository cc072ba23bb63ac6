"""What the API server was asked, from its audit log."""

import uuid
from dataclasses import dataclass

import orjson

from sandkeeper.dev.operator import NAMESPACE
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import dig
from sandkeeper.policies.times import parse_time

CONTROLLER = f"system:serviceaccount:{NAMESPACE}:sandkeeper-controller"
WEBHOOK = f"system:serviceaccount:{NAMESPACE}:sandkeeper-webhook"
WRITES = ("create", "update", "patch", "delete", "deletecollection")
READS = ("get", "list")


@dataclass(frozen=True)
class Entry:
    user: str
    verb: str
    resource: str  # with its subresource: "sandboxclaims/status"
    namespace: str
    name: str
    code: int
    start: float
    end: float
    uri: str


class Audit:
    def __init__(self, path, api):
        self._path = path
        self._api = api
        self._entries = []
        self._offset = path.stat().st_size

    def mark(self):
        """Forget the requests so far."""
        self._read()
        self._entries.clear()

    def entries(self, **wanted):
        """Return the finished requests since the test began or the last mark, oldest first.

        Filter by any field of Entry, with a value or a tuple of values.
        """
        self._read()
        found = [entry for entry in self._entries if matches(entry, wanted)]
        return sorted(found, key=lambda entry: entry.start)

    def writes(self, user=CONTROLLER, **wanted):
        """Return the user's writes, without the renewals of its lease."""
        found = self.entries(user=user, verb=WRITES, **wanted)
        return [entry for entry in found if entry.resource != "leases"]

    def reads(self, user=CONTROLLER, **wanted):
        """Return the user's GETs and LISTs of objects other than its lease."""
        found = self.entries(user=user, verb=READS, **wanted)
        return [entry for entry in found if entry.resource not in ("leases", "")]

    def _read(self):
        # An entry is written just after its reply, so read up to that of a request made now.
        marker = f"audit-marker-{uuid.uuid4()}"
        self._api.find("Namespace", marker)
        wait_for(lambda: marker in self._read_more(), "the audit log")

    def _read_more(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole_lines = b"".join(file.read().rpartition(b"\n")[:2])
        self._offset += len(whole_lines)
        # The first line may be the rest of one that was being written when the test began.
        events = [orjson.loads(line) for line in whole_lines.splitlines() if line[:7] == b'{"kind"']
        entries = [_entry(event) for event in events if event["stage"] == "ResponseComplete"]
        self._entries += [each for each in entries if not each.name.startswith("audit-marker-")]
        return [each.name for each in entries]


def matches(request, wanted):
    return all(
        getattr(request, field) in (value if isinstance(value, tuple) else (value,))
        for field, value in wanted.items()
    )


def _entry(event):
    target = event.get("objectRef", {})
    return Entry(
        user=dig(event, "user", "username", default=""),
        verb=event["verb"],
        resource="/".join(filter(None, [target.get("resource"), target.get("subresource")])),
        namespace=target.get("namespace", ""),
        name=target.get("name", ""),
        code=dig(event, "responseStatus", "code", default=0),
        start=parse_time(event["requestReceivedTimestamp"]),
        end=parse_time(event["stageTimestamp"]),
        uri=event["requestURI"],
    )
