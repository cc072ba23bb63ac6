"""agent-sandbox's metrics about pools and the stages of a Sandbox's life."""

from collections import Counter

from sandkeeper.dev.waiting import wait_for
from tests.support.builders import pod_template, pool, sandbox, steer, template
from tests.support.objects import is_true

STEMS = "suspend", "resume", "finished", "expired", "creation"


def counts(cluster, api):
    """The namespace's lifecycle counts, by the metric and the label that tells them apart."""
    found = Counter()
    for sample in cluster.metrics():
        metric, labels = sample.name.removeprefix("agent_sandbox_"), sample.labels
        wanted = metric.startswith(STEMS) and metric.endswith(("_total", "_count"))
        if wanted and labels["namespace"] == api.namespace:
            detail = labels.get("result") or labels.get("reason") or labels.get("shutdown_policy")
            found[metric, detail] += sample.value
    return dict(found)


def test_each_stage_is_counted_once_through_a_relist_and_a_restart(
    api, cluster, controller, proxy, settle
):
    def set_mode(mode):
        api.patch("Sandbox", "napper", {"spec": {"operatingMode": mode}})

    for called in ("napper", "Retain", "Delete"):
        api.create(sandbox(called.lower()))
    api.wait_all_ready("Sandbox", 3)
    for behavior in ("Succeeded", "Failed"):
        api.create(sandbox(behavior.lower(), podTemplate=pod_template(annotations=steer(behavior))))
        api.wait_reason("Sandbox", behavior.lower(), f"Pod{behavior}")
    for policy in ("Retain", "Delete"):
        past = {"shutdownTime": "2020-01-01T00:00:00Z", "shutdownPolicy": policy}
        api.patch("Sandbox", policy.lower(), {"spec": past})
    set_mode("Suspended")
    api.wait("Sandbox", "napper", lambda found: is_true(found, "Suspended"))
    api.patch("Sandbox", "napper", {"spec": {"service": True}})  # an edit is no second suspension
    with proxy.fail(403, verb="create", resource="pods", namespace=api.namespace):
        set_mode("Running")
        api.wait_reason("Sandbox", "napper", "ReconcilerError")
    api.wait_ready("Sandbox", "napper")
    api.wait_gone("Sandbox", "delete")
    settle()
    expected = {
        ("creation_latency_ms_count", None): 3,
        ("suspend_total", "requested"): 1,
        ("suspend_total", "pod_terminated"): 1,
        ("suspend_latency_ms_count", None): 1,
        ("resume_total", "requested"): 1,
        ("resume_total", "error"): 1,
        ("resume_total", "ready"): 1,
        ("resume_latency_ms_count", None): 1,
        ("finished_total", "PodSucceeded"): 1,
        ("finished_total", "PodFailed"): 1,
        ("expired_total", "Retain"): 1,
        ("expired_total", "Delete"): 1,
    }
    assert counts(cluster, api) == expected
    whose = {"namespace": api.namespace, "sandbox_template": "__unknown__", "owned_by": "None"}
    assert controller.metric("agent_sandbox_resume_latency_ms_sum", **whose) > 0

    lists = len(proxy.requests(verb="list", resource="sandboxes"))
    proxy.expire_watches("sandboxes")
    wait_for(lambda: len(proxy.requests(verb="list", resource="sandboxes")) > lists, "a new LIST")
    settle()
    assert counts(cluster, api) == expected

    controller.restart()
    settle()
    assert counts(cluster, api) == {}


def test_the_gauges_show_members_by_state_and_sandboxes_by_mode(api, controller, settle):
    api.warm_pool(replicas=2)
    api.create(template("slow", podTemplate=pod_template(annotations=steer("NotReady"))))
    api.create(pool("slow", template="slow"))
    api.create(sandbox(operatingMode="Suspended"))
    api.wait_list("Sandbox", lambda found: len(found) == 4)
    settle()

    def members(called, of):
        labels = {"namespace": api.namespace, "warmpool_name": called, "sandbox_template": of}
        return [
            controller.metric("agent_sandbox_warmpool_size", sandbox_status=state, **labels)
            for state in ("ready", "pending", "succeeded", "failed")
        ]

    assert members("pool", "template") == [2, 0, 0, 0]
    assert members("slow", "slow") == [0, 1, 0, 0]
    assert [
        controller.metric("agent_sandboxes", namespace=api.namespace, operating_mode=mode)
        for mode in ("Running", "Suspended")
    ] == [3, 1]
