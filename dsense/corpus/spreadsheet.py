"""dsense's own manifest: CSV or TSV with the columns id, noisy and perhaps clean."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus.base import (
    SIDES,
    Corpus,
    Enhanced,
    Entries,
    EntryError,
    Recording,
    Rewriter,
    locate,
    seconds_in,
)
from dsense.errors import DsenseError, Failure
from dsense.fs.tables import Table, csv_text

CAUSE, CHANNELS, CLEAN_CHANNELS = "failure", "use_channels", "clean_channels"


def read(table: Table, side: str) -> Corpus:
    path, unpaired, spare = table.path, [], list[Path]()
    entries = Entries(path)
    for row in table.rows:
        cells, place = row.cells, f"line {row.line}"
        try:
            sides = {name: _location(table, cells, name) for name in SIDES if cells.get(name)}
            spare += (each.path for each in sides.values() if side not in sides or not cells["id"])
            if not cells["id"] or side not in sides:
                raise EntryError(f"the {side if cells['id'] else 'id'} cell is empty. Fill it in.")
        except EntryError as error:
            entries.reject(place, cells["id"], error)
            continue
        if "clean" not in sides:
            cause = f"{path}, {place}: mismatched; the clean cell is empty. Fill it in."
            unpaired.append(Failure(cells["id"], cause))
        noisy = sides.get("noisy", sides[side])
        entries.add(place, Recording(cells["id"], noisy, sides.get("clean"), columns_in(cells)))
    _refuse_unread_times(table, side)
    rewriter = Rewriter([path.name], partial(_rewritten, table))
    corpus = Corpus(path, entries.recordings, entries.rejected, unpaired, spare, rewriter)
    return corpus if corpus.has_clean else replace(corpus, unpaired=[])


def columns_in(cells: Mapping[str, str]) -> dict[str, str]:
    """Those of a row that ride along with its recording."""
    return {key: cell for key, cell in cells.items() if key not in ("id", *SIDES)}


def riding(columns: Mapping[str, str]) -> dict[str, str]:
    """Those that can ride along into another manifest, and not be taken for its own."""
    own = ("id", *SIDES, "offset", "duration", "clean_offset", CHANNELS, CLEAN_CHANNELS, CAUSE)
    return {name: cell for name, cell in columns.items() if name not in own}


def _refuse_unread_times(table: Table, side: str) -> None:
    """A file on several rows, with times under another name, would be enhanced whole for each."""
    files = [row.cells[side] for row in table.rows if row.cells[side]]
    if "offset" in table.names or len(set(files)) == len(files):
        return
    for name in table.names:
        is_start = re.match("start|begin", name) or difflib.get_close_matches(
            name, ["offset"], 1, 0.8
        )
        if is_start and len({(row.cells[side], row.cells[name]) for row in table.rows}) > len(
            set(files)
        ):
            raise DsenseError(
                f"{table.path}: the column {name!r} selects no segment. Give the columns offset "
                f"and duration, in seconds; or rename it if whole files are meant."
            )


def _location(table: Table, cells: Mapping[str, str], side: str) -> Location:
    """With no column of offsets, a duration is a column like any other: it may be in any unit."""

    def seconds_of(name: str) -> float | None:
        cell = cells.get(name, "") if "offset" in cells else ""
        # Spreadsheets that write a decimal comma save with another separator.
        return seconds_in(
            cell if table.dialect["delimiter"] == "," else cell.replace(",", "."), name
        )

    manifest, seconds = table.path, seconds_of("duration") or None
    start = seconds_of(
        "clean_offset" if side == "clean" and cells.get("clean_offset") else "offset"
    )
    picks = CLEAN_CHANNELS if side == "clean" and cells.get(CLEAN_CHANNELS) else CHANNELS
    if not re.fullmatch(r"[0-9 ]*", channels := cells.get(picks, "").removesuffix(".0")):
        raise EntryError(f"{picks}, {channels!r}, is not numbers such as 0 1.")
    span = Span(start, seconds, tuple(map(int, channels.split())))
    chosen = None if span == Span() else span
    if cells[side].endswith("|"):
        return Location(manifest, chosen, (cells[side].removesuffix("|").strip(),))
    return Location(locate(cells[side], manifest.parent), chosen)


def _rewritten(table: Table, outputs: Mapping[str, Enhanced]) -> list[bytes]:
    """Each output is a whole file, but its clean side is still a segment."""

    def changes(cells: Mapping[str, str]) -> dict[str, str] | None:
        if not (output := outputs.get(cells["id"])):
            return None
        # With ./ in front, a name is no formula to a spreadsheet.
        new = {"noisy": output.name if output.name[0].isalnum() else f"./{output.name}"}
        if (clean := cells.get("clean")) and not clean.endswith("|"):
            new["clean"] = str(locate(clean, table.path.parent))
        if cells.get("offset"):
            new["offset"] = "0"
            if clean:
                new["clean_offset"] = cells.get("clean_offset") or cells["offset"]
        if cells.get(CHANNELS):
            new[CHANNELS] = ""
            if clean:
                new[CLEAN_CHANNELS] = cells.get(CLEAN_CHANNELS) or cells[CHANNELS]
        return new

    return [table.rewritten(changes).encode(errors="surrogateescape")]


FAILURES_NAME = "failures.csv"


def failures_text(corpus: Corpus, failures: Iterable[Failure]) -> str:
    """A manifest of what failed, with the causes."""
    recordings = {each.id: each for each in corpus.recordings + corpus.refused}
    causes: dict[str, list[str]] = {}
    for failure in failures:
        causes.setdefault(failure.id, []).append(failure.cause)
    rows = [
        {"id": id, "noisy": "", CAUSE: " ".join(found), **_cells(recordings.get(id))}
        for id, found in causes.items()
    ]
    return csv_text([], rows)


def _cells(recording: Recording | None) -> dict[str, object]:
    """Those that `spreadsheet.read` turns back into it. They cannot say a file for each channel."""
    if recording is None or len(recording.noisy.pipes) > 1:
        return {}
    span, clean = recording.noisy.span or Span(), recording.clean
    cells: dict[str, object] = {"noisy": _cell(recording.noisy), **riding(recording.columns)}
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
    return f"{location.pipes[0]}|" if location.pipes else str(location.path)


def as_retry(corpus: Corpus) -> Corpus:
    """A job's own list of failures, as its input: without the causes, and with no manifest."""
    recordings = [
        replace(each, columns={name: x for name, x in each.columns.items() if name != CAUSE})
        for each in corpus.recordings
    ]
    return replace(corpus, recordings=recordings, rewriter=None)
