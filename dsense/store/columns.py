"""Manifest columns as coordinates."""

import re
from collections.abc import Container, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.tables import is_number


def coordinate_names(columns: Iterable[str], taken: Container[str]) -> dict[str, str]:
    """For each column, a name that Zarr and xarray accept and that nothing else has."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"(?:[^\w-]|_)+", "_", column).strip("_")[:100] or "column"
        while name in taken or name in names.values():
            name = f"manifest_{name}"
        names[column] = name
    return names


def typed(cells: Sequence[str]) -> NDArray:
    """(utterance,) numbers, with NaN for blanks, if every filled cell is one; otherwise text."""
    filled = set(cells) - {""}
    if not filled or not all(map(is_number, filled - {"inf", "-inf"})):
        return text_array(cells)
    if all(cell.lstrip("-").isdigit() for cell in cells):
        return np.array([int(cell) for cell in cells], np.int64)
    return np.array([float(cell or "nan") for cell in cells])


def text_array(cells: Iterable[str]) -> NDArray:
    """Variable-width strings: fixed-width ones would cut a longer name that is added later."""
    return np.array(list(cells), np.dtypes.StringDType())
