"""lhotse's manifests of recordings, and of cuts of single recordings."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests
from dsense.corpus.base import Companion, Corpus, Enhanced, Recording
from dsense.corpus.manifests import (
    AlignedFiles,
    Entry,
    EntryError,
    json_columns,
    locate,
    seconds_in,
)
from dsense.corpus.rows import JsonFormat, Row
from dsense.fs.paths import is_url

SUPERVISED = ("text", "speaker", "language", "gender")
"""The labels that lhotse keeps in a supervision."""

_SPEED_CHANGES = ("Speed", "Tempo")


class Lhotse(JsonFormat):
    """Each cut becomes a file of its own, which starts at time 0."""

    keys = ("sources", "recording", "tracks", "supervisions", "features")

    def rows(self) -> Iterator[Row]:
        self.manifest_names = [self.path.name]
        self._base = manifests.toolkit_base(self.path, _paths(self.json.entries()))
        return self.rows_by_id()

    def context(self) -> object:
        return str(self._base)

    def corpus_of(self, rows: Iterable[Row]) -> Corpus:
        self._file, self._others = self.json.file(row[1:] for row in rows), list[Path]()
        self._found, rejected = manifests.parse_entries(self.path, self._file.entries, self._parse)
        whole = {position for position, each in self._found.items() if not each.noisy.span}
        recordings, repeated = manifests.unique(self.path, self._found, may_repeat=whole)
        entries = ((x.id, self._file.entries[position]) for position, x in self._found.items())
        self.tied_to_rate = {id for id, x in entries if x.get("recording", x).get("transforms")}
        return Corpus(
            self.path, recordings, self._file.damaged + rejected + repeated, [], self._others
        )

    def consulted(self) -> Iterator[Path]:
        paths = list[Any]()
        _with_paths(list(self._file.entries.values()), paths.append)
        return manifests.anchors(paths, self._base)

    def labels(self) -> dict[str, Entry]:
        entries = ((x.id, self._file.entries[position]) for position, x in self._found.items())
        return {id: _labels(entry) for id, entry in entries if "recording" in entry}

    def companions(self, outputs: Mapping[str, Enhanced]) -> dict[str, dict[str, Companion]]:
        return self._rewritten(outputs)[1].by_id

    def new_entries(self, outputs: Mapping[str, Enhanced]) -> dict[str, Entry]:
        return self._rewritten(outputs)[0]

    def _rewritten(self, outputs: Mapping[str, Enhanced]) -> tuple[dict[str, Entry], AlignedFiles]:
        aligned, entries = AlignedFiles(outputs), self._file.entries
        ids = {position: each.id for position, each in self._found.items() if each.id in outputs}
        return {x: self._new_entry(entries[x], id, aligned) for x, id in ids.items()}, aligned

    def _parse(self, entry: Entry) -> Recording:
        try:
            recording = self._recording(entry)
            if self.source.is_enhanced:
                self._check_rewriting(entry, recording.id)
            return recording
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise EntryError(f"it is not a valid lhotse recording or cut ({error!r}).") from None

    def _check_rewriting(self, entry: Entry, id: str) -> None:
        """Rewrite it on trial, so that a bad entry fails now and not with the whole manifest."""
        self._new_entry(entry, id, trial := AlignedFiles({id: Enhanced(self._base, id, 1, 1)}))
        for each in (x for x in trial.by_id.get(id, {}).values() if isinstance(x, Location)):
            self._others += each.files

    def _recording(self, entry: Entry) -> Recording:
        if "recording" in entry:
            span = _span(entry, entry["recording"], _cut_channels(entry))
            location = self._location(entry["recording"], span)
            return Recording(str(entry["id"]), location, None, _columns(entry))
        if "sources" in entry:
            seconds = None if entry.get("transforms") else entry.get("duration")
            location, stated = self._location(entry, None), manifests.stated_seconds(seconds)
            return Recording(str(entry["id"]), location, stated_seconds=stated)
        raise EntryError(
            f"a {entry.get('type', 'cut')} with no recording of its own cannot be enhanced. "
            f"Give it one, as CutSet.save_audios does."
        )

    def _location(self, recording: Entry, span: Span | None) -> Location:
        if not (pipes := tuple(_pipe(source, self._base) for source in recording["sources"])):
            raise EntryError("its recording has no sources.")
        if len(pipes) == 1 and not isinstance(pipes[0], str):
            return Location(pipes[0], span)
        return Location(self.path, span, pipes)

    def _new_entry(self, entry: Entry, id: str, aligned: AlignedFiles) -> Entry:
        output = aligned.outputs[id]
        entry = _with_paths(entry, lambda path: manifests.anchored(path, self._base))
        sizes = _sizes(output.seconds, output.rate_hz)
        if "recording" not in entry:
            new = _in_file(entry, _channels_of(entry), output.path)
            return new if entry.get("transforms") else new | sizes
        old, channels = entry["recording"], _cut_channels(entry)
        if old.get("transforms"):  # lhotse applies them to the output, as it did to the input
            seconds = output.seconds / _speed(old)
            is_complete = abs(seconds - float(entry["duration"])) < 0.01
            sizes = _sizes(
                float(entry["duration"]) if is_complete else seconds, old["sampling_rate"]
            )
        new = _in_file(old, channels, output.path) | sizes
        is_whole = new["num_samples"] == old.get("num_samples") and channels == _channels_of(old)
        new["id"] = (old if is_whole else entry)["id"]  # different audio needs a different id
        cut = {
            key: value for key, value in entry.items() if key != "features"
        }  # of the noisy audio
        start = float(entry["start"])
        if cut.get("supervisions"):
            cut["supervisions"] = [
                _new_supervision(x, new["id"], start) for x in cut["supervisions"]
            ]
        if start and cut.get("custom"):
            cut["custom"] = {name: self._new_custom(cut, name, aligned) for name in cut["custom"]}
        return cut | {"start": 0, "duration": new["duration"], "recording": new}

    def _new_custom(self, cut: Entry, name: str, aligned: AlignedFiles) -> object:
        """An array is shifted in time. lhotse cannot shift a recording, so it is cut instead."""
        value, id = cut["custom"][name], str(cut["id"])
        keys = value.keys() if isinstance(value, dict) else ()
        if "temporal_dim" in keys:
            return _earlier(value, float(cut["start"]))
        if not {"sources", "sampling_rate"} <= set(keys) or cut["custom"].get(f"{name}_unaligned"):
            return value
        location = self._location(value, _span(cut, value, channels := _channels_of(value)))
        if location.runs_commands and not self.source.allow_commands:
            raise EntryError(
                f"its {name} comes from a shell command. If you trust the manifest, pass "
                f"--allow-commands."
            )
        new = _in_file(value, channels, aligned.add(id, name, ".wav", location, location))
        return new | _sizes(float(cut["duration"]), value["sampling_rate"]) | {"id": f"{id}-{name}"}


def _paths(entries: Iterable[Entry]) -> Iterator[object]:
    for entry in entries:
        with suppress(AttributeError, KeyError, TypeError):  # `_parse` reports a bad entry
            yield from (each["source"] for each in entry.get("recording", entry)["sources"])


def _span(cut: Entry, recording: Entry, channels: list[int]) -> Span:
    """The part of the files that lhotse reads. A cut's own times apply after any transforms."""
    start, seconds = (seconds_in(cut[key], key) for key in ("start", "duration"))
    if start is None or seconds is None:
        raise EntryError("a cut needs a start and a duration.")
    if (speed := _speed(recording)) != 1:
        rate_hz = recording["sampling_rate"]  # lhotse rounds to its samples, before and after
        start, seconds = (round(round(x * rate_hz) * speed) / rate_hz for x in (start, seconds))
    return Span(start, seconds, tuple(map(_channels_of(recording).index, channels)))


def _speed(recording: Entry) -> float:
    """The seconds of the files that make one second of the recording."""
    transforms = recording.get("transforms") or []
    return math.prod(x["kwargs"]["factor"] for x in transforms if x["name"] in _SPEED_CHANGES)


def _pipe(source: Entry, base: Path) -> Path | str:
    if source["type"] not in ("file", "url", "command"):
        raise EntryError(f"a source of the type {source['type']!r} is not read. Save it as a file.")
    return str(source["source"]) if source["type"] == "command" else locate(source["source"], base)


def _channels_of(recording: Entry) -> list[int]:
    return [channel for source in recording["sources"] for channel in source["channels"]]


def _cut_channels(cut: Entry) -> list[int]:
    """lhotse loads channels in the order of the sources, whatever the order in the cut."""
    wanted = cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]
    own = _channels_of(recording := cut["recording"])
    if missing := set(wanted).difference(own, recording.get("channel_ids", ())):
        raise EntryError(f"its recording has no channel {min(missing)}. Correct it.")
    return [channel for channel in own if channel in wanted]


def _columns(cut: Entry) -> dict[str, str]:
    return json_columns(cut.get("custom") or {}, ["id"]) | cut_labels(cut, ["speaker", "language"])


def _labels(cut: Entry) -> Entry:
    """Custom recordings and arrays are left out, and so are times that a transform has changed."""
    custom = {
        name: value
        for name, value in (cut.get("custom") or {}).items()
        if not (isinstance(value, dict) and value.keys() & {"sources", "array", "storage_type"})
    }
    olds = (cut.get("supervisions") or []) if _speed(cut["recording"]) == 1 else []
    supervisions = [_new_supervision(x, str(cut["id"]), float(cut["start"])) for x in olds]
    return custom | cut_labels(cut) | ({"supervisions": supervisions} if supervisions else {})


def cut_labels(cut: Entry, shared: Sequence[str] = SUPERVISED[1:]) -> dict[str, str]:
    """The text of a cut's supervisions, and those of the `shared` labels on which all agree."""
    supervisions = sorted(cut.get("supervisions") or [], key=lambda x: float(x.get("start", 0)))
    found = {"text": " ".join(each["text"] for each in supervisions if each.get("text"))}
    for key in shared:
        if len(named := {str(each.get(key) or "") for each in supervisions}) == 1:
            found[key] = named.pop()
    return {key: label for key, label in found.items() if label}


def _with_paths(value: Any, change: Callable[[Any], Any]) -> Any:
    """With a `change` to each path of its recordings, arrays and impulse responses."""
    if isinstance(value, list):
        return [_with_paths(each, change) for each in value]
    if not isinstance(value, dict):
        return value
    paths = ("storage_path", "source") if value.get("type") == "file" else ("storage_path",)
    return {
        x: change(each) if x in paths else _with_paths(each, change) for x, each in value.items()
    }


def _new_supervision(old: Entry, recording_id: str, start: float) -> Entry:
    """A supervision's times count from the cut's start, but alignments from the recording's."""
    new = old | {"recording_id": recording_id}
    if start and old.get("alignment"):
        kinds = old["alignment"].items()
        new["alignment"] = {kind: [_earlier(x, start) for x in items] for kind, items in kinds}
    return new


def _earlier(timed: Any, seconds: float) -> Any:
    """Shift a temporal array or an alignment item. An item may be a list: [symbol, start, ...]."""
    moved, key = timed.copy(), 1 if isinstance(timed, list) else "start"
    moved[key] = round(moved[key] - seconds, 8)
    return moved


def _in_file(recording: Entry, channels: list[int], path: str) -> Entry:
    """The recording, with one file as its only source."""
    source = {"type": "url" if is_url(path) else "file", "channels": channels, "source": path}
    dropped = set(_channels_of(recording)).difference(channels)
    new = recording | {"sources": [source]}
    if "channel_ids" in recording:  # reverberation can give it more channels than its files have
        new["channel_ids"] = [each for each in recording["channel_ids"] if each not in dropped]
    return new


def _sizes(seconds: float, rate_hz: int) -> Entry:
    return {"sampling_rate": rate_hz, "num_samples": round(seconds * rate_hz), "duration": seconds}
