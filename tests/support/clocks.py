"""Steps that the tests of TTLs, policies and activity share."""

import re
import time

from sandkeeper.policies.objects import dig, name
from sandkeeper.policies.times import format_time, parse_time
from tests.support import builders

HOUR = 3600


def status(obj, *path):
    return dig(obj, "status", *path)


def moment(obj, *path):
    """A time in status, as Unix seconds; None if it is absent."""
    text = status(obj, *path)
    return text and parse_time(text)


def from_now(seconds):
    return format_time(time.time() + seconds)


def wait_past(at):
    time.sleep(max(0, at - time.time()))


def next_second():
    """Stored times are whole seconds, so this makes what follows later than what came before."""
    wait_past(time.time() // 1 + 1.05)


def wait_status(api, kind, name, *path):
    """Return the object once that field of status is set."""
    return api.wait(kind, name, lambda obj: status(obj, *path))


def wait_judged(api, kind, name):
    """Return the object once its status is that of its current spec."""

    def is_current(obj):
        conditions = status(obj, "conditions")
        return conditions and conditions[0]["observedGeneration"] == obj["metadata"]["generation"]

    return api.wait(kind, name, is_current)


def edit(api, kind, name, **spec):
    api.patch(kind, name, {"spec": spec})
    return wait_judged(api, kind, name)


def add_policy(api, suffix="", **fields):
    """Create a policy for this namespace alone, and return once the controller has it."""
    made = api.create(builders.policy(api.namespace + suffix, only=api.namespace, **fields))
    wait_judged(api, "SandboxPolicy", name(made))
    next_second()
    return made


def label_namespace(api, **labels):
    api.patch("Namespace", api.namespace, {"metadata": {"labels": labels}})


def happened(api, name, reason):
    """The time of the first Event with that reason, and its message."""
    event = api.wait_event(name, reason)
    return parse_time(event["firstTimestamp"]), event["message"]


def table_row(kubectl, *arguments):
    """The one row of `kubectl get -o wide`, by column."""
    head, row = kubectl("get", *arguments, "-o", "wide").stdout.splitlines()
    starts = [(match[0], match.start()) for match in re.finditer(r"\S+", head)]
    ends = [start for _, start in starts[1:]] + [None]
    return {title: row[start:end].strip() for (title, start), end in zip(starts, ends, strict=True)}
