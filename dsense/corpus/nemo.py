"""NeMo's manifests: a JSON object for each utterance, with an audio_filepath."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus.base import (
    Corpus,
    Enhanced,
    Entries,
    EntryError,
    Recording,
    Rewriter,
    locate,
    scalars,
    seconds_in,
    toolkit_base,
)
from dsense.corpus.folders import ids_of
from dsense.corpus.json_lines import Entry, JsonFile
from dsense.fs.paths import is_remote

KEY = "audio_filepath"


def read(file: JsonFile, entries: Entries) -> Corpus:
    """Ids are the entries' own if each has a different one, and otherwise come from the paths."""
    base, locations = toolkit_base(file.path, (x.get(KEY) for x in file.entries.values())), {}
    for place, entry in file.entries.items():
        try:
            locations[place] = _location(entry, base)
        except EntryError as error:
            entries.reject(place, entry.get("id"), error)
    ids = {place: str(file.entries[place].get("id", "")) for place in locations}
    if len(set(ids.values()) - {""}) < len(ids):
        ids = _ids_by_path(file.path.parent, locations)
    for place, location in locations.items():
        columns = scalars(file.entries[place], ("id", KEY))
        if "speaker_id" in columns:
            columns.setdefault("speaker", columns["speaker_id"])
        entries.add(place, Recording(ids[place], location, None, columns), may_repeat=True)
    rewriter = Rewriter([file.path.name], partial(_rewritten, file, ids))
    return Corpus(file.path, entries.recordings, entries.rejected, rewriter=rewriter)


def _location(entry: Entry, base: Path) -> Location:
    if not (isinstance(path := entry.get(KEY), str) and path):
        raise EntryError(f"it needs an {KEY} that is the path of one file.")
    # To NeMo, a duration of 0 means all the rest.
    seconds = seconds_in(entry.get("duration"), "duration") or None
    span = Span(seconds_in(entry.get("offset"), "offset"), seconds)
    return Location(locate(path, base), None if span == Span() else span)


def _ids_by_path(folder: Path, locations: Mapping[str, Location]) -> dict[str, str]:
    """From the lowest folder that holds both the manifest and the file, so that other entries have
    no say. A segment adds its times in ms."""
    folder, names = _plain(folder), {}
    for place, location in locations.items():
        path = _plain(location.path)
        names[place] = path.relative_to(os.path.commonpath([folder, path.parent])).as_posix()
    by_name, spans = ids_of(names.values()), dict[str, set[Span | None]]()
    for place, name in names.items():
        spans.setdefault(name, set()).add(locations[place].span)
    ids = {}
    for place, name in names.items():
        ids[place], span = by_name[name], locations[place].span
        if span and (span.start_seconds or len(spans[name]) > 1):
            start = span.start_seconds or 0
            stop = _milliseconds(start + span.seconds) if span.seconds else "end"
            ids[place] += f"_{_milliseconds(start)}-{stop}"
    return ids


def _plain(path: Path) -> Path:
    """A URL reads as a path that starts with its bucket."""
    return Path(
        os.path.normpath(re.sub(r"^[\w+.-]+:/", "", str(path)) if is_remote(path) else path)
    )


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.2f}".removesuffix(".00")


def _rewritten(
    file: JsonFile, ids: Mapping[str, str], outputs: Mapping[str, Enhanced]
) -> list[bytes]:
    entries = []
    for place, id in ids.items():
        if output := outputs.get(id):
            new = {KEY: output.path, "offset": 0.0, "duration": output.seconds}
            entries.append({key: new.get(key, value) for key, value in file.entries[place].items()})
    return [file.content(entries)]
