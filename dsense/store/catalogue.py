"""The driver's side of a store: its rows, its layers and the ledger of finished cells."""

import json
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dsense.enhancers.alignment import Misalignment
from dsense.errors import StoreError
from dsense.locks import require_held, sole_writer
from dsense.pipeline import Pipeline
from dsense.places import remove
from dsense.stft import Stft
from dsense.storage import write_text
from dsense.store import columns
from dsense.store.arrays import LEDGER_CHUNK_ROWS, Arrays
from dsense.store.cells import Cells, StoredRow
from dsense.store.coordinates import derived_coordinates
from dsense.store.description import LEDGER, Description, check_destination, describe
from dsense.store.layout import UNDONE, VARIABLES, Layer, Recipes, Record, Row, cell_keys

LOCK = f"{LEDGER}/lock"
_UPDATING = f"{LEDGER}/updating"
_SAVE_EVERY_SECONDS = 1.0
_ROW_COORDINATES = ("recording", "channel", "start_sample", "n_samples", "listed")
_ROW_MAPPINGS = ("columns", "premade")  # kept as JSON
_ROW_ARRAYS = {
    "label": "utterance",
    **{name: name for name in _ROW_COORDINATES},
    **{
        name: f"{LEDGER}/{name}"
        for name in ("noisy_digest", "clean_digest", "speech", *_ROW_MAPPINGS)
    },
}
_OWN_NAMES = {
    *VARIABLES,
    *UNDONE,
    *(name for variable in VARIABLES.values() for name in variable.dimensions),
    *_ROW_COORDINATES,
    *(LEDGER, "start_frame", "n_frames", "time"),
}


class Store:
    def __init__(self, path: Path) -> None:
        description = describe(path)
        if description is None:
            raise StoreError(f"{path}: not a store. Make one with `dsense extract`.")
        self.path, self.description = path.absolute(), description
        self.probe_cache = self.path / LEDGER / "inputs.json"
        self._arrays = Arrays(self.path)
        try:
            self.rows = self._read_rows()
            self._read_records()
            for name in description.variables:
                self._arrays[name]  # opened only to find damaged metadata here
        except (KeyError, RuntimeError, ValueError) as error:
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
        with sole_writer(path, LOCK):
            if describe(path) is None:
                Arrays.create(path, Description(stft=stft))
            store = cls(path)
            try:
                yield store
            finally:
                store.save_records()

    def cells(self) -> Cells:
        """What a worker needs to read and write cells."""
        description = self.description
        return Cells(self.path, description.stft, description.rows_per_shard, self._places)

    def stored_rows(
        self, recipes: Recipes | None = None, indices: range | None = None
    ) -> list[StoredRow]:
        """Every row, or those of the `indices` that exist, with the checksums of its cells that are
        up to date.

        Given `recipes`, a layer that they name counts only if it was made by the same recipe.
        """
        span = slice(None) if indices is None else slice(indices.start, indices.stop)
        rows, wanted = self.rows[span], _merged(self.description.recipes, recipes or {})
        checksums: list[dict[Layer, int]] = [{} for _ in rows]
        for layer in self._places:
            records, keys = self._records(layer)[span].tolist(), cell_keys(rows, layer, wanted)
            for own, (key, checksum), right in zip(checksums, records, keys, strict=False):
                if key and key == right:
                    own[layer] = checksum
        return list(map(StoredRow, range(len(self.rows))[span], rows, checksums))

    def unfinished(self, layers: Container[Layer], labels: Container[str]) -> list[int]:
        """The rows with a stale cell, and those of the `labels` that lack one of the `layers`."""
        is_given = np.array([row.label in labels for row in self.rows])
        is_due = np.zeros(len(self.rows), bool)
        for layer in self._places:
            keys = self._records(layer)[: len(self.rows), 0]
            right = np.array(cell_keys(self.rows, layer, self.description.recipes), np.uint64)
            is_due |= (keys != right) & ((keys != 0) | (is_given & (layer in layers)))
        return np.flatnonzero(is_due).tolist()

    def _records(self, layer: Layer) -> NDArray:
        """(row, 2): keys and checksums."""
        table, place = self._tables[f"{LEDGER}/{layer.variable}"], self._places[layer]
        return table[:, place[0]] if place else table

    def update(
        self,
        rows: Sequence[Row],
        layers: Iterable[Layer],
        recipes: Recipes,
        pipeline: Pipeline,
        *,
        only_add: bool,
    ) -> None:
        """Make room for `rows` in `layers`.

        Unless `only_add`, other rows become unlisted, and `pipeline` becomes the store's own.
        """
        known, given = {row.label: row for row in self.rows}, {row.label for row in rows}
        for label in () if only_add else known.keys() - given:
            known[label] = replace(known[label], listed=False)
        for row in rows:
            known[row.label] = _succeeding(known.get(row.label), row)
        old_rows, self.rows, old = self.rows, list(known.values()), self.description
        names = dict.fromkeys(name for row in self.rows for name in row.columns)
        keeps_pipeline = only_add and old.pipeline
        self.description = Description(
            stft=old.stft,
            rows_per_shard=old.rows_per_shard,
            n_rows=len(self.rows),
            longest_samples=max(old.longest_samples, *(row.n_samples for row in rows)),
            variables=_union(old.variables, (layer.variable for layer in layers)),
            labels=old.labels
            | {axis: _union(old.labels.get(axis, []), new) for axis, new in recipes.items()},
            recipes=_merged(old.recipes, recipes),
            columns=columns.coordinate_names(names, _OWN_NAMES),
            pipeline_name=old.pipeline_name if keeps_pipeline else pipeline.name,
            pipeline=old.pipeline if keeps_pipeline else pipeline.tables(),
        )
        if (self.rows, self.description) == (old_rows, old) and not self.damaged_coordinates():
            return
        write_text(marker := self.path / _UPDATING, "")
        for name in set(old.columns.values()) - set(self.description.columns.values()):
            self._arrays.delete(name)
        for name in self.description.variables:
            self._arrays.fit_variable(name, self.description)
        for name in UNDONE:
            self._arrays.fit_undone(name, self.description)
        self._arrays.publish(self.description, self._write_coordinates())
        remove(marker)
        self._read_records()

    def record(
        self,
        records: Mapping[tuple[int, Layer], Record],
        undone: Mapping[tuple[int, str], Misalignment],
    ) -> None:
        """Note cells that a worker has written or emptied, and what it undid in their members."""
        for (index, layer), record in records.items():
            self._tables[f"{LEDGER}/{layer.variable}"][(index, *self._places[layer])] = record
            self._unsaved.add((f"{LEDGER}/{layer.variable}", index // LEDGER_CHUNK_ROWS))
            if layer.variable == "mask":
                found = undone.get((index, str(layer.label))) if record.key else None
                for name in UNDONE:
                    value = getattr(found, name, np.nan)
                    self._tables[name][(index, *self._places[layer])] = value
                    self._unsaved.add((name, index // LEDGER_CHUNK_ROWS))
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self.save_records()

    def damaged_coordinates(self) -> list[str]:
        """Of those that follow from the rows. A lost chunk would read as zeros."""
        if (self.path / _UPDATING).exists():
            return ["utterance"]
        damaged = []
        for name, (_, values, _) in (
            derived_coordinates(self.rows, self.description).items() if self.rows else ()
        ):
            try:
                np.testing.assert_array_equal(self._arrays.read(name), values)
            except (AssertionError, KeyError, RuntimeError, ValueError):
                damaged.append(name)
        return damaged

    def save_records(self) -> None:
        require_held()
        # The ledger goes last: a cell that it calls finished has everything else saved.
        for name, chunk in sorted(self._unsaved, key=lambda each: each[0].startswith(LEDGER)):
            rows = slice(chunk * LEDGER_CHUNK_ROWS, (chunk + 1) * LEDGER_CHUNK_ROWS)
            self._arrays[name][rows] = self._tables[name][rows]
        self._unsaved, self._saved_at = set(), time.monotonic()

    def _read_records(self) -> None:
        variables, labels = self.description.variables, self.description.labels
        names = [*(f"{LEDGER}/{name}" for name in variables), *(UNDONE if variables else ())]
        self._tables = {name: self._arrays.read(name) for name in names}
        self._places: dict[Layer, tuple[int, ...]] = {}
        for name in variables:
            if axis := VARIABLES[name].axis:
                self._places |= {Layer(name, label): (at,) for at, label in enumerate(labels[axis])}
            else:
                self._places[Layer(name)] = ()

    def _read_rows(self) -> list[Row]:
        if not self.description.n_rows:
            return []
        fields = {field: self._arrays.read(name).tolist() for field, name in _ROW_ARRAYS.items()}
        for field in _ROW_MAPPINGS:
            fields[field] = list(map(cache(json.loads), fields[field][: self.description.n_rows]))
        n_rows = self.description.n_rows
        rows = list(map(Row, *(fields[name][:n_rows] for name in Row.__annotations__)))
        if len(rows) < n_rows or not all(
            row.label and row.n_samples for row in rows
        ):  # a lost chunk reads as blanks
            raise ValueError("rows are missing")
        return rows

    def _write_coordinates(self) -> list[str]:
        """Returns the names of those that are not dimensions."""
        for field, name in _ROW_ARRAYS.items():
            values = [getattr(row, field) for row in self.rows]
            values = list(map(json.dumps, values)) if field in _ROW_MAPPINGS else values
            array = columns.text_array(values) if isinstance(values[0], str) else np.array(values)
            self._arrays.put(name, "utterance", array)
        derived = derived_coordinates(self.rows, self.description)
        for name, (dimension, array, attributes) in derived.items():
            self._arrays.put(name, dimension, array, **attributes)
        return [*_ROW_COORDINATES, *(name for name, each in derived.items() if name != each[0])]


def _succeeding(old: Row | None, new: Row) -> Row:
    """An input that says nothing of a row's clean side or columns does not take them away."""
    if old is None or old == new:
        return old or new
    if old.noisy_digest != new.noisy_digest:
        return new
    clean = new if new.clean_digest else old
    return replace(
        new,
        clean_digest=clean.clean_digest,
        speech=clean.speech,
        columns=new.columns or old.columns,
        premade={**old.premade, **new.premade},
    )


def _merged(older: Recipes, newer: Recipes) -> dict[str, dict]:
    return {axis: {**older.get(axis, {}), **newer.get(axis, {})} for axis in {**older, **newer}}


def _union(first: Iterable[str], then: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *then]))
