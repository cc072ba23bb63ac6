"""`extend-by` does not depend on the webhook, and one request never replaces another."""

import pytest

from sandkeeper.dev.api import ApiError
from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, dig
from sandkeeper.policies.times import parse_time
from tests.support.builders import claim, sandbox

BOTH = {"Sandbox": "sandbox", "SandboxClaim": "claim"}


@pytest.fixture
def expiries(api):
    api.warm_pool(replicas=0)
    api.create_all([build(ttl={"seconds": 600}) for build in (sandbox, claim)])
    return {kind: api.wait_ready(kind, it)["status"]["expiryTime"] for kind, it in BOTH.items()}


def seconds_added(api, expiries):
    def added(kind):
        done = api.wait(kind, BOTH[kind], lambda obj: keys.EXTEND_BY not in annotations(obj))
        return parse_time(dig(done, "spec", "ttl", "shutdownAt")) - parse_time(expiries[kind])

    return [added(kind) for kind in BOTH]


def test_an_extension_alone_is_stored_while_the_webhook_is_down(api, webhook, expiries):
    extension = {"annotations": {keys.EXTEND_BY: "1h"}}
    with webhook.stopped():
        for kind, it in BOTH.items():
            for patch in (
                {"metadata": extension, "spec": {"ttl": {"seconds": 60}}},
                {"metadata": {"annotations": {keys.EXTEND_BY: "1h", keys.NO_TTL: "true"}}},
            ):
                with pytest.raises(ApiError, match="failed calling webhook"):
                    api.patch(kind, it, patch)
            api.patch(kind, it, {"metadata": extension})

        assert seconds_added(api, expiries) == [3600, 3600]


def test_a_second_extension_is_refused_while_the_first_waits(api, webhook, controller, expiries):
    def assert_refused(words):
        for kind, it in BOTH.items():
            for value in ("1m", "1h"):
                with pytest.raises(ApiError, match=words):
                    api.annotate(kind, it, {keys.EXTEND_BY: value})
            api.annotate(kind, it, {"example.com/note": words})

    with controller.stopped():
        for kind, it in BOTH.items():
            api.annotate(kind, it, {keys.EXTEND_BY: "1h"})
        assert_refused('"1h" is still waiting')
        with webhook.stopped():
            assert_refused("failed calling webhook")

    assert seconds_added(api, expiries) == [3600, 3600]
