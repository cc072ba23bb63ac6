"""Whether everything that a release wrote is still there, and equal. Additions are allowed."""

# These count writes, or are prose for people. No promise covers them.
_FREE = ("generation", "observedGeneration", "resourceVersion", "managedFields", "message")


def losses(old, new, path=""):
    """Yield a line for each value of `old` that `new` lacks or has changed."""
    if isinstance(old, list) and isinstance(new, list):
        old, new = _by_identity(old), _by_identity(new)
    if not (isinstance(old, dict) and isinstance(new, dict)):
        if old != new:
            yield f"{path}: was {old!r}, is {new!r}"
        return
    for key, value in old.items():
        if key in _FREE:
            continue
        place = f"{path}.{key}" if path else key
        if key in new:
            yield from losses(value, new[key], place)
        else:
            yield f"{place}: is gone"


def _by_identity(items):
    """Key a list by its items' names or types, so that an added condition shifts no other."""
    for field in ("name", "type"):
        keyed = {item.get(field): item for item in items if isinstance(item, dict)}
        if len(keyed) == len(items) and None not in keyed:
            return keyed
    return dict(enumerate(items))
