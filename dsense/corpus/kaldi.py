"""Kaldi's data folders: wav.scp, and the files segments, text and utt2spk beside it."""

import re
from collections.abc import Mapping
from pathlib import Path

from dsense.audio.locations import Location, Span
from dsense.corpus import manifests
from dsense.corpus.base import Corpus, CorpusFormat, Enhanced, Recording
from dsense.corpus.folders import left_out
from dsense.corpus.manifests import Entry, EntryError, locate, seconds_in, unique
from dsense.fs.texts import file_content, read_text

_WAV_SCP, _SEGMENTS = "wav.scp", "segments"
_COLUMNS = {"text": "text", "utt2spk": "speaker"}
# Files about features are not copied, because the features came from the noisy audio.
_COPIED = re.compile(r"text|reco2dur|utt2(?!num_frames).+|spk2.+")


class Kaldi(CorpusFormat):
    """Each utterance becomes a recording of its own, under the same id."""

    def recognises(self) -> bool:
        if self.source.is_file:
            return self.path.name.lower().endswith((".scp", ".scp.gz"))
        # A folder of audio that only happens to have a wav.scp is not a data folder.
        return bool(_file(self.path, _WAV_SCP)) and (
            any(_file(self.path, name) for name in (_SEGMENTS, *_COLUMNS))
            or not self.source.folder.has_audio
        )

    def read(self) -> Corpus:
        self.path = path = (
            self.path if self.source.is_file else _file(self.path, _WAV_SCP) or self.path
        )
        names = sorted({each.name.removesuffix(".gz") for each in path.parent.iterdir()})
        copied = {
            x: file for x in filter(_COPIED.fullmatch, names) if (file := _file(path.parent, x))
        }
        self._tables = {
            name: {line["id"]: line["rest"] for line in self._lines(file).values()}
            for name, file in copied.items()
        }
        lines, self._audio, first, repeated = (
            self._lines(path),
            dict[str, str](),
            dict[str, str](),
            [],
        )
        for position, line in list(lines.items()):
            self._audio.setdefault(id := line["id"], line["rest"])
            if first.setdefault(id, position) != position:
                del lines[position]
                if self._audio[id] != line["rest"]:
                    repeated.append(manifests.repeated_id(path, first[id], position, id))
        self._base, notes = manifests.toolkit_base(path, self._audio.values()), []
        files = [path, *copied.values()]
        if segments := _file(path.parent, _SEGMENTS):
            files.insert(1, segments)
            listing, lines, parse = segments, self._lines(segments), self._segment
            used = {word for line in lines.values() for word in line["rest"].split()[:1]}
            why = f"{segments.name} has no line for them."
            notes = left_out(path, self._audio.keys() - used, "recording", why)
        else:
            listing, parse = path, lambda line: self._recording(line["id"], line["rest"])
        self.manifest_names = [each.name for each in files]
        self.stale_names = [
            x for x in (_SEGMENTS, f"{_SEGMENTS}.gz") if x not in self.manifest_names
        ]
        found, rejected = manifests.parse_entries(listing, lines, parse)
        recordings, more = unique(listing, found)
        return Corpus(path, recordings, repeated + rejected + more, other_files=files, notes=notes)

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        contents = {}
        for name in self.manifest_names:
            # Sorting by code point gives the byte order of UTF-8, which Kaldi needs.
            lines = sorted(self._new_table(name, outputs).items())
            contents[name] = file_content(name, "".join(f"{key} {rest}\n" for key, rest in lines))
        return contents

    def _new_table(self, name: str, outputs: Mapping[str, Enhanced]) -> dict[str, str]:
        if name == self.path.name:
            return {id: output.path for id, output in outputs.items()}
        name = name.removesuffix(".gz")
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
        stated = (tables.get(x, {}).get(id) for x in (() if span else ("utt2dur", "reco2dur")))
        seconds = manifests.stated_seconds(next(filter(None, stated), None))
        return Recording(id, location, None, columns, seconds)

    def _lines(self, path: Path) -> dict[str, Entry]:
        """The first word of each line, as "id", and the "rest" of it."""
        text = read_text(path, self.source.notes)
        lines = enumerate((line.strip().split(maxsplit=1) for line in text.split("\n")), 1)
        return {
            f"line {n}": {"id": words[0], "rest": "".join(words[1:])} for n, words in lines if words
        }


def _file(folder: Path, name: str) -> Path | None:
    """The file of that name, or else its gzipped form."""
    return next((x for x in (folder / name, folder / f"{name}.gz") if x.is_file()), None)
