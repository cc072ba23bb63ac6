"""The cache, which hears of each object from watches, replies and reads in any order."""

import random

import pytest

from sandkeeper.kube.cache import Cache
from sandkeeper.kube.resource import merge_patch, version_of

KEY = "n", "a"


def obj(version, name="a", namespace="n", **more):
    metadata = {"name": name, "namespace": namespace, "resourceVersion": str(version)}
    return {"metadata": metadata, **more}


def play(cache, steps):
    """A positive number is that version of the object; a negative one, its deletion."""
    for step in steps:
        if step > 0:
            cache.put(obj(step))
        else:
            cache.remove(KEY, -step)


@pytest.mark.parametrize(
    ("steps", "left", "changes"),
    [
        pytest.param([9, 10], 10, 2, id="versions-are-numbers"),
        pytest.param([2, 1, 2], 2, 1, id="an-event-behind-a-reply"),
        pytest.param([1, -3, 2], None, 2, id="a-reply-behind-a-deletion"),
        pytest.param([-3, 2], None, 0, id="deleted-before-it-was-seen"),
        pytest.param([1, -3, -1, 2], None, 2, id="an-older-deletion-does-not-undo-a-newer"),
        pytest.param([1, 3, -2], 3, 2, id="the-deletion-of-an-earlier-namesake"),
    ],
)
def test_the_newest_word_holds(steps, left, changes):
    cache, heard = Cache(), []
    cache.listeners.append(lambda old, new: heard.append(new))

    play(cache, steps)

    assert cache.get(KEY) == (left and obj(left))
    assert len(heard) == changes


def test_a_list_drops_what_it_lacks_unless_that_is_newer_or_elsewhere():
    cache = Cache()
    for each in (obj(1, "listed"), obj(2, "gone"), obj(3, "other", "elsewhere")):
        cache.put(each)
    before = cache.mark()
    cache.put(obj(9, "newer"))

    cache.retain({("n", "listed")}, "n", 5, before)

    assert sorted(map(version_of, cache.all())) == [1, 3, 9]


@pytest.mark.parametrize(
    ("earlier", "meanwhile", "listed", "later", "left"),
    [
        pytest.param([90], [], 4, [], 4, id="an-edit-is-undone"),
        pytest.param([90], [], None, [], None, id="a-creation-is-undone"),
        pytest.param([-90], [], 4, [], 4, id="a-deletion-is-undone"),
        pytest.param([90], [], None, [6], 6, id="a-lost-name-is-used-again"),
        pytest.param([-90], [], 4, [-6, 7], 7, id="a-lost-deletion-is-forgotten"),
        pytest.param([90], [-90], None, [6], 6, id="a-read-finds-it-gone-first"),
        pytest.param([4], [6], 4, [], 6, id="a-write-during-the-list-stays"),
        pytest.param([4], [-4], 4, [], None, id="a-deletion-during-the-list-stays"),
        pytest.param([-3], [], None, [2], None, id="a-late-reply-revives-nothing"),
    ],
)
def test_a_list_replaces_what_was_known_before_it(earlier, meanwhile, listed, later, left):
    cache = Cache()
    play(cache, earlier)
    before = cache.mark()
    play(cache, meanwhile)

    if listed:
        cache.put(obj(listed), before)
    cache.retain([KEY] if listed else [], "", 5, before)
    play(cache, later)

    assert cache.get(KEY) == (left and obj(left))


def test_a_list_tells_listeners_only_of_differences_even_under_the_same_version():
    cache, heard = Cache(), []
    cache.put(obj(1))
    cache.listeners.append(lambda old, new: heard.append(new))

    for listed in (obj(1), obj(1, spec="other")):
        cache.put(listed, cache.mark())

    assert heard == [obj(1, spec="other")]


def test_a_listener_that_raises_stops_neither_the_cache_nor_other_listeners():
    cache, heard = Cache(), []
    cache.listeners += [lambda old, new: new["spec"], lambda old, new: heard.append(new)]

    cache.put(obj(1))

    assert heard == [cache.get(KEY)] == [obj(1)]


@pytest.mark.parametrize("seed", range(30))
def test_any_order_of_news_gives_the_same_cache_and_index(seed):
    dice, truth, news = random.Random(seed), {}, []
    for version in range(1, 60):
        name = dice.choice("abcdef")
        truth[name] = dice.choice([None, *(obj(version, name, group=g) for g in (None, "x", "y"))])
        news += [(name, version, truth[name])] * dice.randint(1, 2)
    dice.shuffle(news)
    cache = Cache()
    index = cache.index(lambda found: found["group"])

    for name, version, state in news:
        if state:
            cache.put(state)
        else:
            cache.remove(("n", name), version)

    assert {name: cache.get(("n", name)) for name in truth} == truth
    for group in "xy":
        expected = [found for found in truth.values() if found and found["group"] == group]
        assert sorted(index[group], key=version_of) == sorted(expected, key=version_of)


@pytest.mark.parametrize(
    ("old", "new", "patch"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1}}, {}),
        ({"a": {"b": 1, "c": 1}}, {"a": {"b": 1}}, {"a": {"c": None}}),
        ({"a": [1, 2]}, {"a": [1]}, {"a": [1]}),
        ({"a": 1}, {"a": {"b": 1}, "c": False}, {"a": {"b": 1}, "c": False}),
        ({}, {"a": None}, {}),
    ],
)
def test_a_merge_patch_holds_only_the_difference(old, new, patch):
    assert merge_patch(old, new) == patch


def owned(version, uid):
    made = obj(version)
    return made | {"metadata": made["metadata"] | {"uid": uid}}


def test_a_namesake_comes_as_a_deletion_and_a_creation():
    cache, heard = Cache(), []
    cache.put(first := owned(1, "first"))
    cache.listeners.append(lambda old, new: heard.append((old, new, cache.get(KEY))))

    cache.put(second := owned(2, "second"))

    assert heard == [(first, None, None), (None, second, second)]


@pytest.mark.parametrize(
    "end", [lambda c: c.remove(KEY, 2), lambda c: c.put(owned(3, "second")), Cache.close]
)
def test_a_memo_goes_with_its_object_and_not_with_a_version(end):
    cache, dropped = Cache(), []
    memo = cache.memo(str, dropped.append)
    cache.put(first := owned(1, "first"))
    memo[first] = "noted"
    cache.put(owned(2, "first"))
    assert memo.get(first) == "noted"

    end(cache)

    assert (memo.by_uid, dropped) == ({}, ["noted"])


def test_a_memo_keeps_nothing_for_an_object_that_went_meanwhile():
    memo = Cache().memo(str)

    memo[owned(1, "gone")] = "late"

    assert memo.by_uid == {}
