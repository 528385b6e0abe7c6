"""NeMo's manifests: a JSON object for each utterance, with an audio_filepath."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from dsense.audio.folders import ids_of
from dsense.audio.locations import Location, Span
from dsense.manifests.corpus import (
    Corpus,
    Enhanced,
    Entries,
    EntryError,
    Recording,
    Rewriter,
    locate,
    scalars,
    seconds_in,
    toolkit_bases,
)
from dsense.manifests.json_lines import Entry, JsonFile

KEY = "audio_filepath"


def read(file: JsonFile, entries: Entries) -> Corpus:
    """Ids are the entries' own if each has a different one, and otherwise come from the paths."""
    bases, locations = toolkit_bases(file.path), {}
    for place, entry in file.entries.items():
        try:
            locations[place] = _location(entry, bases)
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


def _location(entry: Entry, bases: list[Path]) -> Location:
    if not (isinstance(path := entry.get(KEY), str) and path):
        raise EntryError(f"it needs an {KEY} that is the path of one file.")
    # To NeMo, a duration of 0 means all the rest.
    seconds = seconds_in(entry.get("duration"), "duration") or None
    span = Span(seconds_in(entry.get("offset"), "offset"), seconds)
    return Location(locate(path, bases), None if span == Span() else span)


def _ids_by_path(folder: Path, locations: Mapping[str, Location]) -> dict[str, str]:
    """From the manifest's folder, if the files are all below it. A segment adds its times in ms."""
    paths = {place: Path(os.path.normpath(each.path)) for place, each in locations.items()}
    root = Path(os.path.commonpath([each.parent for each in paths.values()] or [folder]))
    root = folder if root.is_relative_to(folder) else root
    names = {place: path.relative_to(root).as_posix() for place, path in paths.items()}
    by_name, spans = ids_of(names.values()), dict[str, set[Span | None]]()
    for place, name in names.items():
        spans.setdefault(name, set()).add(locations[place].span)
    ids = {}
    for place, name in names.items():
        ids[place], span = by_name[name], locations[place].span
        if span and (span.start_seconds or len(spans[name]) > 1):
            start = span.start_seconds or 0
            stop = f"{1000 * (start + span.seconds):.0f}" if span.seconds else "end"
            ids[place] += f"_{1000 * start:.0f}-{stop}"
    return ids


def _rewritten(
    file: JsonFile, ids: Mapping[str, str], outputs: Mapping[str, Enhanced]
) -> list[bytes]:
    entries = []
    for place, id in ids.items():
        if output := outputs.get(id):
            new = {KEY: output.path, "offset": 0.0, "duration": output.seconds}
            entries.append({key: new.get(key, value) for key, value in file.entries[place].items()})
    return [file.content(entries)]
