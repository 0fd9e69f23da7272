"""How much two texts share at their ends. rapidfuzz can tell too, but replay would start later for loading it."""

from __future__ import annotations

from collections.abc import Callable


def common_ends[Text: (str, bytes)](one: Text, other: Text) -> tuple[int, int]:
    """How many characters they share at their start, and how many more at their end."""
    head = _longest(min(len(one), len(other)), lambda done, size: one[done:size] == other[done:size])
    one, other = one[head:], other[head:]
    return head, _longest(min(len(one), len(other)), lambda _, size: one[-size:] == other[-size:])


def _longest(most: int, agree: Callable[[int, int], bool]) -> int:
    """A binary search, so that characters are compared in runs. `agree` is told how many are known to."""
    least = 0
    while least < most:
        middle = (least + most + 1) // 2
        least, most = (middle, most) if agree(least, middle) else (least, middle - 1)
    return least
