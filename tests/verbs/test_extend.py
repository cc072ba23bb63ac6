"""`extend` while the webhook cannot say that a policy is in the way."""

from sandkeeper.policies.times import parse_time
from tests.support.builders import policy


def test_extend_tells_where_a_policy_cut_the_extension_short(api, student, webhook):
    api.create(policy("cap", only=api.namespace, ttl={"maxSeconds": 7200}))
    api.warm_pool(replicas=0)
    api.claim(ttl={"seconds": 600})

    with webhook.stopped():
        within, beyond = student("extend", "claim", "30m"), student("extend", "claim", "3h")

    status = api.get("SandboxClaim", "claim")["status"]
    assert parse_time(status["expiryTime"]) - parse_time(status["ttl"]["startTime"]) == 7200
    assert "Policy/cap" not in within.output
    assert "extended only as far as Policy/cap allows" in beyond.stdout
    assert status["expiryTime"] in beyond.stdout
