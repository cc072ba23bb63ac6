"""The order in which waiting requests are sent."""

import asyncio

from sandkeeper.controller.cluster import NAMESPACES
from sandkeeper.kube.client import Client
from sandkeeper.kube.resource import key_of
from sandkeeper.kube.store import Store


def test_a_status_that_goes_first_passes_the_requests_that_wait(api, cluster):
    made, answered = api.get("Namespace", api.namespace), []

    async def note(label, request):
        await request
        answered.append(label)

    async def send():
        async with Client(str(cluster.kubeconfig), max_in_flight=1) as client:
            kind = Store(client, NAMESPACES, status_first=True)
            reads = [note(number, kind.read(key_of(made))) for number in range(5)]
            status = made["status"] | {"conditions": [{"type": "Noted", "status": "True"}]}
            await asyncio.gather(*reads, note("status", kind.set_status(made, status)))

    asyncio.run(send())

    assert answered == [0, 1, "status", 2, 3, 4]
