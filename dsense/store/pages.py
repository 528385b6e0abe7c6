"""A page of a store: consecutive blocks, and the ledger of their finished arrays."""

import time
from collections import defaultdict
from collections.abc import Container, Mapping

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.alignment import Correction
from dsense.fs.content import digest
from dsense.fs.locks import require_held
from dsense.inference.cache import Layer, StoredBlock
from dsense.store import layout
from dsense.store.arrays import Arrays
from dsense.store.coordinates import FIELD_ARRAYS, blocks_in, derived_values
from dsense.store.description import Description
from dsense.store.layout import CORRECTIONS, LEDGER, LedgerEntry, Recipes, array_keys
from dsense.store.shards import ArrayReader, ShardStamps

_SAVE_EVERY_SECONDS = 1.0


class Page:
    """`blocks` are those at `rows` of the store. Every index here counts from the store's start."""

    def __init__(
        self, arrays: Arrays, description: Description, reader: ArrayReader, rows: range
    ) -> None:
        self._arrays, self._description, self._reader, self.rows = arrays, description, reader, rows
        self.blocks = blocks_in({name: arrays.read(name, rows) for name in FIELD_ARRAYS.values()})
        if len(self.blocks) < len(rows) or not all(x.label and x.n_samples for x in self.blocks):
            raise ValueError("rows are missing")  # a lost chunk reads as blanks
        self._tables = {name: arrays.read(name, rows) for name in description.tables}
        self._unsaved, self._saved_at = defaultdict[int, set[str]](set), time.monotonic()

    def rows_of(self, shard: int) -> range:
        size = self._description.rows_per_shard
        return self.rows[shard * size - self.rows.start :][:size]

    def stored_blocks(
        self, recipes: Recipes | None = None, rows: range | None = None
    ) -> list[StoredBlock]:
        """Every block, or those at `rows`, with the checksums of its up-to-date arrays.

        Given `recipes`, a layer that they name counts only if it was made by the same recipe.
        """
        span, wanted = self._span(rows or self.rows), self._description.recipes_with(recipes or {})
        blocks = self.blocks[span]
        checksums: list[dict[Layer, int]] = [{} for _ in blocks]
        for layer in self._reader.places:
            entries, keys = self._entries(layer)[span].tolist(), array_keys(blocks, layer, wanted)
            for own, (key, checksum), right in zip(checksums, entries, keys, strict=False):
                if key and key == right:
                    own[layer] = checksum
        parts = zip(self.rows[span], blocks, checksums, strict=True)
        return [StoredBlock(*each, self._reader) for each in parts]

    def unfinished(self, layers: Container[Layer], given: Container[int]) -> list[int]:
        """The blocks with a stale array, and those among `given` that lack one of `layers`."""
        is_given = np.array([row in given for row in self.rows])
        is_due = np.zeros(len(self.rows), bool)
        for layer in self._reader.places:
            keys = self._entries(layer)[:, 0]
            right = np.array(array_keys(self.blocks, layer, self._description.recipes), np.uint64)
            is_due |= (keys != right) & ((keys != 0) | (is_given & (layer in layers)))
        return (self.rows.start + np.flatnonzero(is_due)).tolist()

    def shard_key(self, shard: int, stamps: ShardStamps) -> str:
        """While this holds, a shard that was found whole still is."""
        span = self._span(self.rows_of(shard))
        return digest([self._entries(x)[span].tolist() for x in self._reader.places], stamps)

    def damaged_coordinates(self) -> list[str]:
        """Of those that follow from the blocks."""
        arrays, described = self._arrays, self._description
        dtypes = {name: arrays.dtype(name) for name in described.columns.values()}
        values = derived_values(self.blocks, described, dtypes)
        return [name for name, x in values.items() if not arrays.holds(name, self.rows.start, x)]

    def record(
        self,
        entries: Mapping[tuple[int, Layer], LedgerEntry],
        corrections: Mapping[tuple[int, str], Correction],
    ) -> None:
        """Note the arrays that a worker has written or emptied, and its corrections to members."""
        for (row, layer), entry in entries.items():
            values: dict[str, object] = {f"{LEDGER}/{layer.variable}": entry}
            if layer.variable == "mask":
                found = corrections.get((row, str(layer.label))) if entry.key else None
                values |= {name: getattr(found, name, np.nan) for name in CORRECTIONS}
            for name, value in values.items():
                self._tables[name][(row - self.rows.start, *self._reader.places[layer])] = value
            self._unsaved[row - row % layout.ROWS_PER_LEDGER_CHUNK].update(values)
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self.save()

    def save(self) -> None:
        require_held()
        for first, names in self._unsaved.items():
            span = self._span(range(first, first + layout.ROWS_PER_LEDGER_CHUNK))
            # The ledger goes last: an array that it calls finished has everything else saved.
            for step in (names & CORRECTIONS.keys(), names - CORRECTIONS.keys()):
                self._arrays.write(first, {name: self._tables[name][span] for name in step})
        self._unsaved.clear()
        self._saved_at = time.monotonic()

    def _entries(self, layer: Layer) -> NDArray:
        """(block, 2): keys and checksums."""
        table, place = self._tables[f"{LEDGER}/{layer.variable}"], self._reader.places[layer]
        return table[:, place[0]] if place else table

    def _span(self, rows: range) -> slice:
        return slice(rows.start - self.rows.start, rows.stop - self.rows.start)
