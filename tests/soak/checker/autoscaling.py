"""The rules of a pool with `autoscaling`."""

from tests.soak.checker.state import get


def size(pool):
    """How many members the pool aims at."""
    if "autoscaling" in pool["spec"]:
        return get(pool, "status", "desiredReplicas") or 0
    return pool["spec"]["replicas"]


def within_bounds(change):
    """Judge a write to a pool, by the spec that its status answers."""
    generation = get(change.new, "status", "observedGeneration")
    for version in change.life.specs:
        if generation and version["metadata"].get("generation") == generation:
            yield from bounded(change.life, version["spec"])


def bounded(pool, spec):
    if "autoscaling" in spec:
        least, most = spec["replicas"], spec["autoscaling"]["maxReplicas"]
        if not least <= (aim := size(pool.latest)) <= most:
            yield "out of bounds", f"{pool} aims at {aim}, not at {least} to {most}"
