"""The order in which requests are sent, the pauses between them, and the paths that they take."""

import asyncio

import pytest

from sandkeeper.api_resources import NAMESPACES, POOLS
from sandkeeper.kube.client import Client
from sandkeeper.kube.resource import key_of
from sandkeeper.kube.store import Store
from sandkeeper.policies.kinds import View
from tests.support.builders import sandbox


def test_a_status_that_goes_first_passes_the_requests_that_wait(api, cluster):
    made, answered = api.get("Namespace", api.namespace), []

    async def note(label, request):
        await request
        answered.append(label)

    async def send():
        async with Client(str(cluster.kubeconfig), max_in_flight=1) as client:
            kind = Store(client, NAMESPACES, View, status_first=True)
            reads = [note(number, kind.read(key_of(made))) for number in range(5)]
            status = made["status"] | {"conditions": [{"type": "Noted", "status": "True"}]}
            await asyncio.gather(*reads, note("status", kind.set_status(made, status)))

    asyncio.run(send())

    assert answered == [0, "status", 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "../secrets", "%2e%2e", "a" * 254])
def test_what_is_not_a_name_is_never_requested(name):
    assert asyncio.run(Store(None, POOLS, View).read(("home", name))) is None


def test_a_429_is_sent_again_no_sooner_than_it_asks(api, proxy):
    throttled = proxy.fail(429, verb="create", resource="pods", times=2, retry_after=3)

    api.create(sandbox())
    api.wait_ready("Sandbox", "sandbox")

    times = [request.time for request in proxy.requests(verb="create", resource="pods")]
    assert len(throttled.hits) == 2
    assert min(times[1] - times[0], times[2] - times[1]) >= 3
