"""Whose child is it? Identity is the owner's UID; a name or a hash only lets us adopt."""

from sandkeeper.kube.errors import ApiError
from sandkeeper.kube.store import Store
from sandkeeper.policies.objects import Obj
from sandkeeper.policies.sandboxes.manifests import ChildError


async def create(store: Store, child: Obj) -> Obj:
    """Return what has the child's name now, which may be somebody else's."""
    try:
        return await store.create(child)
    except ApiError as error:
        if not error.refused:
            raise
        # An admission policy can change its mind; the API server's own validation cannot.
        invalid = error.status in (400, 422) and "denied" not in str(error)
        raise ChildError(str(error), permanent=invalid) from None
