"""A file outlives its sandbox, and a volume that nobody restores goes."""

import time

import pytest

from sandkeeper.policies import keys
from sandkeeper.policies.objects import annotations, name
from sandkeeper.policies.times import parse_time
from tests.real.site import with_volume
from tests.support import builders

pytestmark = pytest.mark.real
CLAIM, PVC = "SandboxClaim", "PersistentVolumeClaim"


def test_a_file_is_read_in_the_restored_successor_of_an_expired_sandbox(site):
    site.first_install(4)
    api = site.namespace("restore")
    for called, seconds in (("wanted", 3600), ("forgotten", 5)):
        api.create(builders.template(called, keepVolumesSeconds=seconds, **with_volume()))
        api.create(builders.pool(called, template=called, replicas=0))
        api.create(builders.claim(called, pool=called))
    api.wait_all_ready(CLAIM, 2)
    site.exec(api, "wanted", "sh", "-c", "echo thesis >/data/work")

    for called in ("wanted", "forgotten"):
        api.patch(CLAIM, called, {"spec": {"ttl": {"seconds": 1}}})
    left = api.wait(PVC, "data-forgotten", lambda it: keys.KEPT_UNTIL in annotations(it))
    api.wait_gone(CLAIM, "wanted")
    site.sandkeeper("restore", "wanted", "-n", api.namespace)

    assert site.exec(api, name(api.sandbox_of("wanted")), "cat", "/data/work") == "thesis\n"
    api.wait_gone(PVC, "data-forgotten")
    deleted = parse_time(api.wait_event("data-forgotten", "KeptVolumeDeleted")["firstTimestamp"])
    assert parse_time(annotations(left)[keys.KEPT_UNTIL]) <= deleted <= time.time()
    site.api.delete("Namespace", api.namespace)
