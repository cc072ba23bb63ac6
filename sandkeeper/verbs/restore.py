"""`sandkeeper restore`: makes a claim on the volumes that were kept for a name."""

from sandkeeper.kube.errors import ApiError
from sandkeeper.policies import kept_volumes, keys
from sandkeeper.policies.conditions import readiness
from sandkeeper.policies.objects import Obj, dig
from sandkeeper.verbs import claim, target, text
from sandkeeper.verbs.cluster import CLAIM, VOLUME, Cluster, Failure
from sandkeeper.verbs.inputs import Inputs
from sandkeeper.verbs.states import is_over, state
from sandkeeper.verbs.waiting import Wait


def create(
    cluster: Cluster,
    reference: str,
    pool: str | None,
    called: str | None,
    ttl: int | None,
    inputs: Inputs,
) -> Obj:
    """The claim gets no `readyTimeoutSeconds`, so that a slow start does not undo the restore."""
    _, kept_name = target.parse(reference)
    called = called or kept_name
    if taken := cluster.find(CLAIM, called):
        ended = state(taken) == "Expired"
        fix = f"`sandkeeper release {called}` frees the name, or " if ended else ""
        raise Failure(
            f"{text.title(taken)} exists, and its state is {state(taken)}; "
            f"{fix}give the new claim another --name"
        )
    wanted = claim.manifest(cluster, pool or _pool_of(cluster, kept_name), called, ttl)
    wanted["spec"]["restoreFrom"] = kept_name
    return claim.store(cluster, wanted, inputs)


def _pool_of(cluster: Cluster, kept_name: str) -> str:
    with cluster.if_allowed("volumes"):
        sets = kept_volumes.sets_of(cluster.all(VOLUME, labelSelector=keys.KEPT_FOR), kept_name)
        if not sets:
            listing = ["get", "pvc", "-n", cluster.namespace, "-l", keys.KEPT_FOR]
            raise Failure(
                f'no volumes are kept for "{kept_name}" in namespace "{cluster.namespace}"; '
                f"`{cluster.kubectl(*listing)}` lists what is kept"
            )
        if pool := sets[0].pool:
            return pool
        raise Failure(f'"{kept_name}" came from no pool; name the one to start from with --pool')
    raise Failure("you may not list PersistentVolumeClaims, so name the pool with --pool")


def wait(cluster: Cluster, made: Obj, timeout: int) -> Obj:
    """Delete the claim only if it was refused before it got any volume."""
    try:
        return Wait(cluster, timeout).ready(made)
    except Failure as failure:
        now = cluster.reread(made)
        if is_over(readiness(now)) and not dig(now, "status", "sandbox", "name"):
            with cluster.if_allowed("deleting"):
                cluster.delete(made)
                raise Failure(f"{failure}\nThe claim was deleted.") from None
        raise Failure(f"{failure}\nThe claim stays, since it may have the volumes.") from None
    except (KeyboardInterrupt, ApiError):
        text.tell("The claim stays, and the restore goes on.")
        raise
