"""A view's field that no schema has would read as absent for ever, and nothing would fail."""

import pytest

from sandkeeper.policies.kinds import View, view
from sandkeeper.policies.schemas import KINDS
from sandkeeper.policies.schemas.crds import crd

VIEWS = {kind: type(view({}, kind)) for kind in KINDS}
# `field` gives its property the path as its docstring.
FIELDS = {
    f"{holder.__name__}.{called}": (holder, attribute.__doc__)
    for of_kind in VIEWS.values()
    for holder in of_kind.__mro__
    if issubclass(holder, View)
    for called, attribute in vars(holder).items()
    if isinstance(attribute, property)
    and (attribute.__doc__ or "").startswith(("spec.", "status."))
}


def has(kind, path):
    [version] = (each for each in crd(kind)["spec"]["versions"] if each["storage"])
    schema = version["schema"]["openAPIV3Schema"]
    for step in path.split("."):
        if (schema := schema.get("properties", {}).get(step)) is None:
            return False
    return True


@pytest.mark.parametrize(("holder", "path"), FIELDS.values(), ids=FIELDS)
def test_a_field_is_in_the_schema_of_a_kind_that_has_it(holder, path):
    assert any(has(kind, path) for kind, of_kind in VIEWS.items() if issubclass(of_kind, holder))


def test_the_fields_of_every_kind_are_found_and_a_misspelt_one_is_not():
    assert {holder for holder, _ in FIELDS.values()} >= set(VIEWS.values())
    assert not has("Sandbox", "status.podIps")
