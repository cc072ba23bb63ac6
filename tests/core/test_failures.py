"""A part of the controller that raises."""

import asyncio

from structlog.testing import capture_logs

from sandkeeper.cli.controller import settings_from
from sandkeeper.controller import main
from sandkeeper.controller.sync import SyncState
from sandkeeper.dev.waiting import wait_for
from sandkeeper.kube.lease import Election
from sandkeeper.kube.watch import Watch
from tests.support.builders import sandbox


def test_a_watch_that_raises_starts_the_whole_term_over(api, controller, cluster, monkeypatch):
    controller.stop()
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--watch-namespaces={api.namespace}"]
    settings, _ = settings_from(flags)
    apply, faults = Watch._apply, [RuntimeError("a bug")]

    def apply_or_raise(watch, event):
        if faults and event["object"]["kind"] == "Sandbox" and event["type"] == "ADDED":
            raise faults.pop()
        apply(watch, event)

    async def serve(logs):
        leading = asyncio.create_task(main._manage(settings, Election(), SyncState(Election())))
        await asyncio.to_thread(wait_for, lambda: "leading" in str(logs), "the first term")
        await asyncio.to_thread(api.create, sandbox())
        await asyncio.to_thread(api.wait_ready, "Sandbox", "sandbox")
        leading.cancel()
        await asyncio.wait([leading])

    monkeypatch.setattr(Watch, "_apply", apply_or_raise)
    with capture_logs() as logs:
        asyncio.run(serve(logs))

    terms = [line["event"] for line in logs if line["event"] in ("leading", "starting over")]
    assert terms == ["leading", "starting over", "leading"]
