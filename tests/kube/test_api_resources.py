"""The table of kinds, which repeats the schemas' names so that no program has to load them."""

import pytest

from sandkeeper.api_resources import BY_KIND
from sandkeeper.policies.schemas import KINDS, api_version, definition


@pytest.mark.parametrize("kind", KINDS)
def test_it_agrees_with_the_schemas(kind):
    assert BY_KIND[kind].api_version == api_version(kind)
    assert BY_KIND[kind].plural == definition(kind)["names"]["plural"]
