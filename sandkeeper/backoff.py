"""How long to wait before the next try."""


def backoff(failures: int, first: float, longest: float) -> float:
    """`first` after one failure, and twice as long after each further one."""
    return min(first * 2.0 ** min(failures - 1, 30), longest)
