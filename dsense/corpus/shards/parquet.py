"""Parquet files with the audio inside, as Hugging Face's `datasets` writes them.

PyArrow is imported at first use, since it is slow to import.
"""

import bisect
import functools
import io
import itertools
import json
import posixpath
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from dsense.corpus.shards.base import KEY_LABELS, Ids, Record, Shard, audio_suffix, by_rank, renamed
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.packed import PackedFile, open_unchanged, packing_stamp

SUFFIX = re.compile(r"\.parquet$", re.IGNORECASE)
HUGGING_FACE = b"huggingface"
"""The key in a schema's metadata under which `datasets` describes the columns."""

_AUDIO_NAME = re.compile(r"audio|wav|flac|mp3|ogg|opus|speech|noisy|clean|mix", re.IGNORECASE)
_MADE_FROM_AUDIO = re.compile(r"token|embed|feat|codes|spectrogram|hash", re.IGNORECASE)
_ROWS_AT_ONCE, _BYTES_AT_ONCE, _BYTES_KEPT = 64, 4 << 20, 32 << 20


@dataclass(frozen=True)
class Cell(PackedFile):
    """The audio in one `row` of a `column`."""

    column: str
    row: int

    def value(self) -> Any:
        """As the table has it: bytes, or a dict with bytes and a path."""
        return _column(self.path, self.stamp, self.column)[self.row]

    def open(self) -> IO[bytes]:
        value = self.value()
        if not (content := value["bytes"] if isinstance(value, dict) else value):
            raise AudioError(f"{self}: the audio is not inside the table. Embed it.")
        return io.BytesIO(content)


class Original(NamedTuple):
    """The record `id` as a table's `row`, without its audio, and the `labels` made of that."""

    id: str
    row: Any
    labels: dict[str, Any]


class ParquetShard(Shard):
    kind, file_type = "parquet", Cell

    @property
    def stem(self) -> str:
        return SUFFIX.sub("", self.path.name)

    def schema(self) -> Any:
        return _opened(self.path, packing_stamp(self.path)).schema_arrow

    def _records(self, ids: Ids) -> Iterator[Record | Failure]:
        import pyarrow as pa

        table = _opened(self.path, stamp := packing_stamp(self.path))
        schema, row = table.schema_arrow, 0
        if not (sounds := audio_columns(schema)):
            raise DsenseError(
                f"{self.path}: has no column of audio files. Give a table that `datasets` wrote "
                f"with an Audio column, or list the audio files in a CSV manifest."
            )
        paths = [x for x in sounds if "path" in _subfields(schema.field(x).type)]
        wanted = [name for name in schema.names if name not in sounds]
        wanted += [f"{name}.path" for name in paths]
        for group in range(table.num_row_groups):
            stop = row + table.metadata.row_group(group).num_rows
            try:
                for batch in table.iter_batches(_ROWS_AT_ONCE, [group], wanted, use_threads=False):
                    columns = {name: _values(batch[name]) for name in batch.schema.names}
                    for number in range(batch.num_rows):
                        labels = {name: values[number] for name, values in columns.items()}
                        places = {name: labels.pop(name, {}) for name in sounds}
                        original = Original("", batch.slice(number, 1), labels)
                        yield self._record(stamp, row, places, original, ids)
                        row += 1
            except (OSError, pa.ArrowException) as error:
                yield self.damage(error, f"{self.path.name}, rows {row} to {stop - 1}")
            row = stop

    def _record(
        self, stamp: str, row: int, places: dict[str, Any], original: Original, ids: Ids
    ) -> Record | Failure:
        """`places` has each audio cell without its bytes, or None for an empty cell."""
        paths = {name: (x or {}).get("path") or "" for name, x in places.items()}
        cells = by_rank(
            (name, Cell(self.path, stamp, "", audio_suffix(path), name, row))
            for name, path in paths.items()
        )
        name = posixpath.basename(paths[first := next(iter(cells))])
        keys = (original.labels.get(column) for column in KEY_LABELS)
        key = next((str(x) for x in keys if isinstance(x, str | int) and x != ""), "")
        id = ids.new(key or posixpath.splitext(name)[0] or f"{self.stem}-{row:06}")
        if places[first] is None:
            return Failure(id, f"{self.path}: the record {id} has no {first}. Remove it.")
        sounds = {name: cell for name, cell in cells.items() if places[name] is not None}
        return Record(id, renamed(sounds, id), original.labels, {}, original._replace(id=id))


def features_of(schema: Any) -> dict[str, Any]:
    """By column, what `datasets` says that it holds."""
    with suppress(LookupError, TypeError, ValueError):
        return dict(json.loads(schema.metadata[HUGGING_FACE])["info"]["features"])
    return {}


def audio_columns(schema: Any) -> list[str]:
    """Those that `datasets` calls audio. Without its word, those of bytes that are named so."""
    features = features_of(schema)
    kinds = {name: x.get("_type") for name, x in features.items() if isinstance(x, dict)}
    if stated := [name for name in schema.names if kinds.get(name) == "Audio"]:
        return [name for name in stated if "bytes" in _subfields(schema.field(name).type)]
    of_bytes = (x for x in schema if "bytes" in _subfields(x.type) or "binary" in str(x.type)[:12])
    names = (each.name for each in of_bytes)
    return [x for x in names if _AUDIO_NAME.search(x) and not _MADE_FROM_AUDIO.search(x)]


def _subfields(type: Any) -> list[str]:
    return getattr(type, "names", [])


def _values(array: Any) -> list[Any]:
    try:
        return array.to_pylist()
    except (ValueError, OverflowError):  # such as times that Python cannot hold
        return array.cast("string").to_pylist()


def _opened(path: Path, stamp: str) -> Any:
    """With these settings, PyArrow holds one page of a column and not a whole row group."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(open_unchanged(path, stamp), buffer_size=1 << 20, pre_buffer=False)


class _Column:
    """The cells of a column. A row group can only be read from its start, so this goes on from
    where it last stopped, and keeps the latest rows."""

    def __init__(self, path: Path, stamp: str, name: str) -> None:
        self._table, self._name, self._lock = _opened(path, stamp), name, threading.Lock()
        self._groups = [
            self._table.metadata.row_group(n) for n in range(self._table.num_row_groups)
        ]
        self._starts = [0, *itertools.accumulate(each.num_rows for each in self._groups)]
        self._batches: Iterator[Any] = iter(())
        self._group, self._next_row, self._kept = -1, 0, deque[tuple[int, Any]]()

    def __getitem__(self, row: int) -> Any:
        import pyarrow as pa

        with self._lock:
            try:
                first, cells = next(
                    (x for x in reversed(self._kept) if 0 <= row - x[0] < len(x[1])), None
                ) or self._read_on_to(row)
            except pa.ArrowException as error:
                raise OSError(str(error)) from None
        return cells[row - first].as_py()

    def _read_on_to(self, row: int) -> tuple[int, Any]:
        number = bisect.bisect(self._starts, row) - 1
        if number != self._group or row < self._next_row:
            group = self._groups[number]
            count = _BYTES_AT_ONCE * group.num_rows // max(group.total_byte_size, 1)
            self._batches = self._table.iter_batches(
                min(max(count, 1), _ROWS_AT_ONCE), [number], [self._name], use_threads=False
            )
            self._next_row = self._starts[number]
        self._group = -1  # after an error, the next read starts afresh
        while self._next_row <= row:
            cells = next(self._batches)[self._name]
            while self._kept and sum(x.nbytes for _, x in self._kept) > _BYTES_KEPT:
                self._kept.popleft()
            self._kept.append((self._next_row, cells))
            self._next_row += len(cells)
        self._group = number
        return self._kept[-1]


_column = functools.lru_cache(maxsize=3)(_Column)
