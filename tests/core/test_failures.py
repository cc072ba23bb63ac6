"""A part of the controller that raises."""

import asyncio

import pytest
from structlog.testing import capture_logs

from sandkeeper.cli.controller import settings_from
from sandkeeper.controller import main
from sandkeeper.controller.lease import Election
from sandkeeper.controller.sync import SyncState
from sandkeeper.dev.waiting import wait_for
from sandkeeper.kube.watch import Watch
from sandkeeper.policies.claims import binding
from tests.support.builders import claim, sandbox
from tests.support.objects import ready_reason


def serve_in_process(api, controller, cluster, steps):
    """Run the steps against a controller that a test can plant a bug in. Return its log."""
    controller.stop()
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--watch-namespaces={api.namespace}"]
    settings, _ = settings_from(flags)

    async def serve(logs):
        leading = asyncio.create_task(main._manage(settings, Election(), SyncState(Election())))
        await asyncio.to_thread(wait_for, lambda: "leading" in str(logs), "the first term")
        await asyncio.to_thread(steps)
        leading.cancel()
        await asyncio.wait([leading])

    with capture_logs() as logs:
        asyncio.run(serve(logs))
    return logs


def test_a_watch_that_raises_starts_the_whole_term_over(api, controller, cluster, monkeypatch):
    apply, faults = Watch._apply, [RuntimeError("a bug")]

    def apply_or_raise(watch, event):
        if faults and event["object"]["kind"] == "Sandbox" and event["type"] == "ADDED":
            raise faults.pop()
        apply(watch, event)

    def steps():
        api.create(sandbox())
        api.wait_ready("Sandbox", "sandbox")

    monkeypatch.setattr(Watch, "_apply", apply_or_raise)
    logs = serve_in_process(api, controller, cluster, steps)

    terms = [line["event"] for line in logs if line["event"] in ("leading", "starting over")]
    assert terms == ["leading", "starting over", "leading"]


def test_the_text_of_an_unexpected_error_is_only_in_the_log(api, controller, cluster, monkeypatch):
    def raises(*_):
        raise KeyError("hunter2")

    def steps():
        api.create(claim())
        api.wait_reason("SandboxClaim", "claim", "ReconcilerError")

    api.warm_pool(replicas=0)
    monkeypatch.setattr(binding, "cold_sandbox", raises)
    logs = serve_in_process(api, controller, cluster, steps)

    shown = str([api.get("SandboxClaim", "claim"), api.events("claim")])
    assert "KeyError; see the controller's log" in shown
    assert "hunter2" not in shown
    assert any(line["event"] == "claim not served" and line.get("exc_info") for line in logs)


@pytest.mark.parametrize(("resource", "code"), [("pods", 201), ("pods", 400), ("sandboxes", 422)])
def test_a_reply_that_is_not_json_gives_no_final_reason(api, proxy, resource, code):
    api.warm_pool(replicas=0)
    fault = proxy.garble(code, verb="create", resource=resource)

    with api.record("SandboxClaim") as claims, api.record("Sandbox") as sandboxes:
        api.create(claim())
        fault.wait_hit()
        api.wait_ready("SandboxClaim", "claim")

    assert "InvalidConfiguration" not in map(ready_reason, claims.states() + sandboxes.states())
