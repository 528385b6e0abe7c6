"""Kaldi's data folders: wav.scp, and the files segments, text and utt2spk beside it."""

import re
from collections.abc import Mapping
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests
from dsense.corpus.base import Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.folders import AudioFolder
from dsense.corpus.manifests import Entry, EntryError, locate, seconds_in, unique
from dsense.errors import DsenseError
from dsense.fs.tables import read_text

_WAV_SCP, _SEGMENTS = "wav.scp", "segments"
_COLUMNS = {"text": "text", "utt2spk": "speaker"}
# Files about features are not copied, because the features came from the noisy audio.
_COPIED = re.compile(r"text|reco2dur|utt2(?!num_frames).+|spk2.+")


class Kaldi(CorpusFormat):
    """Each utterance becomes a recording of its own, under the same id."""

    def recognises(self) -> bool:
        if self.source.is_file:
            return self.path.suffix.lower() == ".scp"
        # A folder of audio that only happens to have a wav.scp is not a data folder.
        return (self.path / _WAV_SCP).is_file() and (
            any((self.path / name).is_file() for name in (_SEGMENTS, *_COLUMNS))
            or not AudioFolder(self.path, self.source.skip).files
        )

    def read(self) -> Corpus:
        self.path = path = self.path if self.source.is_file else self.path / _WAV_SCP
        beside = sorted(x for x in path.parent.iterdir() if _COPIED.fullmatch(x.name))
        copied = [each for each in beside if each.is_file()]
        self._tables = {x.name: {y["id"]: y["rest"] for y in _lines(x).values()} for x in copied}
        lines, self._audio = _lines(path), dict[str, str]()
        for position, line in lines.items():
            if self._audio.setdefault(line["id"], line["rest"]) != line["rest"]:
                raise DsenseError(
                    f"{path}, {position}: the id {line['id']!r} comes twice. Change one."
                )
        self._base = manifests.toolkit_base(path, self._audio.values())
        if (segments := path.with_name(_SEGMENTS)).is_file():
            self.manifest_names = [path.name, _SEGMENTS, *self._tables]
            listing, lines, parse = segments, _lines(segments), self._segment
        else:
            self.manifest_names, self.stale_names = [path.name, *self._tables], [_SEGMENTS]
            listing, parse = path, lambda line: self._recording(line["id"], line["rest"])
        found, rejected = manifests.parse_entries(listing, lines, parse)
        return Corpus(path, unique(listing, found), rejected, other_files=[segments, *copied])

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        contents = {}
        for name in self.manifest_names:
            # Sorting by code point gives the byte order of UTF-8, which Kaldi needs.
            lines = sorted(self._new_table(name, outputs).items())
            text = "".join(f"{key} {rest}\n" for key, rest in lines)
            contents[name] = text.encode(errors="surrogateescape")
        return contents

    def _new_table(self, name: str, outputs: Mapping[str, Enhanced]) -> dict[str, str]:
        if name == self.path.name:
            return {id: output.path for id, output in outputs.items()}
        if name == _SEGMENTS:
            return {id: f"{id} 0 {output.seconds}" for id, output in outputs.items()}
        if name in ("utt2dur", "reco2dur"):
            return {id: str(output.seconds) for id, output in outputs.items()}
        old = self._tables[name].items()
        if name == "spk2utt":
            left = {key: [id for id in rest.split() if id in outputs] for key, rest in old}
            return {key: " ".join(ids) for key, ids in left.items() if ids}
        speakers = self._tables.get("utt2spk", {})
        kept = set(map(speakers.get, outputs)) if name.startswith("spk2") else outputs
        return {key: rest for key, rest in old if key in kept}

    def _segment(self, line: Entry) -> Recording:
        words = line["rest"].split()
        if len(words) not in (3, 4) or not all(word.isdecimal() for word in words[3:]):
            raise EntryError("it needs an id, a recording id, a start, an end and maybe a channel.")
        recording, start_text, stop_text, *channels = words
        if recording not in self._audio:
            raise EntryError(f"{_WAV_SCP} has no recording {recording!r}. Add it.")
        start = seconds_in(start_text, "start") or 0.0
        stop = None if re.fullmatch(r"-1(\.0*)?", stop_text) else seconds_in(stop_text, "end")
        if stop is not None and stop <= start:
            raise EntryError(f"it ends at {stop:g} s, which is not after its start.")
        span = Span(start, stop and stop - start, tuple(map(int, channels)))
        return self._recording(line["id"], self._audio[recording], span)

    def _recording(self, id: str, audio: str, span: Span | None = None) -> Recording:
        if audio.endswith("|"):
            location = Location(self.path, span, (audio.removesuffix("|"),))
        elif audio and not re.search(r"\.ark:\d+$", audio):
            location = Location(locate(audio, self._base), span)
        else:
            raise EntryError("it needs the path of an audio file, or a command that ends in |.")
        tables = self._tables
        columns = {name: tables[key].get(id, "") for key, name in _COLUMNS.items() if key in tables}
        return Recording(id, location, None, columns)


def _lines(path: Path) -> dict[str, Entry]:
    """The first word of each line, as "id", and the "rest" of it."""
    lines = enumerate((x.strip().split(maxsplit=1) for x in read_text(path).split("\n")), 1)
    return {
        f"line {n}": {"id": words[0], "rest": "".join(words[1:])} for n, words in lines if words
    }
