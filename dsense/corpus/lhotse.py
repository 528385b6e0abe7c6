"""lhotse's manifests of recordings, and of cuts of single recordings."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests
from dsense.corpus.base import Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.manifests import Entry, EntryError, JsonFile, json_columns, locate, seconds_in
from dsense.fs.paths import is_url

_KEYS = ("sources", "recording", "tracks", "supervisions", "features")


class Lhotse(CorpusFormat):
    """Each cut becomes a file of its own, which starts at time 0."""

    def recognises(self) -> bool:
        return bool(self.source.json and self.source.json.has_key(*_KEYS))

    def read(self) -> Corpus:
        assert self.source.json
        self._file, self.manifest_names = self.source.json, [self.path.name]
        self._base = manifests.toolkit_base(self.path, _paths(self._file))
        self._found, rejected = manifests.parse_entries(self.path, self._file.entries, self._parse)
        whole = {position for position, each in self._found.items() if not each.noisy.span}
        recordings = manifests.unique(self.path, self._found, may_repeat=whole)
        return Corpus(self.path, recordings, self._file.damaged + rejected)

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        pairs = ((self._file.entries[key], outputs.get(x.id)) for key, x in self._found.items())
        entries = (_new_entry(entry, output) for entry, output in pairs if output)
        return {self.path.name: self._file.rewritten(entries)}

    def _parse(self, entry: Entry) -> Recording:
        try:
            return _recording(entry, self.path, self._base)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise EntryError(f"it is not a valid lhotse recording or cut ({error!r}).") from None


def _paths(file: JsonFile) -> Iterator[object]:
    for entry in file.entries.values():
        with suppress(AttributeError, KeyError, TypeError):  # `_parse` reports a bad entry
            yield from (each["source"] for each in entry.get("recording", entry)["sources"])


def _is_segment(entry: Entry) -> bool:
    """A cut's times apply after any transforms, so a transformed recording is enhanced whole."""
    return "recording" in entry and not entry["recording"].get("transforms")


def _recording(entry: Entry, manifest: Path, base: Path) -> Recording:
    if "sources" not in entry and "recording" not in entry:
        raise EntryError(
            f"a {entry.get('type', 'cut')} with no recording of its own cannot be enhanced. "
            f"Give it one, as CutSet.save_audios does."
        )
    recording = entry.get("recording", entry)
    pipes = tuple(_pipe(source, base) for source in recording["sources"])
    span, columns = None, dict[str, str]()
    if _is_segment(entry):
        channels = tuple(map(_channels_of(recording).index, _listed(entry["channel"])))
        start, seconds = (seconds_in(entry[key], key) for key in ("start", "duration"))
        span, columns = Span(start, seconds, channels), _columns(entry)
    if len(pipes) == 1 and not isinstance(pipes[0], str):
        location = Location(pipes[0], span)
    elif pipes:
        location = Location(manifest, span, pipes)
    else:
        raise EntryError("its recording has no sources.")
    return Recording(str((entry if span else recording)["id"]), location, None, columns)


def _pipe(source: Entry, base: Path) -> Path | str:
    if source["type"] not in ("file", "url", "command"):
        raise EntryError(f"a source of the type {source['type']!r} is not read. Save it as a file.")
    return str(source["source"]) if source["type"] == "command" else locate(source["source"], base)


def _channels_of(recording: Entry) -> list[int]:
    return [channel for source in recording["sources"] for channel in source["channels"]]


def _listed(channel: int | list[int]) -> list[int]:
    return channel if isinstance(channel, list) else [channel]


def _columns(cut: Entry) -> dict[str, str]:
    supervisions = cut.get("supervisions") or []
    found = {"text": " ".join(each["text"] for each in supervisions if each.get("text"))}
    for key in ("speaker", "language"):
        if len(named := {str(each.get(key) or "") for each in supervisions}) == 1:
            found[key] = named.pop()
    return json_columns(cut.get("custom") or {}, ["id"]) | {key: x for key, x in found.items() if x}


def _new_entry(entry: Entry, output: Enhanced) -> Entry:
    if "recording" not in entry:
        return _new_recording(entry, _channels_of(entry), output)
    old = entry["recording"]
    cut = {key: value for key, value in entry.items() if key != "features"}  # of the noisy audio
    if not _is_segment(entry):
        return cut | {"recording": _new_recording(old, _channels_of(old), output)}
    channels = _listed(entry["channel"])
    new = _new_recording(old, channels, output)
    is_whole = new["num_samples"] == old.get("num_samples") and channels == _channels_of(old)
    new["id"] = (old if is_whole else entry)["id"]  # different audio needs a different id
    start = float(entry["start"])
    if cut.get("supervisions"):
        cut["supervisions"] = [_new_supervision(x, new["id"], start) for x in cut["supervisions"]]
    if start and cut.get("custom"):
        cut["custom"] = dict(_new_custom(cut["custom"], start))
    return cut | {"start": 0, "duration": output.seconds, "recording": new}


def _new_supervision(old: Entry, recording_id: str, start: float) -> Entry:
    """A supervision's times count from the cut's start, but alignments from the recording's."""
    new = old | {"recording_id": recording_id}
    if start and old.get("alignment"):
        kinds = old["alignment"].items()
        new["alignment"] = {kind: [_earlier(x, start) for x in items] for kind, items in kinds}
    return new


def _new_custom(fields: Entry, start: float) -> Iterator[tuple[str, object]]:
    """Shift the arrays in time. Drop aligned recordings, which lhotse has no way to shift."""
    for name, value in fields.items():
        keys = value.keys() if isinstance(value, dict) else ()
        if "sources" not in keys or fields.get(f"{name}_unaligned"):
            yield name, _earlier(value, start) if "temporal_dim" in keys else value


def _earlier(timed: Any, seconds: float) -> Any:
    """Shift a temporal array or an alignment item. An item may be a list: [symbol, start, ...]."""
    moved, key = timed.copy(), 1 if isinstance(timed, list) else "start"
    moved[key] = round(moved[key] - seconds, 8)
    return moved


def _new_recording(recording: Entry, channels: list[int], output: Enhanced) -> Entry:
    kind = "url" if is_url(output.path) else "file"
    new: Entry = {"sources": [{"type": kind, "channels": channels, "source": output.path}]}
    if "channel_ids" in recording:
        new["channel_ids"] = sorted(channels)
    if not recording.get("transforms"):
        sizes = {"num_samples": output.n_samples, "duration": output.seconds}
        new |= {"sampling_rate": output.rate_hz, **sizes}
    return recording | new
