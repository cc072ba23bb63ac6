import json
import random
import tracemalloc

import pytest

from sandkeeper.policies.size import Unread, size_faults
from sandkeeper.webhook import outline

SCALARS = [
    None,
    True,
    1,
    -2.5,
    "",
    '"',
    "\\",
    '\\"',
    "]}",
    "[{,",
    "\u00e9",
    "x" * 9000,
    "\\" * 5001,
]


def loads(data):
    return outline.loads(data, outline.OBJECT, lambda: None)


def any_value(chance, depth=0):
    kind = chance.choice([list, dict, None] if depth < 5 else [None])
    if kind is None:
        return chance.choice(SCALARS)
    items = [any_value(chance, depth + 1) for _ in range(chance.randrange(5))]
    return items if kind is list else {f"{chance.choice(SCALARS)}"[:9]: x for x in items}


@pytest.mark.parametrize("seed", range(3))
def test_what_is_within_the_limits_reads_as_json_does(seed):
    chance = random.Random(seed)
    for _ in range(60):
        obj = {"spec": {key: any_value(chance) for key in "abc"}, "padding": " " * 40_000}
        text = json.dumps(obj, indent=chance.choice([None, 1])).encode()

        assert loads(text) == obj
        with pytest.raises(ValueError):
            loads(text[: chance.randrange(len(text))])


@pytest.mark.parametrize(
    "part",
    [b"[" + b"{}," * 700_000 + b"1]", b"[" * 9000 + b"1" + b"]" * 9000],
    ids=["wide", "deep"],
)
def test_a_part_far_over_a_limit_is_compared_without_being_decoded(part):
    text = b'{"spec":{"env":%s,"ttl":{"seconds":5}}}' % part

    tracemalloc.start()
    obj = loads(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 1_000_000
    assert isinstance(obj["spec"]["env"], Unread)
    assert (obj["spec"]["ttl"], bool(size_faults(obj))) == ({"seconds": 5}, True)
    assert loads(text) == obj != loads(text.replace(b"1]", b"2]"))


def test_odd_bytes_and_numbers_are_read():
    text = b'{"metadata":{"managedFields":[{"a":"\xff"}]},"data":{"a":"\xff","b":1e999}}'

    assert loads(text)["data"] == {"a": "\ufffd", "b": float("inf")}
