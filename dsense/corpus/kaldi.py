"""Kaldi's data folders: wav.scp, and the segments, text and utt2spk beside it."""

import re
from collections.abc import Iterator, Mapping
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
    seconds_in,
    toolkit_base,
)
from dsense.errors import DsenseError
from dsense.fs.tables import read_text

NAME = "wav.scp"
_SEGMENTS = "segments"
_COLUMNS = {"text": "text", "utt2spk": "speaker"}
_DURATIONS = ("utt2dur", "reco2dur")
# What describes features, which were the noisy audio's, is not among these.
_CARRIED = re.compile(r"text|reco2dur|utt2(?!num_frames).+|spk2.+")

Tables = Mapping[str, Mapping[str, str]]


def is_data_folder(folder: Path) -> bool:
    """As against a folder of audio that happens to have a wav.scp."""
    return (folder / NAME).is_file() and any((folder / x).is_file() for x in (_SEGMENTS, *_COLUMNS))


def read(path: Path) -> Corpus:
    named = (x for x in path.parent.iterdir() if x.name == _SEGMENTS or _CARRIED.fullmatch(x.name))
    siblings = sorted(each for each in named if each.is_file())
    carried = [each for each in siblings if _CARRIED.fullmatch(each.name)]
    tables = {each.name: {key: rest for _, key, rest in _lines(each)} for each in carried}
    segments = path.with_name(_SEGMENTS)
    listed, recordings = list(_lines(path)), dict[str, str]()
    for place, key, rest in listed:
        if recordings.setdefault(key, rest) != rest:
            raise DsenseError(f"{path}, {place}: the id {key!r} comes twice. Change one.")
    base = toolkit_base(path, recordings.values())
    entries = Entries(segments if segments in siblings else path)
    for place, id, rest in _lines(segments) if segments in siblings else listed:
        try:
            target, span = _segment(rest, recordings) if segments in siblings else (rest, None)
            location = _location(path, target, span, base)
        except EntryError as error:
            entries.reject(place, id, error)
            continue
        columns = {name: tables[key].get(id, "") for key, name in _COLUMNS.items() if key in tables}
        entries.add(place, Recording(id, location, None, columns))
    names = [path.name, *([_SEGMENTS] if segments in siblings else []), *tables]
    rewriter = Rewriter(
        names, partial(_rewritten, names, tables), [] if segments in siblings else [_SEGMENTS]
    )
    return Corpus(path, entries.recordings, entries.rejected, [], [segments, *carried], rewriter)


def _lines(path: Path) -> Iterator[tuple[str, str, str]]:
    """Each line's place, its first word and the rest."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if words := line.strip().split(maxsplit=1):
            yield f"line {number}", words[0], "".join(words[1:])


def _segment(text: str, recordings: Mapping[str, str]) -> tuple[str, Span]:
    words = text.split()
    if len(words) not in (3, 4) or not "".join(words[3:] or "0").isdecimal():
        raise EntryError("it needs an id, a recording's id, a start, an end and perhaps a channel.")
    recording, start_text, stop_text, *channels = words
    if recording not in recordings:
        raise EntryError(f"{NAME} has no recording {recording!r}. Add it.")
    start = seconds_in(start_text, "start") or 0.0
    stop = None if re.fullmatch(r"-1(\.0*)?", stop_text) else seconds_in(stop_text, "end")
    if stop is not None and stop <= start:
        raise EntryError(f"it ends at {stop:g} s, which is not after its start.")
    return recordings[recording], Span(start, stop and stop - start, tuple(map(int, channels)))


def _location(manifest: Path, target: str, span: Span | None, base: Path) -> Location:
    if target.endswith("|"):
        return Location(manifest, span, (target.removesuffix("|"),))
    if not target or re.search(r"\.ark:\d+$", target):
        raise EntryError("it needs the path of an audio file, or a command that ends in |.")
    return Location(locate(target, base), span)


def _rewritten(names: list[str], tables: Tables, outputs: Mapping[str, Enhanced]) -> list[bytes]:
    """Each utterance has become a recording of its own, under the same id."""
    ids = sorted(outputs)  # by code point, which for UTF-8 is the byte order that Kaldi wants
    speakers = {tables.get("utt2spk", {}).get(id) for id in ids}

    def rows(name: str) -> Mapping[str, str]:
        if name == names[0]:
            return {id: outputs[id].path for id in ids}
        if name == _SEGMENTS:
            return {id: f"{id} 0 {outputs[id].seconds}" for id in ids}
        if name in _DURATIONS:
            return {id: str(outputs[id].seconds) for id in ids}
        if name == "spk2utt":
            left = {
                key: [x for x in rest.split() if x in outputs] for key, rest in tables[name].items()
            }
            return {key: " ".join(kept) for key, kept in sorted(left.items()) if kept}
        keys = speakers if name.startswith("spk2") else outputs
        return {key: rest for key, rest in sorted(tables[name].items()) if key in keys}

    texts = ("".join(f"{key} {rest}\n" for key, rest in rows(name).items()) for name in names)
    return [text.encode(errors="surrogateescape") for text in texts]
