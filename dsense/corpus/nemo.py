"""NeMo's manifests: a JSON object for each utterance, with an audio_filepath."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests
from dsense.corpus.base import Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.folders import ids_of
from dsense.corpus.manifests import Entry, EntryError, locate, seconds_in
from dsense.fs.paths import is_remote

_KEY = "audio_filepath"


class Nemo(CorpusFormat):
    """The ids are the entries' own if all of them differ. Otherwise they come from the paths."""

    def recognises(self) -> bool:
        return bool(self.source.json and self.source.json.has_key(_KEY))

    def read(self) -> Corpus:
        assert self.source.json
        self._file, self.manifest_names = self.source.json, [self.path.name]
        entries = self._file.entries
        base = manifests.toolkit_base(self.path, (entry.get(_KEY) for entry in entries.values()))
        located, rejected = manifests.parse_entries(
            self.path, entries, lambda x: _location(x, base)
        )
        self._ids = {position: str(entries[position].get("id", "")) for position in located}
        if len(set(self._ids.values()) - {""}) < len(located):
            self._ids = _ids_by_path(self.path.parent, located)
        found = {
            x: Recording(id, located[x], None, _columns(entries[x])) for x, id in self._ids.items()
        }
        recordings = manifests.unique(self.path, found, may_repeat=found)
        return Corpus(self.path, recordings, self._file.damaged + rejected)

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        entries = []
        for position, id in self._ids.items():
            if output := outputs.get(id):
                old = self._file.entries[position]
                new = {_KEY: output.path, "offset": 0.0, "duration": output.seconds}
                entries.append({key: new.get(key, value) for key, value in old.items()})
        return {self.path.name: self._file.rewritten(entries)}


def _columns(entry: Entry) -> dict[str, str]:
    columns = manifests.json_columns(entry, ("id", _KEY))
    if "speaker_id" in columns:
        columns.setdefault("speaker", columns["speaker_id"])
    return columns


def _location(entry: Entry, base: Path) -> Location:
    if not (isinstance(path := entry.get(_KEY), str) and path):
        raise EntryError(f"it needs an {_KEY} that is the path of one file.")
    # In NeMo, a duration of 0 means "to the end of the file".
    seconds = seconds_in(entry.get("duration"), "duration") or None
    span = Span(seconds_in(entry.get("offset"), "offset"), seconds)
    return Location(locate(path, base), None if span == Span() else span)


def _ids_by_path(folder: Path, locations: Mapping[str, Location]) -> dict[str, str]:
    """An id is the file's path from the lowest folder that also holds the manifest.

    So it does not depend on the other entries' folders. A segment adds its times in ms.
    """
    folder, names, spans = _plain(folder), {}, dict[str, set[Span | None]]()
    for position, location in locations.items():
        path = _plain(location.path)
        names[position] = path.relative_to(os.path.commonpath([folder, path.parent])).as_posix()
        spans.setdefault(names[position], set()).add(location.span)
    by_name, ids = ids_of(names.values()), {}
    for position, name in names.items():
        ids[position], span = by_name[name], locations[position].span
        if span and (span.start_seconds or len(spans[name]) > 1):
            start = span.start_seconds or 0
            stop = _milliseconds(start + span.seconds) if span.seconds else "end"
            ids[position] += f"_{_milliseconds(start)}-{stop}"
    return ids


def _plain(path: Path) -> Path:
    """A normalised path. A URL becomes a path that starts with its bucket."""
    return Path(
        os.path.normpath(re.sub(r"^[\w+.-]+:/", "", str(path)) if is_remote(path) else path)
    )


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.2f}".removesuffix(".00")
