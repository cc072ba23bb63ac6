"""Times as Unix seconds, and their text forms. Stored times are whole seconds."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache

MAX_SECONDS = 315_360_000  # ten years
_LAST_SECOND = 253_402_300_799  # the end of the year 9999
# Parsed times are cached, and workloads supply some of them.
_LONGEST_TIME = 64
_UNITS = (86400, 3600, 60, 1)
_DURATION = re.compile(r"(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+)s)?", re.ASCII)


@lru_cache(maxsize=4096)
def parse_time(text: str) -> float:
    """Read an RFC 3339 time. Raises ValueError, also if it could mean more than one instant."""
    moment = datetime.fromisoformat(text.upper())
    if moment.tzinfo is None:
        raise ValueError("it has no time zone")
    return moment.timestamp()


def read_time(text: object) -> float | None:
    """Read a time that may be absent or malformed."""
    try:
        return parse_time(text) if isinstance(text, str) and len(text) <= _LONGEST_TIME else None
    except ValueError:
        return None


def format_time(at: float) -> str:
    return _format_second(min(max(math.floor(at), 0), _LAST_SECOND))


@lru_cache(maxsize=1024)
def _format_second(at: int) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def format_precise(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_duration(text: str) -> int:
    """Read `4600`, `90m` or `1h30m` as seconds. Raises ValueError, which names the fix."""
    text = text.strip()
    # A capital M could mean months, so it is the one unit whose case matters.
    plain = text.translate(str.maketrans("DHS", "dhs"))
    match = _DURATION.fullmatch(plain + "s" if plain.isdecimal() else plain)
    if match is None or not 0 < len(text) <= 32:
        raise ValueError('write whole seconds, or units among d, h, m and s, such as "1h30m"')
    seconds = sum(
        int(count or 0) * unit for count, unit in zip(match.groups(), _UNITS, strict=True)
    )
    if not 1 <= seconds <= MAX_SECONDS:
        raise ValueError(f"write a duration from 1 to {MAX_SECONDS} seconds")
    return seconds
