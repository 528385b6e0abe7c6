"""Writing Parquet files that `datasets` loads with their audio."""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsense.corpus.folders import bare_id
from dsense.corpus.shards.base import Record, rank_of
from dsense.corpus.shards.parquet import (
    HUGGING_FACE,
    Cell,
    ParquetShard,
    audio_columns,
    features_of,
)
from dsense.corpus.shards.writing import NewAudio, ShardWriter, as_json, suffix_of
from dsense.fs.packed import PackedFile

_MOST_ROWS, _MOST_BYTES = 100, 32 << 20  # in a row group, which a reader may hold whole


class ParquetWriter(ShardWriter):
    def names(self, stem: str) -> list[str]:
        return [f"{stem}.parquet"]

    @contextmanager
    def opened(self, paths: Sequence[Path]) -> Iterator[Callable[[Record], None]]:
        import pyarrow as pa
        from pyarrow import parquet

        schema, rows, n_bytes = self._schema(), list[Any](), 0

        def flush() -> None:
            if rows:
                table.write_table(pa.Table.from_batches(rows).combine_chunks())
                rows.clear()

        def add(record: Record) -> None:
            nonlocal n_bytes
            row = pa.RecordBatch.from_arrays([_cell(record, x) for x in schema], schema=schema)
            n_bytes = row.get_total_buffer_size() + (n_bytes if rows else 0)
            rows.append(row)
            if len(rows) >= _MOST_ROWS or n_bytes >= _MOST_BYTES:
                flush()

        # Dictionaries and statistics of audio would only cost time and memory.
        plain = [name for name in schema.names if name not in audio_columns(schema)]
        options = {"use_dictionary": plain, "write_statistics": plain}
        with paths[0].open("wb") as file, parquet.ParquetWriter(file, schema, **options) as table:
            yield add
            flush()

    def _schema(self) -> Any:
        """The source's columns keep their types, unless the layout gives another."""
        import pyarrow as pa

        own = self.source.schema() if isinstance(self.source, ParquetShard) else pa.schema([])
        audio = pa.struct({"bytes": pa.binary(), "path": pa.string()})
        types = dict.fromkeys(self.layout.sounds, audio)
        types |= {name: x for name, x in self.layout.types.items() if name not in types}
        fields = {each.name: each.with_nullable(True) for each in own}
        # If no row had a path, PyArrow may have given that field a type that holds no text.
        pathless = (x for x in audio_columns(own) if "path: null" in str(own.field(x).type))
        retyped = dict.fromkeys(pathless, audio) | types
        fields |= {name: pa.field(name, type) for name, type in retyped.items()}
        features = {name: x for name, x in features_of(own).items() if name not in types}
        features |= {name: {"_type": "Audio"} for name in self.layout.sounds}
        main = min(self.layout.sounds or audio_columns(own), key=rank_of, default=None)
        if self.rate_hz and main in features:  # or `datasets` would resample it to the old rate
            features[main] = features[main] | {"sampling_rate": self.rate_hz}
        described = json.dumps({"info": {"features": features}})
        return pa.schema(fields.values(), {**(own.metadata or {}), HUGGING_FACE: described})


def _cell(record: Record, column: Any) -> Any:
    """One record's value, as an array of length 1."""
    import pyarrow as pa

    name, type, original = column.name, column.type, record.original
    if sound := record.sounds.get(name):
        return pa.array([_audio_value(record, name, sound, type)], type)
    value = record.blobs[name].read_bytes() if name in record.blobs else record.labels.get(name)
    is_unchanged = original and name in original.labels and original.labels[name] is value
    if is_unchanged and original.row[name].type == type:
        return original.row[name]  # Python's values would lose the detail of some types
    if type == pa.string() and not isinstance(value, str | None):
        value = as_json(value).decode()
    try:
        return pa.array([value], type)
    except (pa.ArrowException, TypeError):  # such as a CSV cell, for a column of the shard
        return pa.array([str(value)]).cast(type)


def _audio_value(record: Record, column: str, sound: PackedFile, type: Any) -> Any:
    """A whole record keeps the file name that its table gave, apart from the suffix.

    PyArrow leaves out the fields that the `type` lacks.
    """
    if isinstance(sound, Cell) and (record.original or not sound.value()):
        return sound.value()
    stem, original = posixpath.basename(record.id), record.original
    if original and original.id == record.id and column in original.row.schema.names:
        stem = bare_id(original.row[column][0]["path"].as_py() or stem)
    if not type.num_fields:
        return sound.read_bytes()
    rate = {"sampling_rate": sound.rate_hz} if isinstance(sound, NewAudio) else {}
    return {"bytes": sound.read_bytes(), "path": stem + suffix_of(sound), **rate}
