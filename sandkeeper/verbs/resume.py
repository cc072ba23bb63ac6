"""`sandkeeper resume`."""

import time

from sandkeeper.policies import keys
from sandkeeper.policies.objects import Obj, dig, is_true
from sandkeeper.policies.states import is_suspended
from sandkeeper.policies.times import format_precise
from sandkeeper.verbs import target, text
from sandkeeper.verbs.cluster import Cluster, Failure
from sandkeeper.verbs.states import state


def run(cluster: Cluster, reference: str, timeout: int | None) -> Obj:
    """Without a timeout, it does not wait."""
    found = target.find(cluster, reference)
    named, sandbox = found.named, found.sandbox
    if (word := state(named)) in ("Expired", "Finished", "Failed", "Terminating"):
        raise Failure(f"{text.title(named)} cannot be resumed: its state is {word}")
    if is_suspended(sandbox) if sandbox else word in ("Paused", "Suspended"):
        started = _start(cluster, found)
        if timeout:
            target.wait_ready(cluster, started, timeout)
    else:
        text.tell(f"{text.title(named)} was not paused")
    return target.wait_ready(cluster, named, timeout) if timeout else cluster.reread(named)


def _start(cluster: Cluster, found: target.Target) -> Obj:
    """Return the object that was written."""
    if found.sandbox:
        with cluster.if_allowed("editing the Sandbox"):
            return cluster.merge(found.sandbox, {"spec": {"operatingMode": "Running"}})
    if found.claim and dig(found.sandbox or found.claim, "status", "activity", "pausedBy"):
        heartbeat = {keys.LAST_ACTIVITY: format_precise(time.time())}
        return cluster.merge(found.claim, {"metadata": {"annotations": heartbeat}})
    raise Failure(
        "you may not edit the Sandbox, and a claim wakes only what a rule has paused; "
        f"ask somebody who may to run `sandkeeper resume {text.title(found.named)}`"
    )


def render(obj: Obj) -> list[str]:
    word = text.paint("Ready", "green") if is_true(obj, "Ready") else "starting"
    return [f"{text.title(obj)} is {word}"]
