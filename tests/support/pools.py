"""Looking at a pool's members."""

from sandkeeper.policies import keys
from sandkeeper.policies.objects import dig, uid
from tests.support.objects import is_true


def _selector(pool):
    return f"{keys.POOL}={keys.name_hash(pool)},!{keys.CLAIM_UID}"


def members(api, pool="pool"):
    return api.list("Sandbox", labelSelector=_selector(pool))


def wait_members(api, count, *, pool="pool", without=(), each=lambda m: is_true(m, "Ready")):
    """Return the members once there are `count`, each Ready, and none of `without` among them."""
    gone = set(map(uid, without))

    def holds(found):
        return len(found) == count and all(each(m) and uid(m) not in gone for m in found)

    return api.wait_list("Sandbox", holds, labelSelector=_selector(pool))


def wait_ready_replicas(api, count, pool="pool"):
    return api.wait("SandboxWarmPool", pool, lambda p: dig(p, "status", "readyReplicas") == count)


def resize(api, replicas, pool="pool"):
    return api.patch("SandboxWarmPool", pool, {"spec": {"replicas": replicas}})
