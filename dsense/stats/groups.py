"""Dividing recordings by a manifest's column."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLANK = "(blank)"
_MOST_NUMBERS, _RANGES = 12, 8


class Group(NamedTuple):
    """`members` are indices. `place` is where it stands on a scale, if it is on one."""

    label: str
    members: NDArray
    place: float | None = None


def grouped(cells: Sequence[str], *, may_be_scale: bool) -> list[Group]:
    """Letter case makes no difference. On a scale, many different numbers make a few ranges."""
    by_text = defaultdict[str, list[int]](list)
    for index, cell in enumerate(cells):
        by_text[cell.casefold()].append(index)
    numbers = np.array([_number(cell) for cell in cells])
    is_placed = np.isfinite(numbers)
    is_scale = may_be_scale and is_placed.sum() > sum(map(bool, cells)) / 2
    others = [
        Group(cells[members[0]] or BLANK, np.array(members))
        for _, members in sorted(by_text.items(), key=lambda each: (not each[0], each[0]))
        if not (is_scale and is_placed[members[0]])
    ]
    return _on_a_scale(numbers, is_placed) + others if is_scale else others


def _on_a_scale(numbers: NDArray, is_placed: NDArray) -> list[Group]:
    starts = np.unique(numbers[is_placed])
    if len(starts) > _MOST_NUMBERS:
        shares = np.arange(_RANGES) / _RANGES
        starts = np.unique(np.quantile(numbers[is_placed], shares, method="higher"))
    ranges, groups = np.searchsorted(starts, numbers, side="right") - 1, []
    for each in range(len(starts)):
        own = numbers[members := np.flatnonzero(is_placed & (ranges == each))]
        ends = dict.fromkeys(f"{end:z.12g}" for end in (own.min(), own.max()))
        groups.append(Group(" to ".join(ends), members, float(own.mean())))
    return groups


def _number(cell: str) -> float:
    if "_" in cell:  # Python would read 1_12 as 112
        return math.nan
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))  # as spreadsheets may
    except ValueError:
        return math.nan
