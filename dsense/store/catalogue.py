"""The command's side of a store: its blocks, its layers and the ledger of finished arrays."""

import json
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.dsp.alignment import Correction
from dsense.dsp.stft import Stft
from dsense.errors import StoreError
from dsense.fs.content import digest, write_text
from dsense.fs.locks import require_held, sole_writer
from dsense.fs.paths import remove
from dsense.inference.cache import BlockInfo, Layer, StoredBlock
from dsense.pipeline import Pipeline
from dsense.store.arrays import LEDGER_CHUNK_ROWS, Arrays
from dsense.store.coordinates import coordinate_names, derived_coordinates, text_array
from dsense.store.description import Description, check_destination, describe
from dsense.store.layout import CORRECTIONS, LEDGER, VARIABLES, LedgerEntry, Recipes, array_keys
from dsense.store.metadata import damaged_metadata, keep_spare_metadata, restore_metadata
from dsense.store.shards import ArrayReader

LOCK = f"{LEDGER}/lock"
REPAIR = "Run `dsense extract` again to repair it."
_UPDATING = f"{LEDGER}/updating"
_SAVE_EVERY_SECONDS = 1.0
_BLOCK_COORDINATES = ("recording", "channel", "start_sample", "n_samples", "listed")
_BLOCK_MAPPINGS = ("columns", "member_files")  # kept as JSON
_BLOCK_ARRAYS = {
    "label": "utterance",
    **{name: name for name in _BLOCK_COORDINATES},
    **{name: f"{LEDGER}/{name}" for name in ("noisy_digest", "clean_digest", "columns")},
    "fingerprint": f"{LEDGER}/speech",
    "member_files": f"{LEDGER}/premade",
}
_OWN_NAMES = {
    *VARIABLES,
    *CORRECTIONS,
    *(name for variable in VARIABLES.values() for name in variable.dimensions),
    *_BLOCK_COORDINATES,
    *(LEDGER, "start_frame", "n_frames", "time"),
}


class Store:
    def __init__(self, path: Path) -> None:
        description = describe(path)
        if description is None:
            raise StoreError(f"{path}: not a store. Make one with `dsense extract`.")
        self.path, self.description = path.absolute(), description
        self.state = self.scratch = self.path / LEDGER
        try:
            self._arrays = Arrays(self.path)
            self.blocks = self._read_blocks()
            self._read_records()
            for name in description.variables:
                self._arrays[name]  # opened only to find damaged metadata here
        except (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError) as error:
            for file in damaged_files(path):
                raise StoreError(f"{path / file}: damaged. {REPAIR}") from None
            raise StoreError(
                f"{path}: its bookkeeping is damaged ({error}). Extract into a new store."
            ) from None
        self._unsaved: set[tuple[str, int]] = set()
        self._saved_at = time.monotonic()

    @classmethod
    @contextmanager
    def writing(cls, path: Path, stft: Stft) -> Iterator["Store"]:
        """Open or create a store, as its only driver."""
        check_destination(path, stft)
        with sole_writer(path, path / LOCK):
            if describe(path) is None:
                Arrays.create(path, Description(stft=stft))
            restore_metadata(path, _own_names(path))
            keep_spare_metadata(path)
            store = cls(path)
            try:
                yield store
            finally:
                store.save_records()

    def stored_blocks(
        self, recipes: Recipes | None = None, indices: range | None = None
    ) -> list[StoredBlock]:
        """Every block, or those at `indices`, with the checksums of its up-to-date arrays.

        Given `recipes`, a layer that they name counts only if it was made by the same recipe.
        """
        span = slice(None) if indices is None else slice(indices.start, indices.stop)
        blocks, wanted = self.blocks[span], _merged(self.description.recipes, recipes or {})
        checksums: list[dict[Layer, int]] = [{} for _ in blocks]
        for layer in self._places:
            records, keys = self._records(layer)[span].tolist(), array_keys(blocks, layer, wanted)
            for own, (key, checksum), right in zip(checksums, records, keys, strict=False):
                if key and key == right:
                    own[layer] = checksum
        parts = zip(range(len(self.blocks))[span], blocks, checksums, strict=True)
        return [StoredBlock(*each, self.reader) for each in parts]

    def unfinished(self, layers: Container[Layer], labels: Container[str]) -> list[int]:
        """The blocks with a stale array, and those among `labels` that lack one of `layers`."""
        is_given = np.array([block.label in labels for block in self.blocks])
        is_due = np.zeros(len(self.blocks), bool)
        for layer in self._places:
            keys = self._records(layer)[: len(self.blocks), 0]
            right = np.array(array_keys(self.blocks, layer, self.description.recipes), np.uint64)
            is_due |= (keys != right) & ((keys != 0) | (is_given & (layer in layers)))
        return np.flatnonzero(is_due).tolist()

    def shard_key(self, shard: int, stamps: Mapping[str, str]) -> str:
        """While this holds, a shard that was found whole still is. `stamps` are its files'."""
        size, files = self.description.rows_per_shard, self.reader.shard_name
        entries = [self._records(layer)[shard * size :][:size].tolist() for layer in self._places]
        return digest(entries, [stamps.get(files(shard, layer)) for layer in self._places])

    def _records(self, layer: Layer) -> NDArray:
        """(block, 2): keys and checksums."""
        table, place = self._tables[f"{LEDGER}/{layer.variable}"], self._places[layer]
        return table[:, place[0]] if place else table

    def update(
        self,
        blocks: Sequence[BlockInfo],
        layers: Iterable[Layer],
        recipes: Recipes,
        pipeline: Pipeline,
        *,
        only_add: bool,
    ) -> None:
        """Make room for `blocks` in `layers`.

        Unless `only_add`, other blocks become unlisted, and `pipeline` becomes the store's own.
        """
        known, given = (
            {block.label: block for block in self.blocks},
            {block.label for block in blocks},
        )
        for label in () if only_add else known.keys() - given:
            known[label] = replace(known[label], listed=False)
        for block in blocks:
            known[block.label] = _succeeding(known.get(block.label), block)
        old_blocks, self.blocks, old = self.blocks, list(known.values()), self.description
        names = dict.fromkeys(name for block in self.blocks for name in block.columns)
        keeps_pipeline = only_add and old.pipeline
        self.description = Description(
            stft=old.stft,
            rows_per_shard=old.rows_per_shard,
            n_rows=len(self.blocks),
            longest_samples=max(old.longest_samples, *(block.n_samples for block in blocks)),
            variables=_union(old.variables, (layer.variable for layer in layers)),
            labels=old.labels
            | {axis: _union(old.labels.get(axis, []), new) for axis, new in recipes.items()},
            recipes=_merged(old.recipes, recipes),
            columns=coordinate_names(names, _OWN_NAMES),
            pipeline_name=old.pipeline_name if keeps_pipeline else pipeline.name,
            pipeline=old.pipeline if keeps_pipeline else pipeline.tables(),
        )
        is_same = self.description == old and all(map(_is_same, self.blocks, old_blocks))
        if is_same and not self.damaged_coordinates():
            return
        write_text(marker := self.path / _UPDATING, "")
        for name in set(old.columns.values()) - set(self.description.columns.values()):
            self._arrays.delete(name)
        for name in self.description.variables:
            self._arrays.fit_variable(name, self.description)
        for name in CORRECTIONS:
            self._arrays.fit_corrections(name, self.description)
        self._arrays.publish(self.description, self._write_coordinates())
        remove(marker)
        self._read_records()

    def record(
        self,
        records: Mapping[tuple[int, Layer], LedgerEntry],
        corrections: Mapping[tuple[int, str], Correction],
    ) -> None:
        """Note the arrays that a worker has written or emptied, and its corrections to members."""
        for (index, layer), record in records.items():
            self._tables[f"{LEDGER}/{layer.variable}"][(index, *self._places[layer])] = record
            self._unsaved.add((f"{LEDGER}/{layer.variable}", index // LEDGER_CHUNK_ROWS))
            if layer.variable == "mask":
                found = corrections.get((index, str(layer.label))) if record.key else None
                for name in CORRECTIONS:
                    value = getattr(found, name, np.nan)
                    self._tables[name][(index, *self._places[layer])] = value
                    self._unsaved.add((name, index // LEDGER_CHUNK_ROWS))
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self.save_records()

    def damaged_coordinates(self) -> list[str]:
        """Of those that follow from the blocks. A lost chunk would read as zeros."""
        if (self.path / _UPDATING).exists():
            return ["utterance"]
        damaged = []
        for name, (_, values, _) in (
            derived_coordinates(self.blocks, self.description).items() if self.blocks else ()
        ):
            try:
                np.testing.assert_array_equal(self._arrays.read(name), values)
            except (AssertionError, KeyError, RuntimeError, ValueError):
                damaged.append(name)
        return damaged

    def save_records(self) -> None:
        require_held()
        # The ledger goes last: an array that it calls finished has everything else saved.
        for name, chunk in sorted(self._unsaved, key=lambda each: each[0].startswith(LEDGER)):
            blocks = slice(chunk * LEDGER_CHUNK_ROWS, (chunk + 1) * LEDGER_CHUNK_ROWS)
            self._arrays[name][blocks] = self._tables[name][blocks]
        self._unsaved, self._saved_at = set(), time.monotonic()

    def _read_records(self) -> None:
        variables, labels = self.description.variables, self.description.labels
        names = [*(f"{LEDGER}/{name}" for name in variables), *(CORRECTIONS if variables else ())]
        self._tables = {name: self._arrays.read(name) for name in names}
        self._places: dict[Layer, tuple[int, ...]] = {}
        for name in variables:
            if axis := VARIABLES[name].axis:
                self._places |= {Layer(name, label): (at,) for at, label in enumerate(labels[axis])}
            else:
                self._places[Layer(name)] = ()
        stft, size = self.description.stft, self.description.rows_per_shard
        self.reader = ArrayReader(self.path, stft, size, self._places)

    def _read_blocks(self) -> list[BlockInfo]:
        if not self.description.n_rows:
            return []
        fields = {field: self._arrays.read(name).tolist() for field, name in _BLOCK_ARRAYS.items()}
        for field in _BLOCK_MAPPINGS:
            fields[field] = list(map(cache(json.loads), fields[field][: self.description.n_rows]))
        n_rows = self.description.n_rows
        blocks = list(
            map(BlockInfo, *(fields[name][:n_rows] for name in BlockInfo.__annotations__))
        )
        if len(blocks) < n_rows or not all(
            block.label and block.n_samples for block in blocks
        ):  # a lost chunk reads as blanks
            raise ValueError("rows are missing")
        return blocks

    def _write_coordinates(self) -> list[str]:
        """Returns the names of those that are not dimensions."""
        for field, name in _BLOCK_ARRAYS.items():
            values = [getattr(block, field) for block in self.blocks]
            values = list(map(json.dumps, values)) if field in _BLOCK_MAPPINGS else values
            array = text_array(values) if isinstance(values[0], str) else np.array(values)
            self._arrays.put(name, "utterance", array)
        derived = derived_coordinates(self.blocks, self.description)
        for name, (dimension, array, attributes) in derived.items():
            self._arrays.put(name, dimension, array, **attributes)
        return [*_BLOCK_COORDINATES, *(name for name, each in derived.items() if name != each[0])]


def damaged_files(path: Path) -> list[str]:
    """The `zarr.json` files of a store that opening it for `writing` would restore."""
    return list(damaged_metadata(path, _own_names(path)))


def _own_names(path: Path) -> set[str]:
    description = describe(path)
    return {*_OWN_NAMES, *(description.columns.values() if description else ())}


def _is_same(new: BlockInfo, old: BlockInfo) -> bool:
    """A new kind of fingerprint is saved only along with another change.

    Fingerprints choose what validation holds out, so saving them makes trained models stale.
    """
    return new == old or new == replace(old, fingerprint=new.fingerprint)


def _succeeding(old: BlockInfo | None, new: BlockInfo) -> BlockInfo:
    """An input that says nothing of a block's clean side or columns does not take them away."""
    if old is None or old == new:
        return old or new
    if old.noisy_digest != new.noisy_digest:
        return new
    clean = new if new.clean_digest else old
    return replace(
        new,
        clean_digest=clean.clean_digest,
        fingerprint=clean.fingerprint,
        columns=new.columns or old.columns,
        member_files={**old.member_files, **new.member_files},
    )


def _merged(older: Recipes, newer: Recipes) -> dict[str, dict]:
    return {axis: {**older.get(axis, {}), **newer.get(axis, {})} for axis in {**older, **newer}}


def _union(first: Iterable[str], then: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *then]))
