"""Whether a template's sandboxes may start: under a managed NetworkPolicy, once it is stored."""

from typing import NamedTuple

from sandkeeper.policies import keys
from sandkeeper.policies.kinds import Blueprint, Key, Sandbox, Template, View
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.pools import network_policy
from sandkeeper.policies.pools.references import is_name

REASON = "NetworkPolicyNotReady"
HOST_NETWORK_FIX = "remove it, or set the template's networkPolicyManagement to Unmanaged"


class Write(NamedTuple):
    """How the controller's latest write of a template's NetworkPolicy went."""

    rules: Obj | None  # the template's `networkPolicy` at the time
    # The policy's specs that enforce those rules. They come from the API server's replies, so its
    # defaults and the changes of admission are in them.
    specs: tuple[Obj, ...] = ()
    error: str = ""
    invalid: bool = False  # only other rules can cure the error


class Obstacle(NamedTuple):
    message: str
    brief: bool = False  # the controller is about to write the policy
    invalid: bool = False

    @property
    def reason(self) -> str:
        """For a pool, or a claim with no Sandbox. Clients give up on `InvalidConfiguration`."""
        return "InvalidConfiguration" if self.invalid else REASON


def template_key(sandbox: Sandbox) -> Key | None:
    """The template that the Sandbox was made from; None for a bare one."""
    recorded = sandbox.annotations.get(keys.TEMPLATE_REF, "")
    return (sandbox.namespace, recorded) if is_name(recorded) else None


def uses_host_network(obj: Blueprint) -> bool:
    """Whether the pod of a template or a Sandbox is one to which no NetworkPolicy applies."""
    return obj.pod_spec.get("hostNetwork") is True


def write_of(template: Template, last: Write | None) -> Write:
    """What is known of the write of the template's present rules."""
    rules = template.spec.get("networkPolicy")
    return last if last and last.rules == rules else Write(rules)


def obstacle(
    name: str,
    template: Template | None,
    policy: View | None,
    last: Write | None,
    sandbox: Sandbox | None,
) -> Obstacle | None:
    """Why no pod of the template of this name may start, and no claim may bind.

    `sandbox` is the one in question, if it exists. It stands in for a template that is gone.
    """
    if not (
        template.is_managed
        if template
        else keys.ISOLATED in (sandbox.annotations if sandbox else {})
    ):
        return None
    if (made := sandbox or template) and uses_host_network(made):
        problem = f'hostNetwork takes a pod out of the NetworkPolicy of SandboxTemplate "{name}"'
        return Obstacle(f"{problem}; {HOST_NETWORK_FIX}", invalid=True)
    stored = policy if policy and not policy.is_deleting else None
    subject = f'NetworkPolicy "{network_policy.name_for(name)}"'
    if template is None or template.is_deleting:
        if stored and network_policy.isolates(stored, name):
            return None
        return Obstacle(f'{subject} is gone or changed; create SandboxTemplate "{name}" again')
    write = write_of(template, last)
    if stored and stored.spec in write.specs:
        return None
    if write.error:
        problem = f'{subject} of SandboxTemplate "{name}" cannot be stored: {write.error}'
        return Obstacle(problem, invalid=write.invalid)
    return Obstacle(f"{subject} is not stored yet", brief=True)
