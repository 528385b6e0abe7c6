"""A worker's side of a store: reading cells against their checksums, and writing one shard."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from dsense.errors import StoreError
from dsense.places import remove, stamps
from dsense.stft import Stft
from dsense.storage import write_text
from dsense.store.description import LEDGER
from dsense.store.layout import VARIABLES, Layer, Recipes, Record, Row, cell_keys, checksum

if TYPE_CHECKING:
    import zarr

# What Zarr and Blosc raise on bytes that are not what they wrote. A failed read is no damage.
_UNDECODABLE = (IndexError, FileNotFoundError, RuntimeError, ValueError)
_CLAIM = f"{LEDGER}/claim"
_BUFFER_BYTES = 100e6


@dataclass(frozen=True, slots=True)
class StoredRow:
    """A row, its place in the store, and the checksum of each of its up-to-date cells."""

    index: int
    row: Row
    checksums: Mapping[Layer, int]


@dataclass(frozen=True)
class Cells:
    """`places` gives each layer's index along its variable's axis, if it has one."""

    path: Path
    stft: Stft
    rows_per_shard: int
    places: Mapping[Layer, tuple[int, ...]]
    _arrays: dict[str, "zarr.Array"] = field(default_factory=dict, repr=False, compare=False)

    def read(self, stored: StoredRow, layer: Layer) -> NDArray:
        """A cell without its padding: (frame, frequency) or (sample,)."""
        place = self.region(stored.index, layer, self.length(stored.row, layer))
        try:
            cell = np.asarray(self.array(layer)[place])
            if checksum(cell) == stored.checksums[layer]:
                return cell
        except _UNDECODABLE:
            pass
        raise StoreError(
            f"{self.path}: the {layer.title} for {stored.row.label} is missing or damaged. "
            f"Run `dsense extract --verify` to recompute it."
        )

    def region(self, rows: int | slice, layer: Layer, length: int | None = None) -> tuple:
        return (rows, *self.places[layer], slice(length))

    def length(self, row: Row, layer: Layer) -> int:
        return VARIABLES[layer.variable].cell_shape(self.stft, row.n_samples)[0]

    def claim(self) -> str:
        """A token for this run's `Shard`s, which ends all earlier ones'."""
        write_text(self.path / _CLAIM, token := uuid.uuid4().hex)
        return token

    def shard_name(self, shard: int, layer: Layer) -> str:
        """Its file's path in the store, by Zarr's default encoding of chunk keys."""
        rest = (0, 0) if VARIABLES[layer.variable].is_mask else (0,)
        return "/".join(map(str, (layer.variable, "c", shard, *self.places[layer], *rest)))

    def array(self, layer: Layer) -> "zarr.Array":
        if layer.variable not in self._arrays:
            from dsense.store.arrays import open_array  # a job with no store needs no Zarr

            self._arrays[layer.variable] = open_array(self.path / layer.variable)
        return self._arrays[layer.variable]


class Shard:
    """The rows that share a file in each layer. Two writers would lose each other's cells."""

    def __init__(
        self, cells: Cells, rows: Sequence[StoredRow], recipes: Recipes, claim: str
    ) -> None:
        self._cells, self._recipes, self._claim = cells, recipes, claim
        self._require_claim()
        self._buffer: dict[Layer, dict[int, NDArray]] = defaultdict(dict)
        self._buffered_bytes, self._number = 0, rows[0].index // cells.rows_per_shard
        self.records: dict[tuple[int, Layer], Record] = {}
        """Changes for the driver's ledger; complete after `flush`."""
        intact = {layer: self._empty_all_but_intact(rows, layer) for layer in cells.places}
        self.rows = [
            StoredRow(
                each.index,
                each.row,
                {
                    layer: sum
                    for layer, sum in each.checksums.items()
                    if each.index in intact[layer]
                },
            )
            for each in rows
        ]
        """The rows with their intact cells alone; every other cell is now NaN."""

    def put(self, stored: StoredRow, layer: Layer, cell: NDArray) -> None:
        self._buffer[layer][stored.index] = cell
        [key] = cell_keys([stored.row], layer, self._recipes)
        self.records[stored.index, layer] = Record(key, checksum(cell))
        self._buffered_bytes += cell.nbytes
        if self._buffered_bytes > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        self._require_claim()
        for layer, cells in self._buffer.items():
            array = self._cells.array(layer)
            along = 1 + len(self._cells.places[layer])
            for rows in _runs(cells):
                run = [cells[index] for index in range(rows.start, rows.stop)]
                # Whole chunks are written without first being read.
                piece = array.chunks[along]
                length = min(-(-max(map(len, run)) // piece) * piece, array.shape[along])
                padded = np.full((len(run), length, *run[0].shape[1:]), np.nan, np.float32)
                for target, cell in zip(padded, run, strict=True):
                    target[: len(cell)] = cell
                array[self._cells.region(rows, layer, length)] = padded
        self._buffer.clear()
        self._buffered_bytes = 0

    def stamps(self) -> dict[str, str]:
        """Of its files, by name; empty for one that does not exist."""
        names = [self._cells.shard_name(self._number, layer) for layer in self._cells.places]
        found = stamps(self._cells.path / name for name in names)
        return {name: found.get(self._cells.path / name, "") for name in names}

    def _require_claim(self) -> None:
        """A task can outlive its killed command, and meet the next one's."""
        if (self._cells.path / _CLAIM).read_text(encoding="utf-8") != self._claim:
            raise StoreError(f"{self._cells.path}: another dsense run has taken it over.")

    def _empty_all_but_intact(self, rows: Sequence[StoredRow], layer: Layer) -> set[int]:
        array, first = self._cells.array(layer), rows[0].index
        file = self._cells.path / self._cells.shard_name(self._number, layer)
        held: dict[int, NDArray] = {}
        if any(layer in each.checksums for each in rows) and file.exists():
            try:
                region = self._cells.region(slice(first, first + len(rows)), layer)
                held = dict(enumerate(np.asarray(array[region]), first))
            except _UNDECODABLE:
                held = {}
        intact = {
            each.index
            for each in rows
            if each.index in held
            and each.checksums.get(layer)
            == checksum(held[each.index][: self._cells.length(each.row, layer)])
        }
        others = [each.index for each in rows if each.index not in intact]
        self.records |= {(index, layer): Record(0, 0) for index in others}
        if not intact:
            remove(file)
        else:
            for run in _runs(index for index in others if not np.isnan(held[index]).all()):
                array[self._cells.region(run, layer)] = np.nan
        return intact


def _runs(indices: Iterable[int]) -> list[slice]:
    """The slices that cover consecutive stretches of `indices`."""
    groups = itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0])
    stretches = [[index for _, index in group] for _, group in groups]
    return [slice(stretch[0], stretch[-1] + 1) for stretch in stretches]
