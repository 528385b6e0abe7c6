"""dsense's own manifest: CSV or TSV with the columns id, noisy and perhaps clean.

A job's list of failures has this format too, so that it can be the input of a retry.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus.base import SIDES, Corpus, Enhanced, Recording
from dsense.corpus.manifests import (
    Entry,
    EntryError,
    anchored,
    anchors,
    is_path_field,
    locate,
    parse_entries,
    seconds_in,
    stated_seconds,
    unique,
)
from dsense.corpus.rows import Row, RowFormat
from dsense.corpus.shards.finding import split_reference
from dsense.errors import DsenseError, Failure
from dsense.fs.spill import DiskSet
from dsense.fs.tables import Table, TableFile, csv_text, joined_tables

FAILURES_NAME = "failures.csv"
CAUSE, CHANNELS, CLEAN_CHANNELS = "failure", "use_channels", "clean_channels"
_OF_CLEAN = {"offset": "clean_offset", CHANNELS: CLEAN_CHANNELS}


class Spreadsheet(RowFormat):
    """Accepts any text but JSON, so that a wrong file gets a message about the missing columns."""

    def recognises(self) -> bool:
        return self.source.json is None

    def rows(self) -> Iterator[Row]:
        sides = self.source.sides
        self._file = file = TableFile(self.path, self.source.lines, [("id", x) for x in sides])
        self._side = next(side for side in sides if side in file.header.names)
        self.manifest_names = [self.path.name]
        _refuse_unread_times(file, self._side)
        return file.rows_by("id")

    def context(self) -> object:
        return self._file.layout, self._has_clean

    def corpus_of(self, rows: Iterable[Row]) -> Corpus:
        path, self._unused_files = self.path, list[Path]()
        self._table = self._file.table(row[1:] for row in rows)
        found, rejected = parse_entries(path, self._table.rows, self._recording)
        self._found, listed = found, dict(found)
        recordings, repeated = unique(path, found)
        unused = (each for position, each in listed.items() if position not in found)
        self._unused_files += Corpus(path, list(unused)).files()
        rejected = self._table.damaged + rejected + repeated
        unpaired = [
            Failure(each.id, f"{path}, {line}: mismatched; the clean cell is empty. Fill it in.")
            for line, each in found.items()
            if not each.clean and self._has_clean
        ]
        return Corpus(path, recordings, rejected, unpaired, self._unused_files)

    def consulted(self) -> Iterator[Path]:
        names = list(filter(is_path_field, self._file.header.names))
        return anchors(
            [x[name] for x in self._table.rows.values() for name in names], self.path.parent
        )

    def join_manifest(self, name: str, contents: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
        return joined_tables(name, contents, self._file.dialect)

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        changes = {
            position: self._changes(self._table.rows[position], each, outputs[each.id])
            for position, each in self._found.items()
            if each.id in outputs
        }
        return {self.path.name: self._table.rewritten(changes)}

    @cached_property
    def _has_clean(self) -> bool:
        rows = self._file.cells() if "clean" in self._file.header.names else ()
        return any(row["clean"] and row["id"] and row[self._side] for row in rows)

    def _changes(self, cells: Entry, recording: Recording, output: Enhanced) -> dict[str, str]:
        paths = {x: anchored(cells[x], self.path.parent) for x in cells if is_path_field(x)}
        new = {name: path for name, path in paths.items() if path != cells[name]}
        # With ./ in front, a spreadsheet does not take the name for a formula.
        new["noisy"] = output.name if output.name[0].isalnum() else f"./{output.name}"
        if (clean := recording.clean) and not clean.pipes:
            new["clean"] = clean.name
        # The output is a whole file, but the clean side is still a segment.
        for name, reset in ("offset", "0"), (CHANNELS, ""):
            if cells.get(name):
                new[name] = reset
                if clean:
                    new[_OF_CLEAN[name]] = cells[_column_for(cells, name, "clean")]
        return new

    def _recording(self, cells: Entry) -> Recording:
        id, side = cells["id"], self._side
        sides = {name: _location(self._table, cells, name) for name in SIDES if cells.get(name)}
        if not id or side not in sides:
            self._unused_files += (each.path for each in sides.values())
            raise EntryError(f"the {side if id else 'id'} cell is empty. Fill it in.")
        noisy, columns = sides.get("noisy", sides[side]), columns_in(self._table.with_points(cells))
        stated = None if "offset" in cells else stated_seconds(cells.get("duration"))
        return Recording(id, noisy, sides.get("clean"), columns, stated)


def columns_in(cells: Mapping[str, str]) -> dict[str, str]:
    """The cells of a table row that become its recording's columns."""
    return {key: cell for key, cell in cells.items() if key not in ("id", *SIDES)}


def user_columns(columns: Mapping[str, str]) -> dict[str, str]:
    """The columns that are safe to copy to another manifest, because they select no audio."""
    own = ("id", *SIDES, "offset", "duration", "clean_offset", CHANNELS, CLEAN_CHANNELS, CAUSE)
    return {name: cell for name, cell in columns.items() if name not in own}


def _refuse_unread_times(table: TableFile, side: str) -> None:
    """If the start times are in a column with another name, each row would get the whole file."""

    def count_distinct(*names: str) -> int:
        return len(DiskSet(repr([row[x] for x in names]) for row in table.cells() if row[side]))

    for name in () if "offset" in table.header.names else table.header.names:
        is_start = re.match("start|begin", name) or get_close_matches(name, ["offset"], cutoff=0.8)
        if is_start and count_distinct(side, name) > count_distinct(side):
            raise DsenseError(
                f"{table.path}: the column {name!r} selects no segment. Use the columns offset "
                f"and duration, in seconds. If you mean whole files, rename the column."
            )


def _column_for(cells: Mapping[str, str], name: str, side: str) -> str:
    """The clean side uses its own offset or channels, if the row gives them."""
    return _OF_CLEAN[name] if side == "clean" and cells.get(_OF_CLEAN[name]) else name


def _location(table: Table, cells: Mapping[str, str], side: str) -> Location:
    def seconds_of(name: str) -> float | None:
        cell = cells.get(name, "")
        # A spreadsheet that writes decimal commas saves with another separator.
        return seconds_in(cell if table.header.separator == "," else cell.replace(",", "."), name)

    start = seconds = None
    if "offset" in cells:  # otherwise a duration is only a label, which may be in any unit
        seconds = seconds_of("duration") or None
        start = seconds_of(_column_for(cells, "offset", side))
    column = _column_for(cells, CHANNELS, side)
    if not re.fullmatch(r"[0-9 ]*", channels := cells.get(column, "").removesuffix(".0")):
        raise EntryError(f"{column} is {channels!r}. Give channel numbers, such as 0 1.")
    span = Span(start, seconds, tuple(map(int, channels.split())))
    chosen = None if span == Span() else span
    if cells[side].endswith("|"):
        return Location(table.path, chosen, (cells[side].removesuffix("|").strip(),))
    path, inside = split_reference(cells[side])
    return Location(locate(path, table.path.parent), chosen, inside=inside)


def failures_text(corpus: Corpus, failures: Iterable[Failure]) -> str:
    """The CSV text of a manifest that lists the failed recordings and the causes."""
    recordings = {each.id: each for each in corpus.recordings + corpus.refused}
    causes: dict[str, list[str]] = {}
    for failure in failures:
        causes.setdefault(failure.id, []).append(failure.cause)
    rows = [
        {"id": id, "noisy": "", CAUSE: " ".join(found), **cells_of(recordings.get(id))}
        for id, found in causes.items()
    ]
    return csv_text([], rows)


def cells_of(recording: Recording | None) -> dict[str, object]:
    """The cells, all but `id`, that name a recording in a manifest, and its columns.

    There are none for a recording with a file for each channel, which a row cannot name.
    """
    if recording is None or len(recording.noisy.pipes) > 1:
        return {}
    span, clean = recording.noisy.span or Span(), recording.clean
    cells: dict[str, object] = {"noisy": _cell(recording.noisy), **user_columns(recording.columns)}
    if span.start_seconds is not None or span.seconds is not None:
        cells |= {"offset": span.start_seconds, "duration": span.seconds}
    if clean and clean.span and clean.span != span:
        cells["clean_offset"] = clean.span.start_seconds
    if span.channels:
        cells[CHANNELS] = " ".join(map(str, span.channels))
    if clean and clean.span and clean.span.channels != span.channels:
        cells[CLEAN_CHANNELS] = " ".join(map(str, clean.span.channels))
    return cells | ({"clean": _cell(clean)} if clean else {})


def _cell(location: Location) -> str:
    return f"{location.pipes[0]}|" if location.pipes else location.name


def as_retry(corpus: Corpus) -> Corpus:
    """Turn a job's list of failures into its input. This drops the causes and the manifest."""
    recordings = [
        replace(each, columns={name: x for name, x in each.columns.items() if name != CAUSE})
        for each in corpus.recordings
    ]
    return replace(corpus, recordings=recordings, rewriter=None)
