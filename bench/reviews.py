"""How long the webhook takes: beside another namespace's flood, and at the limits of size."""

import asyncio
import base64
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import aiohttp
import orjson
import psutil

from bench.claims import claim_names, spaced
from bench.rig import Rig, Run, rig
from bench.rows import Row
from sandkeeper.api_resources import CLAIMS, POOLS, TEMPLATES
from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.resource import Resource
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.size import MAX_VALUES
from sandkeeper.webhook.app import MAX_BODY_BYTES

_SENDERS = 8
_TTL = {"seconds": 3600}


class Webhook:
    """The local webhook, reached as the API server reaches it."""

    def __init__(self, run: Run, session: aiohttp.ClientSession) -> None:
        configuration = run.local.api.get("ValidatingWebhookConfiguration", "sandkeeper")
        client = configuration["webhooks"][0]["clientConfig"]
        self._session, self._url = session, client["url"]
        self._tls = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
        [self._worker] = psutil.Process(run.local.processes.pid("webhook")).children()

    async def review(self, body: bytes) -> bool:
        """Whether it allows the write."""
        async with self._session.post(self._url, data=body, ssl=self._tls) as reply:
            return reply.ok and bool((await reply.json())["response"]["allowed"])

    def megabytes(self) -> float:
        return float(self._worker.memory_info().rss / 1e6)


def _object(resource: Resource, spec: Obj, name: str = "bench") -> Obj:
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    return head | {"metadata": {"name": name}, "spec": spec}


def _claim(name: str = "bench", **fields: object) -> Obj:
    return _object(CLAIMS, {"warmPoolRef": {"name": "bench"}, "ttl": _TTL} | fields, name)


def _env(entries: int) -> list[Obj]:
    return [{"name": f"V{number}", "value": "x"} for number in range(entries)]


def _review(place: Rig, obj: Obj) -> bytes:
    request = {
        "uid": "1",
        "kind": {"kind": obj["kind"]},
        "namespace": place.namespace,
        "operation": "CREATE",
        "userInfo": {"username": "bench"},
        "object": obj,
    }
    header = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return orjson.dumps(header | {"request": request})


async def _dry_run(place: Rig, obj: Obj) -> float:
    sent = time.perf_counter()
    path = CLAIMS.path(place.namespace)
    await place.run.client.request("POST", path, obj, params={"dryRun": "All"})
    return time.perf_counter() - sent


async def _with_pool(place: Rig) -> None:
    """An empty pool whose template takes variables, so that a claim's review reads both."""
    pod = {"spec": {"containers": [{"name": "main", "image": place.run.image}]}}
    spec = {"podTemplate": pod, "envVarsInjectionPolicy": "Allowed"}
    await place.create(TEMPLATES, "bench", {"spec": spec})
    await place.create(
        POOLS, "bench", {"spec": {"sandboxTemplateRef": {"name": "bench"}, "replicas": 0}}
    )


@asynccontextmanager
async def _flood(send: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    flooding = True

    async def keep_sending() -> None:
        while flooding:
            with suppress(ApiError):  # the flood's own writes may well time out
                await send()

    async with asyncio.TaskGroup() as senders:
        for _ in range(_SENDERS):
            senders.create_task(keep_sending())
        await asyncio.sleep(0.5)
        yield
        flooding = False


async def review_floods(run: Run) -> list[Row]:
    """Each row's baseline is the same measurement with no flood."""
    beside = "another namespace's claim with a ttl, beside"
    wide_row = Row(f"{beside} {_SENDERS} dry runs of 3,000 env entries, p50", "ms", 3)
    huge_row = Row(f"{beside} {_SENDERS} reviews of 7 MiB of {{}}, p50", "ms", 3)
    memory = Row("the webhook's peak memory in those floods", "MB", 1.5, every_round=True)
    async with aiohttp.ClientSession() as session, rig(run) as loud, rig(run) as other:
        await asyncio.gather(_with_pool(loud), _with_pool(other))
        webhook = Webhook(run, session)
        empties = orjson.Fragment(b"[" + b"{}," * (MAX_BODY_BYTES // 3 - 1000) + b"{}]")
        floods: list[tuple[Row, Callable[[], Awaitable[object]]]] = [
            (wide_row, partial(_dry_run, loud, _claim(env=_env(3000)))),
            # The API server passes on no single object this large, so it goes to the webhook.
            (huge_row, partial(webhook.review, _review(loud, _claim(env=empties)))),
        ]
        at_rest, seen = webhook.megabytes(), list[float]()

        async def write(name: str) -> float:
            seen.append(webhook.megabytes())
            return await _dry_run(other, _claim(name))

        for _ in range(run.rounds):
            seen.clear()
            usual = await spaced(write, claim_names(run.count(30)))
            for row, send in floods:
                async with _flood(send):
                    row.add_latencies(50, await spaced(write, claim_names(len(usual))), usual)
            memory.values.append(max(seen))
            memory.baseline.append(at_rest)
    return [wide_row, huge_row, memory]


def _wide_claim(values: int) -> Obj:
    return _claim(env=_env(values // 3))


def _annotated_claim(values: int) -> Obj:
    notes = {f"example.com/{number}": "x" for number in range(values)}
    return _claim(additionalPodMetadata={"annotations": notes})


def _wide_template(values: int) -> Obj:
    container = {"name": "main", "image": "busybox", "env": _env(values // 3)}
    return _object(TEMPLATES, {"podTemplate": {"spec": {"containers": [container]}}})


async def review_sizes(run: Run) -> list[Row]:
    """Each row's baseline is a tenth of the size, so a ratio of 10 or less is linear."""
    shapes = {
        "a claim's env": _wide_claim,
        "a claim's pod annotations": _annotated_claim,
        "a template's pod spec": _wide_template,
    }
    most, rows = MAX_VALUES - 50, []
    async with aiohttp.ClientSession() as session, rig(run) as place:
        await _with_pool(place)
        webhook = Webhook(run, session)

        async def timed(obj: Obj) -> list[float]:
            body, seconds = _review(place, obj), []
            for _ in range(run.count(20)):
                sent = time.perf_counter()
                assert await webhook.review(body), "a review within the limits was refused"
                seconds.append(time.perf_counter() - sent)
            return seconds

        for subject, build in shapes.items():
            name = f"one review of {subject} at {MAX_VALUES:,} values, against a tenth, p50"
            rows.append(row := Row(name, "ms", 15))
            for _ in range(run.rounds):
                row.add_latencies(50, await timed(build(most)), await timed(build(most // 10)))
    return rows
