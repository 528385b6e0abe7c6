"""A worker's side of a store: reading arrays against their checksums, and writing one shard."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import zarr
from numpy.typing import NDArray

from dsense.dsp.stft import Stft
from dsense.errors import StoreError
from dsense.fs.content import write_text
from dsense.fs.paths import remove, stamps
from dsense.inference.cache import BlockInfo, Layer, StoredBlock
from dsense.store.arrays import open_array
from dsense.store.layout import LEDGER, VARIABLES, LedgerEntry, Recipes, array_keys, checksum

# What Zarr and Blosc raise on bytes that are not what they wrote. A failed read is no damage.
_UNDECODABLE = (IndexError, FileNotFoundError, RuntimeError, ValueError)
_CLAIM = f"{LEDGER}/claim"
_BUFFER_BYTES = 100e6


@dataclass(frozen=True)
class ArrayReader:
    """Reads a store's arrays. `places` has each layer's index on its variable's axis, if any."""

    path: Path
    stft: Stft
    rows_per_shard: int
    places: Mapping[Layer, tuple[int, ...]]
    opening: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __call__(self, stored: StoredBlock, layer: Layer) -> NDArray:
        """A stored array without its padding: (frame, frequency) or (sample,)."""
        place = self.region(stored.index, layer, self.length(stored.info, layer))
        with suppress(*_UNDECODABLE):
            if checksum(values := np.asarray(self.array(layer)[place])) == stored.checksums[layer]:
                return values
        raise StoreError(
            f"{self.path}: the {layer.title} for {stored.info.label} is missing or damaged. "
            f"Run `dsense extract --verify` to recompute it."
        )

    def region(self, blocks: int | slice, layer: Layer, length: int | None = None) -> tuple:
        return (blocks, *self.places[layer], slice(length))

    def length(self, block: BlockInfo, layer: Layer) -> int:
        return VARIABLES[layer.variable].array_shape(self.stft, block.n_samples)[0]

    def claim(self) -> str:
        """A token for this run's `Shard`s, which ends all earlier ones'."""
        write_text(self.path / _CLAIM, token := uuid.uuid4().hex)
        return token

    def shard_name(self, shard: int, layer: Layer) -> str:
        """Its file's path in the store, by Zarr's default encoding of chunk keys."""
        rest = (0, 0) if VARIABLES[layer.variable].is_mask else (0,)
        return "/".join(map(str, (layer.variable, "c", shard, *self.places[layer], *rest)))

    def array(self, layer: Layer) -> zarr.Array:
        return open_array(self.path / layer.variable, self.opening)


class Shard:
    """The blocks that share a file in each layer. Two writers would lose each other's arrays.

    `blocks` have only their intact arrays: opening the shard sets every other one to NaN.
    `entries` are the changes for the ledger, and are complete after `flush`.
    """

    def __init__(
        self, reader: ArrayReader, blocks: Sequence[StoredBlock], recipes: Recipes, claim: str
    ) -> None:
        self._reader, self._recipes, self._claim = reader, recipes, claim
        self._require_claim()
        self._buffer: dict[Layer, dict[int, NDArray]] = defaultdict(dict)
        self._buffered_bytes, self._number = 0, blocks[0].index // reader.rows_per_shard
        self.entries: dict[tuple[int, Layer], LedgerEntry] = {}
        intact = {layer: self._empty_all_but_intact(blocks, layer) for layer in reader.places}
        self.blocks = [
            replace(x, checksums={k: v for k, v in x.checksums.items() if x.index in intact[k]})
            for x in blocks
        ]

    def put(self, stored: StoredBlock, layer: Layer, values: NDArray) -> None:
        self._buffer[layer][stored.index] = values
        [key] = array_keys([stored.info], layer, self._recipes)
        self.entries[stored.index, layer] = LedgerEntry(key, checksum(values))
        self._buffered_bytes += values.nbytes
        if self._buffered_bytes > _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        self._require_claim()
        for layer, by_index in self._buffer.items():
            array, along = self._reader.array(layer), 1 + len(self._reader.places[layer])
            for span in _runs(by_index):
                run = [by_index[index] for index in range(span.start, span.stop)]
                # Whole chunks are written without first being read.
                piece = array.chunks[along]
                length = min(-(-max(map(len, run)) // piece) * piece, array.shape[along])
                padded = np.full((len(run), length, *run[0].shape[1:]), np.nan, np.float32)
                for target, values in zip(padded, run, strict=True):
                    target[: len(values)] = values
                array[self._reader.region(span, layer, length)] = padded
        self._buffer.clear()
        self._buffered_bytes = 0

    def stamps(self) -> dict[str, str]:
        """Of those of its files that exist, by their names in the store."""
        root, shard_name = self._reader.path, self._reader.shard_name
        names = {root / (name := shard_name(self._number, x)): name for x in self._reader.places}
        return {names[path]: each for path, each in stamps(names).items()}

    def _require_claim(self) -> None:
        """A task can outlive its killed command, and meet the next one's."""
        if (self._reader.path / _CLAIM).read_text(encoding="utf-8") != self._claim:
            raise StoreError(f"{self._reader.path}: another dsense run has taken it over.")

    def _empty_all_but_intact(self, blocks: Sequence[StoredBlock], layer: Layer) -> set[int]:
        array, first = self._reader.array(layer), blocks[0].index
        file = self._reader.path / self._reader.shard_name(self._number, layer)
        held: dict[int, NDArray] = {}
        if any(layer in each.checksums for each in blocks) and file.exists():
            try:
                region = self._reader.region(slice(first, first + len(blocks)), layer)
                held = dict(enumerate(np.asarray(array[region]), first))
            except _UNDECODABLE:
                held = {}
        intact = {
            each.index
            for each in blocks
            if each.index in held
            and each.checksums.get(layer)
            == checksum(held[each.index][: self._reader.length(each.info, layer)])
        }
        others = [each.index for each in blocks if each.index not in intact]
        self.entries |= {(index, layer): LedgerEntry(0, 0) for index in others}
        if not intact:
            remove(file)
        else:
            for run in _runs(index for index in others if not np.isnan(held[index]).all()):
                array[self._reader.region(run, layer)] = np.nan
        return intact


def _runs(indices: Iterable[int]) -> list[slice]:
    """The slices that cover consecutive stretches of `indices`."""
    groups = itertools.groupby(enumerate(sorted(indices)), lambda pair: pair[1] - pair[0])
    stretches = [[index for _, index in group] for _, group in groups]
    return [slice(stretch[0], stretch[-1] + 1) for stretch in stretches]
