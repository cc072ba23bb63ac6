"""The limit on the size of an object, which the webhook and the controller both hold."""

from sandkeeper.policies.objects import Obj, annotations, dig, labels
from sandkeeper.policies.violation import Violation

# Checking takes time for each value, and everybody else waits meanwhile.
MAX_VALUES = 10_000


def size_faults(obj: Obj | None) -> list[Violation]:
    values = [dig(obj, "spec"), labels(obj), annotations(obj)]
    for value in values:  # which grows as we go
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_VALUES:
            problem = f"has over {MAX_VALUES} values, labels and annotations included"
            return [Violation("spec", problem, "move bulk data to a ConfigMap")]
    return []
