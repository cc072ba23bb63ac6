"""The rules of the one pool whose template has a `claimSetup`."""

from tests.soak.checker.state import CLAIM, POD, SANDBOX, condition, get

POOL_NAME = "prepared"
SECRET = "what the pool's Secret holds"
RAN = "ran"  # the script writes the variable OWNER to this file, as its last step


def wanted(claim):
    """The files that this version of a claim asks for. The users put no quote in a variable."""
    spec = claim["spec"]
    files = {entry["path"]: entry.get("value", SECRET) for entry in spec.get("files", ())}
    lines = (f"export {each['name']}='{each['value']}'\n" for each in spec.get("env", ()))
    return files | {"env": "".join(lines)}


def is_ready_with_setup(claim):
    ours = get(claim, "spec", "warmPoolRef", "name") == POOL_NAME
    return ours and condition(claim, "Ready").get("status") == "True"


def set_up_before_ready(state, change):
    """Judge a write to a claim. Its pod is the one at the address that it gives to clients."""
    claim, status = change.life, change.new.get("status")
    if not is_ready_with_setup(change.new):
        return
    sandbox, addresses = state.named_sandbox(claim), get(status, "sandbox", "podIPs") or ()
    pods = state.owned(sandbox, POD) if sandbox else []
    pod = next((p for p in reversed(pods) if get(p.latest, "status", "podIP") in addresses), None)
    if pod is None or pod.uid != get(status, "setup", "podUID"):
        yield "not set up", f"{claim} is Ready at {pod or 'no pod'}, which status.setup lacks"
        return
    generation = get(status, "setup", "observedGeneration")
    shown = [v for _, v in claim.versions if v["metadata"].get("generation") == generation]
    if not shown or (wanted(shown[0]), _owner(shown[0])) not in pod.delivered:
        yield "not set up", f"{claim} is Ready before {pod} has the files of its spec {generation}"


def is_up_to_date(state, claim):
    """At rest, the pod of a Ready claim holds what the claim asks for now."""
    sandbox = state.named_sandbox(claim)
    if is_ready_with_setup(claim.latest) and sandbox:
        for pod in state.owned(sandbox, POD):
            held = pod.delivered[-1][0] if pod.delivered else None
            if pod.ended is None and held != wanted(claim.latest):
                yield "not set up", f"{pod} lacks the present files of {claim}"


def only_own_files(state, pod):
    """Judge a pod's deliveries at the end, since each can reach the history before its claim."""
    sandbox = pod.versions and state.owner(pod, SANDBOX)
    claim = sandbox and state.owner(sandbox, CLAIM)
    own = [(wanted(spec), _owner(spec)) for spec in claim.specs] if claim else []
    if any(delivery not in own for delivery in pod.delivered):
        yield "wrong files", f"{pod} held files that {claim or 'a claim'} never asked for"


def _owner(claim):
    variables = get(claim, "spec", "env") or ()
    return next((each["value"] for each in variables if each["name"] == "OWNER"), None)
