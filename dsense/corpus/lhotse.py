"""lhotse's manifests of recordings, and of cuts of single recordings."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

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
from dsense.corpus.json_lines import Entry, JsonFile
from dsense.fs.paths import is_url

KEYS = ("sources", "recording", "tracks", "supervisions", "features")


def read(file: JsonFile, entries: Entries) -> Corpus:
    base, ids = toolkit_base(file.path, _paths(file)), {}
    for place, entry in file.entries.items():
        try:
            recording = _recording(entry, file.path, base)
        except EntryError as error:
            entries.reject(place, entry.get("id"), error)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"it is not a recording or a cut as lhotse writes them ({error!r})."
            entries.reject(place, entry.get("id"), cause)
        else:
            entries.add(place, recording, may_repeat=not _is_cut_out(entry))
            ids[place] = recording.id
    rewriter = Rewriter([file.path.name], partial(_rewritten, file, ids))
    return Corpus(file.path, entries.recordings, entries.rejected, rewriter=rewriter)


def _paths(file: JsonFile) -> Iterator[object]:
    for entry in file.entries.values():
        with suppress(AttributeError, KeyError, TypeError):  # reported when its turn comes
            yield from (each["source"] for each in entry.get("recording", entry)["sources"])


def _is_cut_out(entry: Entry) -> bool:
    """A cut's times are after its recording's transforms, so such a recording is enhanced whole."""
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
    if _is_cut_out(entry):
        channels = tuple(map(_channels_of(recording).index, _listed(entry["channel"])))
        times = (seconds_in(entry[key], key) for key in ("start", "duration"))
        span, columns = Span(next(times), next(times), channels), _columns(entry)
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
    return scalars(cut.get("custom") or {}, ["id"]) | {key: x for key, x in found.items() if x}


def _rewritten(
    file: JsonFile, ids: Mapping[str, str], outputs: Mapping[str, Enhanced]
) -> list[bytes]:
    entries = ((file.entries[place], outputs.get(id)) for place, id in ids.items())
    return [file.content(_entry(entry, output) for entry, output in entries if output)]


def _entry(entry: Entry, output: Enhanced) -> Entry:
    if "recording" not in entry:
        return _pointing(entry, _channels_of(entry), output)
    old = entry["recording"]
    cut = {key: value for key, value in entry.items() if key != "features"}  # those of the noise
    if not _is_cut_out(entry):
        return cut | {"recording": _pointing(old, _channels_of(old), output)}
    channels = _listed(entry["channel"])
    new = _pointing(old, channels, output)
    is_whole = new["num_samples"] == old.get("num_samples") and channels == _channels_of(old)
    new["id"] = (old if is_whole else entry)["id"]  # two different recordings must not share one
    start = float(entry["start"])
    if cut.get("supervisions"):
        cut["supervisions"] = [_supervision(x, new["id"], start) for x in cut["supervisions"]]
    if start and cut.get("custom"):
        cut["custom"] = dict(_custom(cut["custom"], start))
    return cut | {"start": 0, "duration": output.seconds, "recording": new}


def _supervision(old: Entry, recording_id: str, start: float) -> Entry:
    """Its own times count from the cut's `start`, but its alignments' from the recording's."""
    new = old | {"recording_id": recording_id}
    if start and old.get("alignment"):
        kinds = old["alignment"].items()
        new["alignment"] = {kind: [_earlier(x, start) for x in items] for kind, items in kinds}
    return new


def _custom(fields: Entry, start: float) -> Iterator[tuple[str, object]]:
    """lhotse reads another recording from the cut's `start`, and has no offset for one. So it is
    left out, or it would be read from the wrong place."""
    for name, value in fields.items():
        keys = value.keys() if isinstance(value, dict) else ()
        if "sources" not in keys or fields.get(f"{name}_unaligned"):
            yield name, _earlier(value, start) if "temporal_dim" in keys else value


def _earlier(timed: Any, seconds: float) -> Any:
    """An array in time, or an alignment's item, which may be a list with its start second."""
    moved, key = timed.copy(), 1 if isinstance(timed, list) else "start"
    moved[key] = round(moved[key] - seconds, 8)
    return moved


def _pointing(recording: Entry, channels: list[int], output: Enhanced) -> Entry:
    kind = "url" if is_url(output.path) else "file"
    new: Entry = {"sources": [{"type": kind, "channels": channels, "source": output.path}]}
    if "channel_ids" in recording:
        new["channel_ids"] = sorted(channels)
    if not recording.get("transforms"):
        sizes = {"num_samples": output.n_samples, "duration": output.seconds}
        new |= {"sampling_rate": output.rate_hz, **sizes}
    return recording | new
