"""The coordinates that follow from a store's blocks and its description."""

import math
import re
from collections.abc import Container, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from dsense.fs.tables import number_in
from dsense.inference.cache import BlockInfo
from dsense.store.description import Description


def derived_coordinates(
    blocks: Sequence[BlockInfo], described: Description
) -> dict[str, tuple[str, NDArray, dict[str, str]]]:
    """Each coordinate's dimension, values and attributes."""
    stft = described.stft
    by_block = {
        "start_frame": np.array([block.start_sample // stft.hop_samples for block in blocks]),
        "n_frames": np.array([stft.count_frames(block.n_samples) for block in blocks]),
    } | {
        name: typed([block.columns.get(column, "") for block in blocks])
        for column, name in described.columns.items()
    }
    times = stft.times_seconds(stft.count_frames(described.longest_samples))
    return {
        **{axis: (axis, text_array(x), {}) for axis, x in described.labels.items()},
        "frequency": ("frequency", stft.frequencies_hz, {"units": "Hz"}),
        "time": ("frame", times, {"units": "s"}),
        **{name: ("utterance", values, {}) for name, values in by_block.items()},
    }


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
    numbers = {cell: number_in(cell) for cell in set(cells) - {""}}
    if not numbers or any(map(math.isnan, numbers.values())):
        return text_array(cells)
    return np.array([numbers.get(cell, math.nan) for cell in cells])


def text_array(cells: Iterable[str]) -> NDArray:
    """Variable-width strings: fixed-width ones would cut a longer name that is added later."""
    return np.array(list(cells), np.dtypes.StringDType())
