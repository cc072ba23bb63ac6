"""Whose child is it? Identity is the owner's UID; a name or a hash only lets us adopt."""

from sandkeeper.kube.client import ApiError
from sandkeeper.kube.store import Store
from sandkeeper.policies import keys
from sandkeeper.policies.conditions import PERMANENT
from sandkeeper.policies.objects import Obj, labels, name, namespace, owner, owner_reference, owns


class ChildError(Exception):
    """A child cannot be made as asked. It shows in the Sandbox's Ready condition."""


def metadata(sandbox: Obj, child_name: str) -> Obj:
    return {
        "name": child_name,
        "namespace": namespace(sandbox),
        "labels": tracking_label(sandbox),
        "ownerReferences": [owner_reference(sandbox)],
    }


def tracking_label(sandbox: Obj) -> dict[str, str]:
    return {keys.NAME_HASH: keys.name_hash(name(sandbox))}


async def create(store: Store, child: Obj) -> Obj:
    """Return what has the child's name now, which may be somebody else's."""
    try:
        return await store.create(child)
    except ApiError as error:
        if not error.refused:
            raise
        # An admission policy can change its mind; the API server's own validation cannot.
        invalid = error.status in (400, 422) and "denied" not in str(error)
        raise ChildError(f"{PERMANENT if invalid else ''}{error}") from None


def owned_metadata(sandbox: Obj, child: Obj, what: str) -> Obj:
    """The child's metadata as the Sandbox's own. Raises ChildError if it may not have it."""
    tracked = tracking_label(sandbox)
    wanted = child["metadata"] | {"labels": labels(child) | tracked}
    if owns(sandbox, child):
        return wanted
    if other := owner(child):
        raise ChildError(
            f'{what} "{name(child)}" is owned by {other["kind"]}/{other["name"]} '
            f'(UID: {other["uid"]}), not by sandbox "{name(sandbox)}"'
        )
    if labels(child).get(keys.ADOPTABLE) != "true" and not tracked.items() <= labels(child).items():
        raise ChildError(
            f'cannot adopt unowned {what} "{name(child)}": missing required pool authorization '
            f'label ("{keys.ADOPTABLE}") or sandbox tracking label ("{keys.NAME_HASH}")'
        )
    return wanted | {
        "ownerReferences": [*wanted.get("ownerReferences", ()), owner_reference(sandbox)]
    }
