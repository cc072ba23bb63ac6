"""Tests that mostly wait for a deadline, run at the same time.

Decorate every test of a module with `@together`. When the first of them is reached, all that are
selected start, each in a thread and a namespace of its own, and each is then reported as usual.
They share the operator, so they must not stop it, and their policies must match only their own
namespace. They can take `api`, `kubectl`, `audit`, `controller`, `folder` and parameters.
"""

import functools
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandkeeper.dev import binaries
from tests.support import namespaces
from tests.support.audit import Audit
from tests.support.kube import Kube
from tests.support.tools import Tool

_POLL_SECONDS = 0.7
_GIVEN = ("api", "kubectl", "audit", "controller", "folder")


class _Patient(Kube):
    """Polls slowly, or dozens of waiting tests would be the cluster's main load."""

    _last = None, 0

    def find(self, kind, name):
        if self._last[0] == (kind, name):
            time.sleep(max(0, self._last[1] + _POLL_SECONDS - time.monotonic()))
        self._last = (kind, name), time.monotonic()
        return super().find(kind, name)


def together(body):
    @functools.wraps(body)
    def test(request, outcomes, **_):
        outcomes[request.node].result()

    own = [name for name in inspect.signature(body).parameters if name not in _GIVEN]
    kind = inspect.Parameter.KEYWORD_ONLY
    names = ["request", "outcomes", *own]
    test.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return pytest.mark.xdist_group(body.__module__)(test)


@pytest.fixture(scope="module")
def outcomes(request, cluster, _controller, tmp_path_factory):
    """The outcome, to come, of each of the module's tests."""
    admin = _Patient(cluster.kubeconfig)
    _controller.connect_to(None)

    def run(item, folder):
        api = namespaces.create(admin)
        options = f"--namespace={api.namespace}", f"--cache-dir={cluster.folder / 'kubectl-cache'}"
        given = {
            "api": api,
            "kubectl": Tool(binaries.kubernetes() / "kubectl", *options, env=cluster.env()),
            "audit": Audit(cluster.layout.audit_log, api),
            "controller": _controller,
            "folder": folder,
            **(item.callspec.params if hasattr(item, "callspec") else {}),
        }
        body = item.function.__wrapped__
        try:
            body(**{name: given[name] for name in inspect.signature(body).parameters})
        finally:
            namespaces.empty(api)

    items = [item for item in request.session.items if item.path == request.path]
    with ThreadPoolExecutor(len(items)) as threads:
        yield {item: threads.submit(run, item, tmp_path_factory.mktemp("case")) for item in items}
    namespaces.remove_all(admin, "SandboxPolicy")
