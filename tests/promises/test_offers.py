"""What was written against a release still works: the part that needs no cluster."""

import json
import pkgutil

import pytest

from tests.promises import offers
from tests.promises.comparing import losses

each_release = pytest.mark.parametrize("release", offers.releases(), ids=lambda each: each.name)
VALUES_FILES = sorted(offers.RELEASES.glob("*/values/*.yaml"))


@pytest.mark.parametrize("section", offers.SECTIONS)
def test_everything_that_a_release_listed_is_still_offered(section):
    today = set(offers.SECTIONS[section](offers.TODAY))

    for release in offers.releases():
        promised = offers.promised(release, section)
        assert promised
        assert sorted(promised - today) == [], f"{release.name} offered these"


@each_release
def test_the_imports_in_its_manual_work(release):
    imports = offers.promised(release, "imports")

    assert imports
    assert all(pkgutil.resolve_name(each.replace(" ", "")) for each in imports)


@pytest.mark.parametrize("file", VALUES_FILES, ids=lambda f: f"{f.parents[1].name}-{f.stem}")
def test_its_values_render_the_same_pools_policies_and_workloads(file):
    before = json.loads(file.with_suffix(".rendered.json").read_text())

    today = offers.rendered(offers.TODAY, file)

    assert list(losses(before, today)) == []
    # Here an addition breaks the promise too: it would make the members of a pool outdated.
    for key in (key for key in before if key.startswith("SandboxTemplate/")):
        assert today[key]["podTemplate"]["spec"] == before[key]["podTemplate"]["spec"]
        for field in ("service", "volumeClaimTemplates"):
            assert today[key].get(field) == before[key].get(field)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, []),
        ({"a": {"b": 1}}, {"a": {"b": 2}}, ["a.b: was 1, is 2"]),
        ({"a": {"b": False}}, {"a": {}}, ["a.b: is gone"]),
        ({"a": {"b": 1}}, {"a": None}, ["a: was {'b': 1}, is None"]),
        ({"a": [1, 2]}, {"a": [1]}, ["a.1: is gone"]),
        ({"a": [{"type": "Ready"}]}, {"a": [{"type": "New"}, {"type": "Ready"}]}, []),
        ({"a": [{"type": "Ready"}]}, {"a": [{"type": "New"}]}, ["a.Ready: is gone"]),
        ({"message": "short"}, {"message": "longer"}, []),
    ],
)
def test_the_comparison_allows_additions_and_nothing_else(old, new, expected):
    assert list(losses(old, new)) == expected
