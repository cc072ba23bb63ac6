"""Usage as a real Prometheus reports it, and the record of each ending."""

import time
from contextlib import contextmanager

from sandkeeper.dev.waiting import wait_for
from sandkeeper.policies.objects import name, uid
from sandkeeper.policies.times import parse_time
from tests.metrics.prometheus import scraping
from tests.support.builders import claim, pod_template, pool, sandbox, template
from tests.support.clocks import from_now, status, wait_past
from tests.support.pools import wait_members

CLAIM, GIB = "SandboxClaim", 2**30
SIZED = pod_template(container={"resources": {"requests": {"cpu": "500m"}}})
DEFAULT_MEMORY = {
    "apiVersion": "v1",
    "kind": "LimitRange",
    "metadata": {"name": "memory"},
    "spec": {"limits": [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]},
}


@contextmanager
def timed():
    """Give the times before and after the block. What it does happens between the two."""
    times = [time.time()]
    yield times
    times.append(time.time())


def between(start, end):
    """The least and the most time that can have passed."""
    return end[0] - start[1], end[1] - start[0]


def total(*spans):
    return tuple(map(sum, zip(*spans, strict=True)))


def test_prometheus_reports_a_known_run_within_two_percent(api, cluster, controller, tmp_path):
    ours = f'namespace="{api.namespace}"'

    def last_scrape(series):
        """Wait for a new scrape in which that many series have risen, and return its time."""
        rising = f"count(sandkeeper_sandbox_seconds_total{{{ours}}} > 0) == {series}"
        fresh = f"max(timestamp(sandkeeper_leader)) > {time.time()} and {rising}"
        return wait_for(lambda: prometheus.query(fresh), "the counters to rise")[0][1]

    def set_mode(mode, reason):
        with timed() as times:
            api.patch("Sandbox", "notebook", {"spec": {"operatingMode": mode}})
            api.wait_reason("Sandbox", "notebook", reason, "Suspended")
        return times

    api.create_all([DEFAULT_MEMORY, template(podTemplate=SIZED), pool("cold", replicas=0)])
    with scraping(cluster, tmp_path) as prometheus:
        with timed() as filled:
            api.create(pool(replicas=1))
            wait_members(api, 1)
        with timed() as started:
            api.create(sandbox("notebook", podTemplate=SIZED))
            api.wait_ready("Sandbox", "notebook")
        with timed() as claimed:
            api.claim("lasting")
            wait_members(api, 1)
        brief = []
        for number in range(3):  # each lives for less than the time between two scrapes
            with timed() as came:
                api.claim(f"brief-{number}", pool="cold")
            wait_past(came[1] + 1)
            with timed() as went:
                api.delete("Sandbox", f"brief-{number}")
                api.wait_reason(CLAIM, f"brief-{number}", "SandboxMissing")
            brief.append(between(came, went))
        paused = set_mode("Suspended", "PodTerminated")

        scraped = last_scrape(series=5)
        with controller.stopped():
            unscraped = scraped - time.time(), 0  # what a leader counts after that is lost with it
            wait_past(time.time() + 2)
        resumed = set_mode("Running", "NotSuspended")
        now = last_scrape(series=4)

        end = now, time.time()  # a sample has the time at which its scrape began
        refilling = claimed[0] - claimed[1], 0
        known = {
            ("pool", "warm"): total(between(filled, end), refilling, unscraped),
            ("pool", "running"): total(between(claimed, end), unscraped),
            ("cold", "running"): total(*brief),
            ("", "paused"): total(between(paused, resumed), unscraped),
            ("", "running"): total(between(started, paused), between(resumed, end)),
        }
        for (pool_name, state), (least, most) in known.items():
            labels = f'{ours}, pool="{pool_name}", state="{state}"'
            sizes = {
                f"sandbox_seconds_total{{{labels}}}": 1,
                f'requested_seconds_total{{{labels}, resource="cpu"}}': 0.5,
            }
            if state != "paused":  # the LimitRange gives memory only to pods
                sizes[f'requested_seconds_total{{{labels}, resource="memory"}}'] = GIB
            for series, size in sizes.items():
                query = f"sum(increase(sandkeeper_{series}[30d]))"
                (found,) = prometheus.get("query", query=query, time=now)["result"]
                seconds = float(found["value"][1]) / size
                assert 0.98 * least <= seconds <= 1.02 * most, series


def test_each_sandbox_in_use_that_ends_is_logged_once(api, controller, settle):
    def records():
        return [r for r in controller.logged("sandbox ended") if r["namespace"] == api.namespace]

    api.warm_pool()
    api.create(claim("deleted", labels={"example.com/student": "ada"}))
    api.wait_ready(CLAIM, "deleted")
    adopted = api.wait(
        "Sandbox", name(api.sandbox_of("deleted")), lambda s: status(s, "claimedTime")
    )
    api.create_all(
        [
            claim("timed", ttl={"seconds": 2}),
            claim("shut", lifecycle={"shutdownTime": from_now(3600)}),
            sandbox("bare", labels={"team": "a"}),
            sandbox("short", ttl={"seconds": 2}),
            sandbox("retained", shutdownTime=from_now(2)),
        ]
    )
    api.wait_ready(CLAIM, "shut")
    api.patch(CLAIM, "shut", {"spec": {"lifecycle": {"shutdownTime": from_now(1)}}})
    api.delete(CLAIM, "deleted")
    api.delete("Sandbox", "bare", propagationPolicy="Foreground")
    api.wait_reason("Sandbox", "retained", "SandboxExpired")
    wait_for(lambda: len(records()) >= 6, "six records")

    api.delete("Sandbox", "retained")
    api.delete("SandboxWarmPool", "pool")
    api.wait_list("Sandbox", lambda found: not found)
    settle()

    found = {record["claim"] or record["sandbox"]: record for record in records()}
    assert len(records()) == 6
    assert {key: (r["pool"], r["cause"], r["source"]) for key, r in found.items()} == {
        "deleted": ("pool", "Deleted", None),
        "timed": ("pool", "TTL", "Spec"),
        "shut": ("pool", "ShutdownTime", "Spec"),
        "bare": (None, "Deleted", None),
        "short": (None, "TTL", "Spec"),
        "retained": (None, "ShutdownTime", "Spec"),
    }
    deleted = found["deleted"]
    assert (deleted["uid"], deleted["start"]) == (uid(adopted), status(adopted, "claimedTime"))
    assert parse_time(deleted["start"]) <= parse_time(deleted["end"]) <= time.time()
    assert deleted["labels"] == {"example.com/student": "ada"}
    assert found["bare"]["labels"] == {"team": "a"}
