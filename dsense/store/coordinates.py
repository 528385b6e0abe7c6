"""A store's coordinates: their names and types, and the values that follow from the blocks."""

import functools
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dsense.fs.tables import number_in
from dsense.inference.cache import BlockInfo
from dsense.store.description import Description
from dsense.store.layout import CORRECTIONS, LEDGER, VARIABLES

# Variable-width strings: fixed-width ones would cut a longer name that is added later.
_TEXT, _INTEGER = np.dtypes.StringDType(), np.dtype("int64")
_FIELDS = ("recording", "channel", "start_sample", "n_samples", "listed")
_MAPPINGS = ("columns", "member_files")  # kept as JSON
_FRAMES = ("start_frame", "n_frames")
_UNITS = {"frequency": "Hz", "time": "s"}

FIELD_ARRAYS = {
    "label": "utterance",
    **{name: name for name in _FIELDS},
    **{name: f"{LEDGER}/{name}" for name in ("noisy_digest", "clean_digest", "columns")},
    "fingerprint": f"{LEDGER}/speech",
    "member_files": f"{LEDGER}/premade",
}
"""The array that holds each field of `BlockInfo`."""

OWN_NAMES = {
    *VARIABLES,
    *CORRECTIONS,
    *(name for variable in VARIABLES.values() for name in variable.dimensions),
    *(*_FIELDS, *_FRAMES, *_UNITS, LEDGER),
}

CellKinds = dict[str, list[str]]
"""For each manifest column of some blocks, which it has of "blank", "int", "float" and "text"."""


class Coordinate(NamedTuple):
    dimension: str
    size: int
    dtype: np.dtype
    units: str = ""


def block_arrays(described: Description) -> list[str]:
    """The names of the arrays that have one value for each block."""
    return [*FIELD_ARRAYS.values(), *_FRAMES, *described.columns.values()]


def coordinates(described: Description, kinds: Sequence[CellKinds]) -> dict[str, Coordinate]:
    """Every one-dimensional array, given the `kinds` of each page."""
    dtypes = {name: _field_dtype(field) for field, name in FIELD_ARRAYS.items()}
    dtypes |= dict.fromkeys(_FRAMES, _INTEGER)
    for column, name in described.columns.items():
        dtypes[name] = _column_dtype({x for page in kinds for x in page.get(column, ["blank"])})
    return {name: Coordinate("utterance", described.n_rows, x) for name, x in dtypes.items()} | {
        name: Coordinate("frame" if name == "time" else name, len(x), x.dtype, _UNITS.get(name, ""))
        for name, x in axis_values(described).items()
    }


def axis_values(described: Description) -> dict[str, NDArray]:
    """The coordinates that do not run along `utterance`."""
    stft = described.stft
    return {
        **{axis: np.array(labels, _TEXT) for axis, labels in described.labels.items()},
        "frequency": stft.frequencies_hz,
        "time": stft.times_seconds(stft.count_frames(described.longest_samples)),
    }


def field_values(blocks: Sequence[BlockInfo]) -> dict[str, NDArray]:
    """The (block,) values of `FIELD_ARRAYS`, by array."""
    arrays = {}
    for field, name in FIELD_ARRAYS.items():
        values = [getattr(block, field) for block in blocks]
        values = list(map(json.dumps, values)) if field in _MAPPINGS else values
        arrays[name] = np.array(values, _field_dtype(field))
    return arrays


def blocks_in(arrays: Mapping[str, NDArray]) -> list[BlockInfo]:
    """Invert `field_values`."""
    fields = {field: arrays[name].tolist() for field, name in FIELD_ARRAYS.items()}
    fields |= {x: list(map(functools.cache(json.loads), fields[x])) for x in _MAPPINGS}
    return list(map(BlockInfo, *(fields[name] for name in BlockInfo.__annotations__)))


def derived_values(
    blocks: Sequence[BlockInfo], described: Description, dtypes: Mapping[str, np.dtype | None]
) -> dict[str, NDArray]:
    """The (block,) coordinates that follow from the fields. `dtypes` are the columns', by name."""
    stft = described.stft
    values = {
        "start_frame": np.array([block.start_sample // stft.hop_samples for block in blocks]),
        "n_frames": np.array([stft.count_frames(block.n_samples) for block in blocks]),
    }
    for column, name in described.columns.items():
        cells = [block.columns.get(column, "") for block in blocks]
        is_text = isinstance(dtypes[name], np.dtypes.StringDType)
        numbers = map(functools.cache(number_in), cells)
        values[name] = np.array(cells, _TEXT) if is_text else np.array(list(numbers))
    return values


def cell_kinds(blocks: Sequence[BlockInfo]) -> CellKinds:
    cells = defaultdict[str, list[str]](list)
    for block in blocks:
        for column, cell in block.columns.items():
            cells[column].append(cell)
    return {
        column: sorted(set(map(_kind, {*its, ""} if len(its) < len(blocks) else {*its})))
        for column, its in cells.items()
    }


def coordinate_names(columns: Iterable[str]) -> dict[str, str]:
    """For each column, a name that Zarr and xarray accept and that nothing else has."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"(?:[^\w-]|_)+", "_", column).strip("_")[:100] or "column"
        while name in OWN_NAMES or name in names.values():
            name = f"manifest_{name}"
        names[column] = name
    return names


def _kind(cell: str) -> str:
    if not cell:
        return "blank"
    number = number_in(cell)
    return "text" if math.isnan(number) else "int" if isinstance(number, int) else "float"


def _column_dtype(kinds: set[str]) -> np.dtype:
    """Numbers, with NaN for blanks, if every filled cell is one. Otherwise text."""
    if "text" in kinds or kinds == {"blank"}:
        return _TEXT
    return _INTEGER if kinds == {"int"} else np.dtype("float64")


def _field_dtype(field: str) -> np.dtype:
    dtypes: dict[type, np.dtype] = {int: _INTEGER, bool: np.dtype(bool)}
    return dtypes.get(BlockInfo.__annotations__[field], _TEXT)
