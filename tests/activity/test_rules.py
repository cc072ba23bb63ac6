"""Rules, and policies as their ceiling."""

import time

from sandkeeper.policies import keys
from sandkeeper.policies.objects import name
from sandkeeper.policies.times import parse_time
from tests.support.builders import claim, sandbox
from tests.support.clocks import (
    HOUR,
    add_policy,
    edit,
    happened,
    label_namespace,
    moment,
    status,
    table_row,
    wait_judged,
    wait_status,
)
from tests.support.objects import condition
from tests.support.together import together
from tests.support.workloads import (
    IDLE,
    Workload,
    backdate,
    eligible,
    is_running,
    played,
    probe,
    rule,
    run,
    start,
    wait_paused,
    wait_probe,
)

DELETE = "deleteSandbox"
BY_POLICY = {"activityProbe": None, "activityRules": None}


def selecting(part, **labels):
    return {part: {"selector": {"matchLabels": labels}}}


def deciding(it, effect="pauseSandbox"):
    found = status(it, "activity", "rules", effect)
    return found and (found["source"], found["rule"])


@together
def test_the_first_matching_rule_decides_and_a_namespace_label_exempts_at_once(api):
    rules = [
        {"match": selecting("matchNamespace", exempt="true"), "effect": {"pauseSandbox": False}},
        rule(idle=HOUR, match=selecting("matchPodConfig", gpu="false")),
        rule(idle=3 * HOUR, match=selecting("matchPodConfig", gpu="true")),
        rule(idle=HOUR),
        rule(DELETE, idle=100 * HOUR),
    ]
    with Workload() as server:
        it = start(api, server, podTemplate=played(labels={"gpu": "true"}), activityRules=rules)
        assert (deciding(it), deciding(it, DELETE)) == (("Spec", 2), ("Spec", 4))
        assert eligible(it) == moment(it, "activity", "lastActivity") + 3 * HOUR

        label_namespace(api, exempt="true")
        exempt = api.wait("Sandbox", "sandbox", lambda s: not deciding(s))
        assert deciding(exempt, DELETE) == ("Spec", 4)
        backdate(api, seconds=4 * HOUR)
        assert is_running(wait_probe(api))

        since = time.time() // 1
        label_namespace(api, exempt=None)
        again = api.wait("Sandbox", "sandbox", deciding)
        assert deciding(again) == ("Spec", 2)
        assert eligible(again) >= since + 3 * HOUR


@together
def test_min_running_seconds_holds_a_rule_back(api):
    with Workload() as server:
        it = start(api, server, activityRules=[rule(minRunningSeconds=IDLE + 4)])
        earliest = moment(it, "activity", "runStartTime") + IDLE + 4

        assert eligible(it) == earliest
        assert happened(api, "sandbox", "Paused")[0] >= earliest


@together
def test_when_both_are_due_it_is_paused_and_deleted_a_period_after_that(api, controller):
    with Workload() as server:
        start(api, server, activityRules=[rule(DELETE), rule()])
        paused = wait_paused(api)
    suspended_at = condition(paused, "Suspended")["lastTransitionTime"]

    api.wait_gone("Sandbox", "sandbox")

    at, message = happened(api, "sandbox", "DeletedIdle")
    assert at >= eligible(paused, DELETE) == parse_time(suspended_at) + IDLE
    assert message.startswith("Deleted by Spec activityRules[0]: idle since 20")
    assert (
        controller.metric("sandkeeper_expiries_total", namespace=api.namespace, cause="Idle") == 1
    )


@together
def test_an_idle_deletion_takes_the_claim(api):
    rules = [rule(DELETE, idle=HOUR)]
    api.warm_pool(replicas=0, podTemplate=played(), activityProbe=probe(), activityRules=rules)
    api.create(claim())
    with Workload() as server:
        it = run(api, server, "claim")
        assert eligible(api.wait_ready("SandboxClaim", "claim"), DELETE) == eligible(it, DELETE)

        backdate(api, "claim")

        for kind in ("SandboxClaim", "Sandbox", "Pod"):
            api.wait_gone(kind, "claim")


@together
def test_an_invalid_selector_is_reported_and_its_whole_list_does_nothing(api):
    broken = {
        "matchPodConfig": {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}
    }
    rules = [{"match": broken, "effect": {"pauseSandbox": False}}, rule()]
    spec = {"podTemplate": played(), "activityProbe": probe(every=2), "activityRules": rules}
    api.unchecked.create(sandbox(**spec))
    with Workload() as server:
        run(api, server)
        wait_status(api, "Sandbox", "sandbox", "activity", "runStartTime")
        backdate(api)
        it = wait_probe(api, time.time() + 2)

    assert is_running(it)
    assert status(it, "activity", "rules") is None
    assert "activityRules[0].match" in happened(api, "sandbox", "InvalidActivityRules")[1]


@together
def test_a_rule_with_no_probe_is_reported(api):
    api.unchecked.create(sandbox(activityRules=[rule()]))

    it = wait_status(api, "Sandbox", "sandbox", "activity")

    assert status(it, "activity") == {
        "message": "spec.activityProbe: is missing, so no rule can act; add one"
    }


@together
def test_a_sandboxs_own_rules_can_tighten_a_policy_but_not_loosen_it(api):
    add_policy(api, activityRules=[rule(idle=HOUR)], activityProbe=probe())
    source = f"Policy/{api.namespace}"
    with Workload() as server:
        assert deciding(start(api, server, activityRules=[rule(idle=HOUR // 2)])) == ("Spec", 0)
        exempt = [{"effect": {"pauseSandbox": False}}]
        assert deciding(edit(api, "Sandbox", "sandbox", activityRules=exempt)) == (source, 0)

        backdate(api)

        assert status(wait_paused(api), "activity", "pausedBy") == f"{source} activityRules[0]"


@together
def test_the_first_policy_by_name_lends_its_probe(api):
    for suffix in ("-b", "-a"):
        add_policy(
            api, suffix, activityProbe=probe(every=2, http={"port": 9000, "path": f"/{suffix}"})
        )

    with Workload({"has_activity": False}) as server:
        start(api, server, **BY_POLICY)
        assert status(wait_probe(api), "activity", "lastProbe", "result") == "Success"

    assert {path for _, path in server.requests} == {"/-a"}


@together
def test_audit_only_reports_and_enforcing_pauses_and_deletes_after_the_grace(api, kubectl):
    rules = [rule(idle=HOUR), rule(DELETE, idle=HOUR)]
    add_policy(api, mode="Audit", activityProbe=probe(every=2), activityRules=rules)
    with Workload() as server:
        start(api, server, **BY_POLICY)
        backdate(api)
        audited = wait_probe(api, time.time() + 2)
        assert is_running(audited)
        assert status(audited, "activity", "rules", "pauseSandbox", "audit")
        row = table_row(kubectl, "sandbox", "sandbox")
        assert (row["NEXT"], row["SOURCE"]) == ("WouldPause", f"Policy/{api.namespace}")
        api.wait("SandboxPolicy", api.namespace, lambda p: status(p, "overdue") == 1)

        since = time.time() // 1
        edit(api, "SandboxPolicy", api.namespace, mode="Enforce")

        enforced = api.wait("Sandbox", "sandbox", lambda s: eligible(s) > since)
        assert since + 86400 <= eligible(enforced) < eligible(enforced, DELETE)
    api.wait_event("sandbox", "PolicyGrace")


@together
def test_a_tightened_delete_rule_gives_grace(api):
    add_policy(api, activityProbe=probe(every=2), activityRules=[rule(DELETE, idle=100 * HOUR)])
    with Workload() as server:
        start(api, server, **BY_POLICY)
        backdate(api)
        since = time.time() // 1

        edit(api, "SandboxPolicy", api.namespace, activityRules=[rule(DELETE)])
        api.wait_event("sandbox", "PolicyGrace")
        assert since <= eligible(wait_probe(api, time.time()), DELETE) - 86400 <= time.time()

        edit(api, "SandboxPolicy", api.namespace, graceSeconds=0)
        api.wait_gone("Sandbox", "sandbox")


@together
def test_a_rule_that_a_policy_adds_waits_out_its_period(api):
    api.create(sandbox(activityProbe={"heartbeat": {}}))
    wait_status(api, "Sandbox", "sandbox", "activity", "runStartTime")
    backdate(api)
    since = time.time() // 1

    add_policy(api, activityRules=[rule()], graceSeconds=0)

    assert happened(api, "sandbox", "Paused")[0] >= since + IDLE


@together
def test_deleting_a_policy_does_not_wake_what_it_paused(api):
    policy = add_policy(api, activityProbe=probe(), activityRules=[rule(idle=HOUR)])
    with Workload() as server:
        start(api, server, annotations={keys.LAST_ACTIVITY: "old"}, **BY_POLICY)
        backdate(api)
        wait_paused(api)

    api.delete("SandboxPolicy", name(policy))
    api.wait("Sandbox", "sandbox", lambda s: not status(s, "policies"))
    edit(api, "Sandbox", "sandbox", service=False)

    it = wait_judged(api, "Sandbox", "sandbox")
    assert not is_running(it)
    assert status(it, "activity", "pausedBy")
    api.annotate("Sandbox", "sandbox", {keys.LAST_ACTIVITY: "new"})
    api.wait("Sandbox", "sandbox", is_running)
