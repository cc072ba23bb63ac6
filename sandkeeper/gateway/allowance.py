"""How many decisions nginx may remember.

Each is a file in memory for up to 13 s, and a caller can make every request a new decision by
varying a header. Past the allowance, requests are still served, but Python is asked for each.
"""

from collections import Counter

from sandkeeper.policies.gateway.requests import Request

_PAGE = 4096
_PAGES, _PAGES_EACH = 1024, 32  # a second: in all, and for each Sandbox


class CacheAllowance:
    def __init__(self) -> None:
        self._second, self._total = 0, 0
        self._taken: Counter[str] = Counter()

    def take(self, sandbox_uid: str, request: Request, now: float) -> bool:
        if int(now) != self._second:
            self._second, self._total, self._taken = int(now), 0, Counter()
        # The file holds the request's headers, and about 1 KiB more.
        pages = (sum(map(len, vars(request).values())) + 1024) // _PAGE + 1
        if self._total + pages > _PAGES or self._taken[sandbox_uid] + pages > _PAGES_EACH:
            return False
        self._total += pages
        self._taken[sandbox_uid] += pages
        return True
