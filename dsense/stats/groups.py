"""Grouping recordings by the values in a column of the manifest."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.fs.tables import number_in

BLANK = "(blank)"
_MOST_NUMBERS, _RANGES = 12, 8


class Group(NamedTuple):
    """The (recording,) `indices` of one group. A group of numbers also has their `mean`."""

    label: str
    indices: NDArray
    mean: float | None = None


def grouped(cells: Sequence[str], *, may_be_scale: bool) -> list[Group]:
    """Group equal cells, ignoring letter case.

    With `may_be_scale`, a column of mostly numbers is sorted by value. If it has more than 12
    different numbers, they are put in 8 ranges of about equal counts.
    """
    by_text = defaultdict[str, list[int]](list)
    for index, cell in enumerate(cells):
        by_text[cell.casefold()].append(index)
    numbers = np.array([number_in(cell, loosely=True) for cell in cells], float)
    is_number = np.isfinite(numbers)
    is_scale = may_be_scale and is_number.sum() > sum(map(bool, cells)) / 2
    others = [
        Group(cells[indices[0]] or BLANK, np.array(indices))
        for _, indices in sorted(by_text.items(), key=lambda each: (not each[0], each[0]))
        if not (is_scale and is_number[indices[0]])
    ]
    return _by_number(numbers, is_number) + others if is_scale else others


def _by_number(numbers: NDArray, is_number: NDArray) -> list[Group]:
    starts = np.unique(numbers[is_number])
    if len(starts) > _MOST_NUMBERS:
        shares = np.arange(_RANGES) / _RANGES
        starts = np.unique(np.quantile(numbers[is_number], shares, method="higher"))
    ranges, groups = np.searchsorted(starts, numbers, side="right") - 1, []
    for each in range(len(starts)):
        own = numbers[indices := np.flatnonzero(is_number & (ranges == each))]
        ends = dict.fromkeys(f"{end:z.12g}" for end in (own.min(), own.max()))
        groups.append(Group(" to ".join(ends), indices, float(own.mean())))
    return groups
