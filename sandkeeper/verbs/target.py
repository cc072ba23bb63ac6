"""What a NAME on the command line means: a claim and its Sandbox, as far as each is readable."""

from dataclasses import dataclass

from sandkeeper.policies import conditions
from sandkeeper.policies.objects import Obj, dig, name, owner, owns
from sandkeeper.verbs import text
from sandkeeper.verbs.cluster import CLAIM, SANDBOX, Cluster, Failure, checked, polls

_KINDS = dict.fromkeys(("claim", "claims", "sandboxclaim", "sandboxclaims"), CLAIM)
_KINDS |= dict.fromkeys(("sandbox", "sandboxes"), SANDBOX)
NO_CONTROLLER = "the controller has not answered; run `sandkeeper doctor`"


class Missing(Failure):
    pass


@dataclass(frozen=True)
class Target:
    named: Obj  # one of the two below
    claim: Obj | None
    sandbox: Obj | None


def parse(reference: str) -> tuple[tuple[str, ...], str]:
    """The kinds to try, and the name."""
    prefix, slash, called = reference.rpartition("/")
    kind = _KINDS.get(prefix.lower().partition(".")[0])
    if slash and not kind:
        raise Failure(f"{prefix!r} is not a kind for this verb; use claim/NAME or sandbox/NAME")
    return (kind,) if kind else (CLAIM, SANDBOX), checked(called, "name")


def find(cluster: Cluster, reference: str) -> Target:
    kinds, called = parse(reference)
    for kind in kinds:
        if found := _readable(cluster, kind, called):
            return _of_claim(cluster, found) if kind == CLAIM else _of_sandbox(cluster, found)
    where = f'in namespace "{cluster.namespace}"'
    if not (searched := [kind for kind in kinds if f"the {kind}" not in cluster.hidden]):
        raise Failure(f'you may not read a {" or ".join(kinds)} "{called}" {where}')
    raise Missing(f'no {" or ".join(searched)} "{called}" {where}')


def _readable(cluster: Cluster, kind: str, called: str | None) -> Obj | None:
    with cluster.if_allowed(f"the {kind}"):
        return cluster.find(kind, called) if called else None
    return None


def _of_claim(cluster: Cluster, claim: Obj) -> Target:
    sandbox = _readable(cluster, SANDBOX, dig(claim, "status", "sandbox", "name"))
    return Target(claim, claim, sandbox if sandbox and owns(claim, sandbox) else None)


def _of_sandbox(cluster: Cluster, sandbox: Obj) -> Target:
    claim = _readable(cluster, CLAIM, dig(owner(sandbox, CLAIM), "name"))
    return Target(sandbox, claim if claim and owns(claim, sandbox) else None, sandbox)


def is_over(ready: Obj) -> bool:
    return ready.get("reason") in conditions.FINAL_REASONS | {"SandboxMissing"}


def wait_ready(cluster: Cluster, obj: Obj, timeout: int) -> Obj:
    """Return it once it is Ready, saying meanwhile what it waits for."""
    waits_for = NO_CONTROLLER
    for turn, _ in enumerate(polls(timeout)):
        obj = cluster.reread(obj)
        ready = conditions.readiness(obj)
        if ready.get("status") == "True":
            return obj
        if is_over(ready):
            raise Failure(f"{text.title(obj)}: {ready['reason']}: {ready['message']}")
        # A warm claim is Ready within the first few turns, and needs no commentary.
        if ready and turn > 5 and ready["message"] != waits_for:
            waits_for = ready["message"]
            text.tell(waits_for)
    cause = ready.get("message", waits_for)
    raise Failure(f"{name(obj)} is not Ready after {text.duration(timeout)}: {cause}")
