"""A namespace for each test.

Deleting a namespace costs the API server some hundred requests. So the namespace stays, and only
what would keep the cluster busy, or count in another test, is removed.
"""

from contextlib import suppress

import urllib3

from sandkeeper.dev.api import ApiError
from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import dig, name

# Owners come before what they would make again.
_KINDS = (
    "SandboxWarmPool",
    "SandboxClaim",
    "Sandbox",
    "SandboxTemplate",
    "Deployment",
    "ReplicaSet",
    "DaemonSet",
    "Pod",
)


def create(api, labels=None):
    """Return a client for a new namespace, in which pods can be created at once."""
    metadata = {"generateName": "test-", "labels": labels or {}}
    made = api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    inside = api.within(name(made))
    inside.wait("ServiceAccount", "default")
    return inside


def empty(api):
    def is_empty():
        return not any([remove_all(api, kind) for kind in _KINDS])  # noqa: C419 (no short cut)

    wait_for(is_empty, f"namespace {api.namespace} to be empty", timeout=300)


def remove_all(api, kind):
    """Delete a kind's objects, past any finalizer. Return whether there were any."""
    found = api.list(kind)
    # They may go, or be stuck, for reasons of the test's own. And the API server hangs up on a
    # deletion of hundreds after a minute, so the caller repeats it.
    with suppress(ApiError, urllib3.exceptions.ProtocolError):
        for obj in found:
            if dig(obj, "metadata", "finalizers"):
                api.patch(kind, name(obj), {"metadata": {"finalizers": None}})
        if found:
            api.delete_all(kind, gracePeriodSeconds="0")
    return bool(found)
