"""Remembers the last few thousand things, so that each is reported once."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

_REMEMBERED = 4096


class Recent:
    def __init__(self) -> None:
        self._seen: OrderedDict[int, None] = OrderedDict()

    def is_new(self, names: Iterable[Hashable]) -> bool:
        """Whether a thing is known under none of its names. From now on it is, under all."""
        hashes = dict.fromkeys(map(hash, names))
        new = self._seen.keys().isdisjoint(hashes)
        self._seen.update(hashes)
        while len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return new
