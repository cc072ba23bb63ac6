"""Who holds the probes' slots. The caches are filled by hand, and no request is made."""

import asyncio
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import uvloop

from sandkeeper.controller.activity import prober
from sandkeeper.dev.waiting import TIMEOUT
from sandkeeper.kube.cache import Cache
from sandkeeper.policies.activity.clock import advance, is_failing
from sandkeeper.policies.kinds import Pod, view
from sandkeeper.policies.lifetime.deadline import DeadlineInputs, Timeline
from sandkeeper.policies.lifetime.sandbox import sandbox_timeline
from sandkeeper.policies.objects import compact
from tests.support import builders
from tests.support.stories import running_pod, stored

HUNG, LONG_AGO = ("hostile", "s0"), "2020-01-01T00:00:00Z"


class Fleet:
    """Four slots, and one server for all pods. It answers at /ok, and hangs at any other path."""

    def __init__(self):
        self.cluster = SimpleNamespace(
            client=None,
            settings=SimpleNamespace(probe_concurrency=4),
            sandboxes=Cache(),
            pods=Cache(),
            queues=SimpleNamespace(sandboxes=SimpleNamespace(add=lambda key: None)),
        )
        self.prober, self.policies = prober.Prober(self.cluster), {}
        self.asked, self.hung_up, self.port = [], [], None

    async def serve(self, reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
        self.asked.append(path)
        if path == "/ok":
            writer.write(b'HTTP/1.1 200 OK\r\n\r\n{"has_activity": true}')
        else:
            await reader.read()
            self.hung_up.append(path)
        writer.close()

    def probe(self, path):
        return {"http": {"port": self.port, "path": path, "timeoutSeconds": 3600}}

    def start(self, key, path, *, lent=False):
        names = {"namespace": key[0], "name": key[1], "resourceVersion": "1"}
        probe = {"activityProbe": self.probe(path)}
        sandbox = stored(builders.sandbox(key[1], **({} if lent else probe)))
        sandbox["metadata"] |= names | {"uid": f"sandbox-{key}"}
        run = {"podUID": f"pod-{key}", "runStartTime": LONG_AGO, "lastActivity": LONG_AGO}
        self.cluster.sandboxes.put(view(sandbox | {"status": {"activity": run}}))
        pod = running_pod(f"pod-{key}", ready=False)
        pod["metadata"] |= names
        pod["status"]["podIPs"] = [{"ip": "127.0.0.1"}]
        self.cluster.pods.put(Pod(pod))
        self.policies[key] = [view(stored(builders.policy(**probe)))] if lent else []
        self.reconcile(key)

    def reconcile(self, key):
        """Do with the prober what a Sandbox's reconcile does."""
        if sandbox := self.cluster.sandboxes.get(key):
            pod, home = self.cluster.pods.get(key), view({})
            inputs = DeadlineInputs(sandbox, pod, None, home, self.policies[key])
            result = self.prober.result(sandbox)
            timeline = sandbox_timeline(inputs, time.time(), result)
            self.prober.keep_only(sandbox, pod, timeline)
            self.prober.follow(sandbox, pod, timeline, recorded=result)

    def result(self, key):
        return self.prober.result(self.cluster.sandboxes.get(key) or self.gone)

    def remove(self, store):
        self.gone = store.get(HUNG)
        store.remove(HUNG, 1)

    def change(self, store, part, **fields):
        before = store.get(HUNG)
        changed = before | {part: compact(before[part] | fields)}
        store.put(changed.with_metadata(resourceVersion="2"))

    def narrow_policy(self):
        others = {"matchPodConfig": {"selector": {"matchLabels": {"other": "pods"}}}}
        self.policies[HUNG] = [
            p | {"spec": p.spec | {"match": others}} for p in self.policies[HUNG]
        ]


async def until(check):
    async with asyncio.timeout(TIMEOUT):
        while not check():
            await asyncio.sleep(0.005)


@asynccontextmanager
async def hanging(*, lent=False):
    """One namespace has six probes that hang. Three have slots, and the others wait."""
    fleet = Fleet()
    server = await asyncio.start_server(fleet.serve, "127.0.0.1")
    fleet.port = server.sockets[0].getsockname()[1]
    for number in range(6):
        fleet.start(("hostile", f"s{number}"), f"/{number}", lent=lent)
    try:
        await until(lambda: len(fleet.asked) >= 3)
        yield fleet
    finally:
        fleet.cluster.sandboxes.close()
        server.close()


def test_another_namespace_is_probed_while_one_hangs():
    async def main():
        async with hanging() as fleet:
            others = [("other", f"s{number}") for number in range(5)]
            for key in others:
                fleet.start(key, "/ok")

            await until(lambda: all(map(fleet.result, others)))

            assert {fleet.result(key).result for key in others} == {"Success"}
            assert sorted(fleet.asked) == ["/0", "/1", "/2", *["/ok"] * 5]

    uvloop.run(main())


CHANGES = {
    "probe-removed": lambda f: f.change(f.cluster.sandboxes, "spec", activityProbe=None),
    "policy-stops-matching": Fleet.narrow_policy,
    "policy-deleted": lambda f: f.policies[HUNG].clear(),
    "another-probe": lambda f: f.change(f.cluster.sandboxes, "spec", activityProbe=f.probe("/new")),
    "sandbox-gone": lambda f: f.remove(f.cluster.sandboxes),
    "pod-gone": lambda f: f.remove(f.cluster.pods),
    "pod-deleting": lambda f: f.change(f.cluster.pods, "metadata", deletionTimestamp="now"),
    "pod-replaced": lambda f: f.change(f.cluster.pods, "metadata", uid="another"),
    "pod-failed": lambda f: f.change(f.cluster.pods, "status", phase="Failed"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_probe_that_is_not_needed_frees_its_slot(change):
    async def main():
        async with hanging(lent=change.startswith("policy")) as fleet:
            CHANGES[change](fleet)
            fleet.reconcile(HUNG)

            await until(lambda: "/3" in fleet.asked and fleet.hung_up)

            assert fleet.hung_up == ["/0"]
            assert fleet.result(HUNG) is None

    uvloop.run(main())


def test_probes_that_hang_or_wait_show_as_failing_and_carry_on(monkeypatch):
    monkeypatch.setattr(prober, "OVERDUE_SECONDS", 0.05)

    async def main():
        async with hanging() as fleet:
            fleet.start(waiting := ("hostile", "healthy"), "/ok")
            await until(lambda: fleet.result(HUNG) and fleet.result(waiting))

            for key, why in ((HUNG, "no answer within"), (waiting, "other probes hold the slots")):
                found = fleet.cluster.sandboxes.get(key), fleet.cluster.pods.get(key)
                clock = advance(*found, None, fleet.result(key), 0)
                assert is_failing(clock)
                assert why in clock["lastProbe"]["message"]

            overdue = fleet.result(waiting)
            for number in range(6):
                fleet.cluster.sandboxes.remove(("hostile", f"s{number}"), 1)
            await until(lambda: fleet.result(waiting) != overdue)
            sandbox = fleet.cluster.sandboxes.get(waiting)
            fleet.prober.follow(sandbox, None, Timeline(), recorded=overdue)
            assert fleet.result(waiting).result == "Success"

    uvloop.run(main())
