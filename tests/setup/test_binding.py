"""Claim setup up to the exec, which simulated nodes lack. tests/real/test_setup.py has the rest."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, labels, name
from tests.scenarios.steps import CLAIM, wait_saying
from tests.support import roles
from tests.support.builders import claim, pod_template, template
from tests.support.objects import condition, is_true
from tests.support.pools import wait_members
from tests.support.together import together

TOKEN = [{"path": "token", "secretKeyRef": {"name": "session", "key": "token"}}]


@together
def test_a_claim_that_cannot_be_set_up_uses_no_member(api):
    api.warm_pool()
    [member] = api.list("Sandbox")
    api.create(claim("early", files=[{"path": "a", "value": ""}, {"path": "a", "value": ""}]))

    refused = wait_saying(api, "early", 'SandboxTemplate "template" has no claimSetup')
    assert condition(refused, "Ready")["reason"] == "InvalidConfiguration"
    assert list(map(name, api.list("Sandbox"))) == [name(member)]

    # Even under OnReplenish, a member that lacks the volume is replaced.
    api.patch("SandboxTemplate", "template", {"spec": {"claimSetup": {}}})
    [new] = wait_members(api, 1, without=[member])
    wait_saying(api, "early", "is the path of spec.files[0] too")
    assert list(map(name, api.list("Sandbox"))) == [name(new)]


@together
def test_a_claim_waits_for_its_secret_until_its_timeout_and_never_shows_ready(api):
    api.warm_pool(claimSetup={})
    [member] = api.list("Sandbox")

    with api.record(CLAIM) as seen:
        api.create(claim(files=TOKEN))
        waiting = wait_saying(api, "claim", 'waiting for Secret "session"')
        held = api.sandbox_of("claim")
        api.patch(CLAIM, "claim", {"spec": {"readyTimeoutSeconds": 1}})
        ended = api.wait_reason(CLAIM, "claim", "ClaimExpired")

    assert condition(waiting, "Ready")["reason"] == "DependenciesNotReady"
    assert (name(held), is_true(held, "Ready")) == (name(member), False)
    assert 'waiting for Secret "session"' in condition(ended, "Ready")["message"]
    assert not any(is_true(state, "Ready") for state in seen.states())
    api.wait_gone("Sandbox", name(member))


@together
def test_env_as_a_file_starts_warm_and_stays_out_of_the_pod_spec(api):
    api.warm_pool(claimSetup={"envAsFile": True}, envVarsInjectionPolicy="Allowed")
    fields = {"env": [{"name": "A", "value": "only-in-the-file"}], "files": TOKEN}

    api.create_all([claim(each, **fields) for each in "ab"])

    held = [api.sandbox_of(each) for each in "ab"]
    assert "warm" in [labels(each)[keys.LAUNCH_TYPE] for each in held]
    assert "only-in-the-file" not in str(held)


@together
def test_a_claim_with_no_setup_costs_no_secret_and_no_exec(api, audit):
    api.warm_pool()

    held = api.claim()

    assert not audit.entries(namespace=api.namespace, resource=("secrets", "pods/exec"))
    assert not dig(held, "status", "setup")
    assert "sandkeeper-claim" not in str(api.get("Pod", name(held))["spec"])


@together
def test_a_template_needs_the_right_to_exec_and_may_share_the_volume(api):
    shares = {
        "name": "side",
        "image": "busybox",
        "volumeMounts": [{"name": "sandkeeper-claim", "mountPath": "/c"}],
    }
    pod = pod_template()
    pod["spec"]["containers"].append(shares)

    with pytest.raises(ApiError, match=r"spec\.claimSetup: user .* may not exec"):
        roles.template_author(api).create(template(claimSetup={}, podTemplate=pod))
    api.create(template(claimSetup={}, podTemplate=pod))
