"""NeMo's manifests: a JSON object for each utterance, with an audio_filepath."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests, timed_labels
from dsense.corpus.base import Companion, Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.folders import has_audio_suffix, ids_of
from dsense.corpus.manifests import AlignedFiles, Entry, EntryError, locate, seconds_in
from dsense.fs.paths import is_remote
from dsense.fs.texts import read_text

# The first of these that an entry has is the audio to enhance.
_KEYS = ("audio_filepath", "audio_filename", "audio_file", "noisy_filepath", "input_filepath")
# The offset applies to these recordings too, but not to an impulse response or a voice prompt.
_ALIGNED_AUDIO = re.compile(
    r"(target|clean|noisy|input|reference|noise|interference)(_file_?path)?"
)
_FEATURES = ("feature_file", "feature_filepath", "feature_filename")  # of the noisy audio


class Nemo(CorpusFormat):
    """The ids are the entries' own if all of them differ. Otherwise they come from the paths."""

    def recognises(self) -> bool:
        return bool(self.source.json and self.source.json.has_key(*_KEYS))

    def read(self) -> Corpus:
        assert self.source.json
        self._file, self.manifest_names = self.source.json, [self.path.name]
        self._bases, entries = dict[str, Path](), self._file.entries
        self._text_of = lru_cache(maxsize=8)(read_text)  # many segments share one file of labels
        located, rejected = manifests.parse_entries(self.path, entries, self._location)
        ids = {position: str(entries[position].get("id", "")) for position in located}
        if len(set(ids.values()) - {""}) < len(located):
            ids = _ids_by_path(self.path.parent, located)
        found = {x: Recording(id, located[x], None, _columns(entries[x])) for x, id in ids.items()}
        recordings, repeated = manifests.unique(self.path, found, may_repeat=found)
        self._found = found
        others = [path for position in found for path in self._other_files(entries[position])]
        return Corpus(self.path, recordings, self._file.damaged + rejected + repeated, [], others)

    def labels(self) -> dict[str, Entry]:
        found = dict[str, Entry]()
        for position, recording in self._found.items():
            entry = self._file.entries[position]
            left_out = _key(entry), "offset", "duration", *_FEATURES
            found.setdefault(recording.id, {x: entry[x] for x in entry if x not in left_out})
        return found

    def companions(self, outputs: Mapping[str, Enhanced]) -> dict[str, dict[str, Companion]]:
        return self._rewritten(outputs)[1].by_id

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        return {self.path.name: self._file.rewritten(self._rewritten(outputs)[0])}

    def _rewritten(self, outputs: Mapping[str, Enhanced]) -> tuple[list[Entry], AlignedFiles]:
        entries, aligned = [], AlignedFiles(outputs)
        for position, recording in self._found.items():
            if output := outputs.get(recording.id):
                old = self._file.entries[position]
                new = {_key(old): output.path, "offset": 0.0, "duration": output.seconds}
                for key in (key for key in old if key not in new and manifests.is_path_field(key)):
                    new[key] = self._moved(key, old[key], recording, aligned)
                entries.append({x: new.get(x, old[x]) for x in old if x not in _FEATURES})
        return entries, aligned

    def _moved(self, key: str, value: Any, recording: Recording, aligned: AlignedFiles) -> Any:
        """The path of another file of the entry. One with times is cut to match the output."""
        if isinstance(value, list):
            return [self._moved(key, each, recording, aligned) for each in value]
        span, id = recording.noisy.span, recording.id
        if not (span and span.start_seconds and _is_timed(key, value)):
            return manifests.anchored(value, self._base(key))
        path, start, output = (
            locate(value, self._base(key)),
            span.start_seconds,
            aligned.outputs[id],
        )
        if has_audio_suffix(value):
            return aligned.add(id, key, ".wav", path, Location(path, Span(start, output.seconds)))
        names = _first_file(recording.noisy).stem, Path(output.name).stem

        def labels() -> str:
            return timed_labels.excerpt(path, self._text_of(path), names, start, output.seconds)

        return aligned.add(id, key, path.suffix, path, labels)

    def _base(self, key: str) -> Path:
        """Each field has its own, because labels and audio often come from different scripts."""
        if key not in self._bases:
            values = (x for entry in self._file.entries.values() for x in _listed(entry.get(key)))
            self._bases[key] = manifests.toolkit_base(self.path, values)
        return self._bases[key]

    def _location(self, entry: Entry) -> Location:
        texts = _listed(entry.get(key := _key(entry)))
        if not (texts and all(isinstance(text, str) and text for text in texts)):
            raise EntryError(f"it needs an {key} that is a path, or a path for each channel.")
        paths = tuple(locate(text, self._base(key)) for text in texts)
        # In NeMo, a duration of 0 means "to the end of the file".
        seconds = seconds_in(entry.get("duration"), "duration") or None
        span = Span(seconds_in(entry.get("offset"), "offset"), seconds)
        chosen = None if span == Span() else span
        if span.start_seconds and self.source.is_enhanced:
            list(self._other_files(entry, strictly=True))  # these will have to be cut
        return Location(self.path, chosen, paths) if paths[1:] else Location(paths[0], chosen)

    def _other_files(self, entry: Entry, *, strictly: bool = False) -> Iterator[Path]:
        """The entry's labels and references. With `strictly`, a bad path raises an error."""
        for key in (key for key in entry if key != _key(entry) and manifests.is_path_field(key)):
            for text in (text for text in _listed(entry[key]) if _is_timed(key, text)):
                try:
                    yield locate(text, self._base(key))
                except EntryError:
                    if strictly:
                        raise


def _key(entry: Entry) -> str:
    return next((key for key in _KEYS if key in entry), _KEYS[0])


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_timed(key: str, value: object) -> bool:
    """Whether it names a file whose times count from the start of the entry's audio file."""
    if not isinstance(value, str):
        return False
    is_aligned_audio = has_audio_suffix(value) and bool(_ALIGNED_AUDIO.fullmatch(key))
    return is_aligned_audio or Path(value).suffix.lower() in timed_labels.LAYOUTS


def _first_file(location: Location) -> Path:
    return location.files[1] if location.pipes else location.path


def _columns(entry: Entry) -> dict[str, str]:
    columns = manifests.json_columns(entry, ("id", _key(entry)))
    if "speaker_id" in columns:
        columns.setdefault("speaker", columns["speaker_id"])
    return columns


def _ids_by_path(folder: Path, locations: Mapping[str, Location]) -> dict[str, str]:
    """An id is the file's path from the lowest folder that also holds the manifest.

    So it does not depend on the other entries' folders. A segment adds its times in ms.
    """
    folder, names, spans = _plain(folder), {}, dict[str, set[Span | None]]()
    for position, location in locations.items():
        path = _plain(_first_file(location))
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
