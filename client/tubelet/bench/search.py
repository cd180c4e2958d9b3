"""Finds the most cameras that pass, in few trials."""

from collections.abc import Callable

_PRECISION = 0.05


def most_cameras(passes: Callable[[int], bool]) -> int:
    """Double until a trial fails, then bisect. The answer has passed a trial, or is 0.

    It stops within 5% of a failure: trials near the limit differ by more than that.
    """
    good, bad = 0, 1
    while passes(bad):
        good, bad = bad, 2 * bad
    while bad - good > max(1, _PRECISION * good):
        middle = (good + bad) // 2
        good, bad = (middle, bad) if passes(middle) else (good, middle)
    return good
