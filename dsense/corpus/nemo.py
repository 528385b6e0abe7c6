"""NeMo's manifests: a JSON object for each utterance, with an audio_filepath."""

import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests, timed_labels
from dsense.corpus.base import Companion, Corpus, Enhanced, Recording
from dsense.corpus.folders import has_audio_suffix, ids_of, may_share_stem
from dsense.corpus.listing import cut
from dsense.corpus.manifests import AlignedFiles, Entry, EntryError, entry_in, locate, seconds_in
from dsense.corpus.rows import JsonFormat, Row
from dsense.fs.paths import is_remote
from dsense.fs.spill import DiskDict, DiskSet, Spill, chunks, key_of
from dsense.fs.texts import read_text

# The first of these that an entry has is the audio to enhance.
_KEYS = ("audio_filepath", "audio_filename", "audio_file", "noisy_filepath", "input_filepath")
# The offset applies to these recordings too, but not to an impulse response or a voice prompt.
_ALIGNED_AUDIO = re.compile(
    r"(target|clean|noisy|input|reference|noise|interference)(_file_?path)?"
)
_FEATURES = ("feature_file", "feature_filepath", "feature_filename")  # of the noisy audio


class Nemo(JsonFormat):
    """The ids are the entries' own if all of them differ. Otherwise they come from the paths."""

    keys = _KEYS

    def rows(self) -> Iterator[Row]:
        self.manifest_names, self._bases, self._fields = (
            [self.path.name],
            dict[str, Path](),
            set[str](),
        )
        self._text_of = lru_cache(maxsize=8)(read_text)  # many segments share one file of labels
        entries = map(self._noting_fields, self.json.entries())
        usable = (entry for entry in self.json.entries() if self._usable(entry))
        if _have_own_ids(entries) or _have_own_ids(usable):
            return self.rows_by_id()
        located = ((x, text, self._usable(entry_in(text) or {})) for x, text in self.json.texts())
        return _rows_by_path(self.path.parent, located)

    def context(self) -> object:
        fields = (x for x in self._fields if x in _KEYS or manifests.is_path_field(x))
        return {field: str(self._base(field)) for field in fields}

    def corpus_of(self, rows: Iterable[Row]) -> Corpus:
        rows = list(rows)
        self._file, ids = self.json.file(row[1:] for row in rows), {x: id for id, x, _ in rows}
        entries = self._file.entries
        located, rejected = manifests.parse_entries(self.path, entries, self._location)
        found = {x: Recording(ids[x], at, None, _columns(entries[x])) for x, at in located.items()}
        recordings, repeated = manifests.unique(self.path, found, may_repeat=found)
        self._found = found
        others = [path for position in found for path in self._other_files(entries[position])]
        return Corpus(self.path, recordings, self._file.damaged + rejected + repeated, [], others)

    def consulted(self) -> Iterator[Path]:
        for entry in self._file.entries.values():
            for key in (x for x in entry if x != _key(entry) and manifests.is_path_field(x)):
                yield from manifests.anchors(entry[key], self._base(key))

    def labels(self) -> dict[str, Entry]:
        found = dict[str, Entry]()
        for position, recording in self._found.items():
            entry = self._file.entries[position]
            left_out = _key(entry), "offset", "duration", *_FEATURES
            found.setdefault(recording.id, {x: entry[x] for x in entry if x not in left_out})
        return found

    def companions(self, outputs: Mapping[str, Enhanced]) -> dict[str, dict[str, Companion]]:
        return self._rewritten(outputs)[1].by_id

    def new_entries(self, outputs: Mapping[str, Enhanced]) -> dict[str, Entry]:
        return self._rewritten(outputs)[0]

    def _rewritten(self, outputs: Mapping[str, Enhanced]) -> tuple[dict[str, Entry], AlignedFiles]:
        entries, aligned = {}, AlignedFiles(outputs)
        for position, recording in self._found.items():
            if output := outputs.get(recording.id):
                old = self._file.entries[position]
                new = {_key(old): output.path, "offset": 0.0, "duration": output.seconds}
                for key in (key for key in old if key not in new and manifests.is_path_field(key)):
                    new[key] = self._moved(key, old[key], recording, aligned)
                entries[position] = {x: new.get(x, old[x]) for x in old if x not in _FEATURES}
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
            values = (x for entry in self.json.entries(key) for x in _listed(entry[key]))
            self._bases[key] = manifests.toolkit_base(self.path, values)
        return self._bases[key]

    def _noting_fields(self, entry: Entry) -> Entry:
        self._fields.update(entry)
        return entry

    def _usable(self, entry: Entry) -> Location | None:
        with suppress(EntryError):
            return self._location(self._noting_fields(entry))
        return None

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


def _have_own_ids(entries: Iterable[Entry]) -> bool:
    """Whether each has one, and all differ."""
    seen = Spill()
    for ids in chunks(str(entry.get("id", "")) for entry in entries):
        if not all(ids):
            return False
        seen.add((key_of(id), None) for id in ids)
    return not any(seen.repeated())


def _rows_by_path(
    folder: Path, located: Iterable[tuple[str, str, Location | None]]
) -> Iterator[Row]:
    """An id is the file's path from the lowest folder that also holds the manifest.

    So it does not depend on the other entries' folders. A segment adds its times in ms.
    """

    @lru_cache(maxsize=1_000)
    def from_common(parent: str) -> str:
        return parent.removeprefix(os.path.commonpath([_plain(folder), parent])).lstrip("/")

    waiting, spans = DiskDict(), DiskSet()
    for number, some in enumerate(chunks(located)):
        rows = []
        for position, text, location in some:
            parent, name = os.path.split(_plain(_first_file(location))) if location else ("", "")
            name = name and posixpath.join(from_common(parent), name)
            span = location and location.span
            rows.append([position, text, name, span and [span.start_seconds, span.seconds]])
        waiting[f"{number:09}"] = rows
        spans.update(f"{name}\0{span}" for _, _, name, span in rows if name)
    keep_suffix, segmented = DiskSet(), DiskSet()

    def names() -> Iterator[str]:
        for name, own in itertools.groupby(spans, lambda each: each.partition("\0")[0]):
            segmented.update([name] if len(list(own)) > 1 else [])
            yield name

    for near in cut(names(), str, may_share_stem):
        keep_suffix.update(name for name, id in ids_of(near).items() if id == name)
    any_suffix, any_segments = bool(keep_suffix), bool(segmented)
    for position, text, name, span in itertools.chain.from_iterable(waiting.values()):
        id = name if any_suffix and name in keep_suffix else posixpath.splitext(name)[0]
        if span and (span[0] or (any_segments and name in segmented)):
            start, seconds = span[0] or 0, span[1]
            id += f"_{_milliseconds(start)}-{_milliseconds(start + seconds) if seconds else 'end'}"
        yield id, position, text


def _plain(path: Path) -> str:
    """A normalised path. A URL becomes a path that starts with its bucket."""
    return os.path.normpath(re.sub(r"^[\w+.-]+:/", "", str(path)) if is_remote(path) else path)


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.2f}".removesuffix(".00")
