"""Kaldi's data folders: wav.scp, and the files segments, text and utt2spk beside it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests
from dsense.corpus.base import Corpus, Enhanced, Recording
from dsense.corpus.folders import left_out
from dsense.corpus.manifests import Entry, EntryError, locate, seconds_in, unique
from dsense.corpus.rows import Row, RowFormat
from dsense.errors import Failure
from dsense.fs.spill import DiskDict, DiskSet, Spill, chunks, key_of, text_of
from dsense.fs.texts import Lines, file_content, text_in

_WAV_SCP, _SEGMENTS, _SPK2UTT = "wav.scp", "segments", "spk2utt"
_COLUMNS = {"text": "text", "utt2spk": "speaker"}
# Files about features are not copied, because the features came from the noisy audio.
_COPIED = re.compile(r"text|reco2dur|utt2(?!num_frames).+|spk2.+")


class Kaldi(RowFormat):
    """Each utterance becomes a recording of its own, under the same id.

    A row is a line of the segments, or else of wav.scp, with what the other files say of it.
    """

    def recognises(self) -> bool:
        if self.source.is_file:
            return self.path.name.lower().endswith((".scp", ".scp.gz"))
        # A folder of audio that only happens to have a wav.scp is not a data folder.
        return bool(_file(self.path, _WAV_SCP)) and (
            any(_file(self.path, name) for name in (_SEGMENTS, *_COLUMNS))
            or not self.source.folder.has_audio
        )

    def rows(self) -> Iterator[Row]:
        self.path = path = (
            self.path if self.source.is_file else _file(self.path, _WAV_SCP) or self.path
        )
        names = sorted({each.name.removesuffix(".gz") for each in path.parent.iterdir()})
        copied = {
            x: file for x in filter(_COPIED.fullmatch, names) if (file := _file(path.parent, x))
        }
        self._tables = {name: self._table(name, file) for name, file in copied.items()}
        self._segments, recordings = _file(path.parent, _SEGMENTS), self._lines(path)
        self._base = manifests.toolkit_base(path, (rest for *_, rest in _split(recordings)))
        self._files = [path, *filter(None, [self._segments]), *copied.values()]
        self.manifest_names = [each.name for each in self._files]
        self.stale_names = [
            x for x in (_SEGMENTS, f"{_SEGMENTS}.gz") if x not in self.manifest_names
        ]
        if self._segments:
            return self._segment_rows(recordings, self._lines(self._segments))
        return (self._row(position, id, audio) for position, id, audio in _split(recordings))

    def context(self) -> object:
        return str(self._base), self.manifest_names

    def corpus_of(self, rows: Iterable[Row]) -> Corpus:
        entries, repeated = dict[str, Entry](), list[Failure]()
        for _, position, content in rows:
            if isinstance(content, str):
                repeated.append(Failure(position, content))
            else:
                entries[position] = content
        listing, parse = (
            self._segments or self.path,
            self._segment if self._segments else self._recording,
        )
        found, rejected = manifests.parse_entries(listing, entries, parse)
        recordings, more = unique(listing, found, may_repeat=() if self._segments else found)
        self._entries = {each.id: entries[position] for position, each in found.items()}
        return Corpus(self.path, recordings, repeated + rejected + more, other_files=self._files)

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        tables = {name: self._new_table(name, outputs) for name in self.manifest_names}
        return {name: _content(name, sorted(table.items())) for name, table in tables.items()}

    def join_manifest(self, name: str, contents: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
        """Kaldi needs the byte order of UTF-8. A speaker may be in several partitions."""
        lines, is_list = Spill(), name.removesuffix(".gz") == _SPK2UTT
        for content in contents():
            own = _split(text_in(name, content).split("\n"))
            lines.add((key_of(x), key_of(rest)) for _, x, rest in own)
        merged = (
            (text_of(x), _in_order(map(text_of, rests)) if is_list else text_of(rests[0]))
            for x, rests in lines.groups()
        )
        pieces = chunks(merged) if lines.count() else [[]]  # no bytes at all are not valid gzip
        return (_content(name, each) for each in pieces)

    def _new_table(self, name: str, outputs: Mapping[str, Enhanced]) -> dict[str, str]:
        if name == self.path.name:
            return {id: output.path for id, output in outputs.items()}
        name = name.removesuffix(".gz")
        if name == _SEGMENTS:
            return {id: f"{id} 0 {output.seconds}" for id, output in outputs.items()}
        if name in ("utt2dur", "reco2dur"):
            return {id: str(output.seconds) for id, output in outputs.items()}
        known = {
            id: own for id in outputs if (own := self._entries[id]["labels"])[name] is not None
        }
        if name == _SPK2UTT:
            ids = defaultdict(list)
            for id, own in known.items():
                ids[own[name]].append(id)
            return {speaker: _in_order(own) for speaker, own in ids.items()}
        return {x["utt2spk"] if name.startswith("spk2") else id: x[name] for id, x in known.items()}

    def _table(self, name: str, file: Path) -> DiskDict:
        """The rest of each line by its first word. But spk2utt gives each utterance's speaker."""
        lines = ((key, rest) for _, key, rest in _split(self._lines(file)))
        if name == _SPK2UTT:
            return DiskDict((id, speaker) for speaker, ids in lines for id in ids.split())
        return DiskDict(lines)

    def _row(self, position: str, id: str, audio: str | None, segment: str = "") -> Row:
        labels = {name: table.get(id) for name, table in self._tables.items()}
        for name in (x for x in labels if x.startswith("spk2") and x != _SPK2UTT):
            labels[name] = self._tables[name].get(labels.get("utt2spk") or "")
        return id, position, {"id": id, "audio": audio, "segment": segment, "labels": labels}

    def _segment_rows(self, recordings: Lines, segments: Lines) -> Iterator[Row]:
        """The content of a row for a repeated recording is the cause of its failure."""
        audio = Spill()
        audio.add((key_of(id), f"{position}\n{rest}") for position, id, rest in _split(recordings))
        for key in audio.repeated():
            (first, own), *others = (each.split("\n") for each in audio.values(key))
            for position in (position for position, rest in others if rest != own):
                yield (
                    "",
                    position,
                    manifests.repeated_id(self.path, first, position, text_of(key)).cause,
                )
        for position, id, rest in _split(segments):
            found = audio.values(key_of("".join(rest.split()[:1])))
            yield self._row(position, id, found[0].split("\n")[1] if found else None, rest)
        used = DiskSet(word for *_, rest in _split(segments) for word in rest.split()[:1])
        unused = DiskSet(id for id in map(text_of, audio.distinct()) if id not in used)
        why = f"{self.manifest_names[1]} has no line for them."
        self.source.notes.extend(left_out(self.path, unused, "recording", why))

    def _segment(self, entry: Entry) -> Recording:
        words = entry["segment"].split()
        if len(words) not in (3, 4) or not all(word.isdecimal() for word in words[3:]):
            raise EntryError("it needs an id, a recording id, a start, an end and maybe a channel.")
        recording, start_text, stop_text, *channels = words
        if entry["audio"] is None:
            raise EntryError(f"{_WAV_SCP} has no recording {recording!r}. Add it.")
        start = seconds_in(start_text, "start") or 0.0
        stop = None if re.fullmatch(r"-1(\.0*)?", stop_text) else seconds_in(stop_text, "end")
        if stop is not None and stop <= start:
            raise EntryError(f"it ends at {stop:g} s, which is not after its start.")
        span = Span(start, stop and stop - start, tuple(map(int, channels)))
        return self._recording(entry, span)

    def _recording(self, entry: Entry, span: Span | None = None) -> Recording:
        audio, labels = entry["audio"], entry["labels"]
        if audio.endswith("|"):
            location = Location(self.path, span, (audio.removesuffix("|"),))
        elif audio and not re.search(r"\.ark:\d+$", audio):
            location = Location(locate(audio, self._base), span)
        else:
            raise EntryError("it needs the path of an audio file, or a command that ends in |.")
        columns = {name: labels[key] or "" for key, name in _COLUMNS.items() if key in labels}
        stated = None if span else labels.get("utt2dur") or labels.get("reco2dur")
        return Recording(entry["id"], location, None, columns, manifests.stated_seconds(stated))

    def _lines(self, path: Path) -> Lines:
        return Lines(path, self.source.notes)


def _split(lines: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Each line's position, its first word, and the rest of it."""
    for number, line in enumerate(lines, 1):
        if words := line.strip().split(maxsplit=1):
            yield f"line {number}", words[0], "".join(words[1:])


def _in_order(lists: Iterable[str]) -> str:
    return " ".join(sorted(id for each in lists for id in each.split()))


def _content(name: str, lines: Iterable[tuple[str, str]]) -> bytes:
    return file_content(name, "".join(f"{key} {rest}\n" for key, rest in lines))


def _file(folder: Path, name: str) -> Path | None:
    """The file of that name, or else its gzipped form."""
    return next((x for x in (folder / name, folder / f"{name}.gz") if x.is_file()), None)
