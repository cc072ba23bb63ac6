"""Who holds the probes' slots. The caches are filled by hand, and no request is made."""

import asyncio
import copy
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import uvloop

from sandkeeper.controller.activity import prober
from sandkeeper.dev.waiting import TIMEOUT
from sandkeeper.kube.cache import Cache
from sandkeeper.policies.activity.clock import advance, is_failing
from sandkeeper.policies.objects import owner_reference

HUNG = "hostile", "s0"


class Fleet:
    """Four slots, and one server for all pods. It answers at /ok, and hangs at any other path."""

    def __init__(self):
        self.cluster = SimpleNamespace(
            client=None,
            settings=SimpleNamespace(probe_concurrency=4),
            sandboxes=Cache(),
            pods=Cache(),
            sandbox_policies=Cache(),
        )
        self.prober = prober.Prober(self.cluster, finished=lambda _: None)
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

    def start(self, key, path):
        names = {"namespace": key[0], "name": key[1], "resourceVersion": "1"}
        sandbox = {
            "apiVersion": "agents.x-k8s.io/v1beta1",
            "kind": "Sandbox",
            "metadata": names | {"uid": f"sandbox-{key}"},
            "spec": {"activityProbe": self.probe(path)},
            "status": {"activity": {"podUID": f"pod-{key}"}},
        }
        pod = {
            "metadata": names
            | {"uid": f"pod-{key}", "ownerReferences": [owner_reference(sandbox)]},
            "spec": {},
            "status": {"phase": "Running", "podIPs": [{"ip": "127.0.0.1"}]},
        }
        self.cluster.sandboxes.put(sandbox)
        self.cluster.pods.put(pod)
        self.prober.start(key, self.probe(path), pod)

    def change(self, store, part, **fields):
        changed = copy.deepcopy(store.get(HUNG))
        changed["metadata"]["resourceVersion"] = "2"
        changed[part] |= fields
        store.put(changed)


async def until(check):
    async with asyncio.timeout(TIMEOUT):
        while not check():
            await asyncio.sleep(0.005)


@asynccontextmanager
async def hanging():
    """One namespace has six probes that hang. Three have slots, and the others wait."""
    fleet = Fleet()
    server = await asyncio.start_server(fleet.serve, "127.0.0.1")
    fleet.port = server.sockets[0].getsockname()[1]
    for number in range(6):
        fleet.start(("hostile", f"s{number}"), f"/{number}")
    try:
        await until(lambda: len(fleet.asked) >= 3)
        yield fleet
    finally:
        await fleet.prober.close()
        server.close()


def test_another_namespace_is_probed_while_one_hangs():
    async def main():
        async with hanging() as fleet:
            others = [("other", f"s{number}") for number in range(5)]
            for key in others:
                fleet.start(key, "/ok")

            await until(lambda: all(map(fleet.prober.result, others)))

            assert {fleet.prober.result(key).result for key in others} == {"Success"}
            assert sorted(fleet.asked) == ["/0", "/1", "/2", *["/ok"] * 5]

    uvloop.run(main())


def lend_and_withdraw(fleet):
    metadata = {"name": "policy", "resourceVersion": "1"}
    policy = {"metadata": metadata, "spec": {"activityProbe": fleet.probe("/0")}}
    fleet.cluster.sandbox_policies.put(policy)
    fleet.cluster.sandbox_policies.remove(("", "policy"), 1)


CHANGES = {
    "probe-removed": lambda f: f.change(f.cluster.sandboxes, "spec", activityProbe=None),
    "policy-stops-matching": lambda f: f.change(f.cluster.sandboxes, "status", activity={}),
    "policy-deleted": lend_and_withdraw,
    "another-probe": lambda f: f.prober.start(HUNG, f.probe("/new"), f.cluster.pods.get(HUNG)),
    "sandbox-gone": lambda f: f.prober.forget(HUNG),
    "pod-gone": lambda f: f.cluster.pods.remove(HUNG, 1),
    "pod-deleting": lambda f: f.change(f.cluster.pods, "metadata", deletionTimestamp="now"),
    "pod-replaced": lambda f: f.change(f.cluster.pods, "metadata", uid="another"),
    "pod-failed": lambda f: f.change(f.cluster.pods, "status", phase="Failed"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_probe_that_is_not_needed_frees_its_slot(change):
    async def main():
        async with hanging() as fleet:
            CHANGES[change](fleet)

            await until(lambda: "/3" in fleet.asked and fleet.hung_up)

            assert fleet.hung_up == ["/0"]
            assert fleet.prober.result(HUNG) is None

    uvloop.run(main())


def test_probes_that_hang_or_wait_show_as_failing_and_carry_on(monkeypatch):
    monkeypatch.setattr(prober, "OVERDUE_SECONDS", 0.05)

    async def main():
        async with hanging() as fleet:
            fleet.start(waiting := ("hostile", "healthy"), "/ok")
            await until(lambda: fleet.prober.result(HUNG) and fleet.prober.result(waiting))

            for key, why in ((HUNG, "no answer within"), (waiting, "other probes hold the slots")):
                found = fleet.cluster.sandboxes.get(key), fleet.cluster.pods.get(key)
                clock = advance(*found, None, fleet.prober.result(key), 0)
                assert is_failing(clock)
                assert why in clock["lastProbe"]["message"]

            overdue = fleet.prober.result(waiting)
            for number in range(6):
                fleet.prober.forget(("hostile", f"s{number}"))
            await until(lambda: fleet.prober.result(waiting) is not overdue)
            fleet.prober.recorded(waiting, overdue)
            assert fleet.prober.result(waiting).result == "Success"

    uvloop.run(main())
