"""The driver's side of a store: its rows, its layers and the ledger of finished cells."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from dsense.errors import StoreError
from dsense.pipeline import Pipeline
from dsense.stft import Stft
from dsense.storage import sole_writer
from dsense.store import columns
from dsense.store.arrays import LEDGER_CHUNK_ROWS, Arrays
from dsense.store.cells import Cells, StoredRow
from dsense.store.description import LEDGER, Description, check_destination, describe
from dsense.store.layout import VARIABLES, Layer, Recipes, Record, Row

_SAVE_EVERY_SECONDS = 1.0
_ROW_COORDINATES = ("recording", "channel", "start_sample", "n_samples", "listed")
_ROW_ARRAYS = {
    "label": "utterance",
    **{name: name for name in _ROW_COORDINATES},
    **{name: f"{LEDGER}/{name}" for name in ("noisy_digest", "clean_digest", "speech")},
}
_OWN_NAMES = {
    *VARIABLES,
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
        except (KeyError, RuntimeError, ValueError) as error:
            raise StoreError(
                f"{path}: its list of rows is damaged ({error}). Extract into a new store."
            ) from None
        self._unsaved: set[tuple[str, int]] = set()
        self._saved_at = time.monotonic()

    @classmethod
    @contextmanager
    def writing(cls, path: Path, stft: Stft) -> Iterator["Store"]:
        """Open or create a store, as its only driver."""
        check_destination(path, stft)
        with sole_writer(path, f"{LEDGER}/lock"):
            if describe(path) is None:
                Arrays.create(path, Description(stft=stft))
            store = cls(path)
            for partial in path.rglob("*.partial"):
                partial.unlink()
            try:
                yield store
            finally:
                store._save_records()

    def cells(self) -> Cells:
        """What a worker needs to read and write cells."""
        description = self.description
        return Cells(self.path, description.stft, description.rows_per_shard, self._places)

    def stored_rows(self, recipes: Recipes | None = None) -> list[StoredRow]:
        """Every row, with the checksums of its cells that are up to date.

        Given `recipes`, a layer that they name counts only if it was made by the same recipe.
        """
        wanted, stored = _merged(self.description.recipes, recipes or {}), []
        for index, row in enumerate(self.rows):
            checksums = {}
            for layer, place in self._places.items():
                key, checksum = self._records[layer.variable][(index, *place)].tolist()
                if key and key == row.key(layer, wanted):
                    checksums[layer] = checksum
            stored.append(StoredRow(index, row, checksums))
        return stored

    def list_rows(
        self, rows: Sequence[Row], layers: Iterable[Layer], recipes: Recipes, pipeline: Pipeline
    ) -> None:
        """Make room for `rows` in `layers`. Other rows stay, unlisted."""
        known = {row.label: replace(row, listed=False) for row in self.rows}
        self.rows = list((known | {row.label: row for row in rows}).values())
        old = self.description
        names = _union(old.columns, (name for row in self.rows for name in row.columns))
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
            pipeline_name=pipeline.name,
            pipeline=pipeline.tables(),
        )
        for name in self.description.variables:
            self._arrays.fit_variable(name, self.description)
        self._arrays.publish(self.description, self._write_coordinates())
        self._read_records()

    def record(self, records: Mapping[tuple[int, Layer], Record]) -> None:
        """Note cells that a worker has finished writing, or has emptied."""
        for (index, layer), record in records.items():
            self._records[layer.variable][(index, *self._places[layer])] = record
            self._unsaved.add((layer.variable, index // LEDGER_CHUNK_ROWS))
        if time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS:
            self._save_records()

    def _save_records(self) -> None:
        for name, chunk in self._unsaved:
            rows = slice(chunk * LEDGER_CHUNK_ROWS, (chunk + 1) * LEDGER_CHUNK_ROWS)
            self._arrays[f"{LEDGER}/{name}"][rows] = self._records[name][rows]
        self._unsaved, self._saved_at = set(), time.monotonic()

    def _read_records(self) -> None:
        variables, labels = self.description.variables, self.description.labels
        self._records = {name: self._arrays.read(f"{LEDGER}/{name}") for name in variables}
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
        cells = {
            column: list(map(columns.as_text, self._arrays.read(name).tolist()))
            for column, name in self.description.columns.items()
            if name in self._arrays
        }
        return [
            Row(
                **{field: values[index] for field, values in fields.items()},
                columns={column: text[index] for column, text in cells.items() if text[index]},
            )
            for index in range(self.description.n_rows)
        ]

    def _write_coordinates(self) -> list[str]:
        """Returns the names of those that are not dimensions."""
        rows, stft, put = self.rows, self.description.stft, self._arrays.put
        for field, name in _ROW_ARRAYS.items():
            values = [getattr(row, field) for row in rows]
            is_text = isinstance(values[0], str)
            put(name, "utterance", columns.text_array(values) if is_text else np.array(values))
        for axis, labels in self.description.labels.items():
            put(axis, axis, columns.text_array(labels))
        put("frequency", "frequency", stft.frequencies_hz, units="Hz")
        n_frames = stft.count_frames(self.description.longest_samples)
        put("time", "frame", stft.times_seconds(n_frames), units="s")
        derived = {
            "start_frame": np.array([row.start_sample // stft.hop_samples for row in rows]),
            "n_frames": np.array([stft.count_frames(row.n_samples) for row in rows]),
        } | {
            name: columns.typed([row.columns.get(column, "") for row in rows])
            for column, name in self.description.columns.items()
        }
        for name, coordinate in derived.items():
            put(name, "utterance", coordinate)
        return [*_ROW_COORDINATES, "time", *derived]


def _merged(older: Recipes, newer: Recipes) -> dict[str, dict]:
    return {axis: {**older.get(axis, {}), **newer.get(axis, {})} for axis in {**older, **newer}}


def _union(first: Iterable[str], then: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*first, *then]))
