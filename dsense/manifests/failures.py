"""The list of what failed, from any kind of INPUT, as a manifest of dsense's own."""

from collections.abc import Iterable

from dsense.audio.locations import Location, Span
from dsense.errors import Failure
from dsense.manifests.corpus import Corpus, Recording
from dsense.manifests.spreadsheet import CAUSE, CHANNELS, CLEAN_CHANNELS, riding
from dsense.tables import csv_text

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
    if recording is None or len(recording.noisy.feeds) > 1:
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
    return f"{location.feeds[0]}|" if location.feeds else str(location.path)
