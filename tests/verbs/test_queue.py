"""`explain` on a claim that waits for a concurrency limit."""

from tests.support.builders import claim
from tests.support.clocks import add_policy


def test_explain_names_the_limit_and_counts_those_ahead(api, student):
    api.warm_pool(0)
    add_policy(api, concurrency=[{"maxRunning": 1}])
    api.claim("a")
    for each in "bcd":
        api.create(claim(each))
        api.wait_reason("SandboxClaim", each, "ConcurrencyLimitReached")

    said = student("explain", "d").stdout

    assert f'policy "{api.namespace}" allows 1 running at once' in said
    assert "2 are ahead of it" in said
    expected = {"policy": api.namespace, "maxRunning": 1, "ahead": 0}
    assert student.json("explain", "b")["concurrency"] == expected
