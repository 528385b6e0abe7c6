"""Naming the files that `enhance` writes."""

import functools
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from dsense.audio.encodings import AUDIO_SUFFIXES, LOSSLESS_SUFFIXES
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.folders import ALIGNED, bare_id
from dsense.corpus.parts import part_id, whole_id
from dsense.errors import DsenseError, Failure
from dsense.fs.paths import is_within
from dsense.fs.record import STATE, STATES
from dsense.fs.spill import DiskDict, DiskSet, Spill, key_of, text_of
from dsense.jobs.export import Export

_LONGEST_NAME = 251  # bytes, to which a suffix is added
_CONVERTED_SUFFIXES = AUDIO_SUFFIXES - LOSSLESS_SUFFIXES


def is_audio_name(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()


def output_names(
    corpus: Corpus, root: Path, export: Export
) -> tuple[dict[str, str], list[Failure]]:
    """By id, each output's name as far as its input's suffix tells, and the ids that have none."""

    @functools.cache
    def is_inside(parent: str) -> bool:
        return not parent or is_within(root / parent, root)

    names, failures = {}, []
    for recording in corpus.recordings:
        name = output_name(recording, None, export)
        if _is_plain(recording.id) and is_inside(name.rpartition("/")[0]):
            names[recording.id] = name
        else:
            cause = f"{corpus.source}: this id cannot name a file inside {root}. Change it."
            failures.append(Failure(recording.id, cause))
    return names, failures


def output_name(recording: Recording, audio: AudioFile | None, export: Export) -> str:
    """Decoded `audio` can show that the input's suffix does not fit the output's format."""
    suffix = recording.noisy.suffix
    is_unstated = recording.noisy.inside and suffix.lower() not in AUDIO_SUFFIXES
    copy, needed = audio.encoding.for_copy(audio.n_samples) if audio else (None, None)
    if export.format:
        suffix = f".{export.format}"
    elif needed or is_unstated or suffix.lower() in _CONVERTED_SUFFIXES:
        own = copy.suffix if copy else ".flac"
        suffix = needed or (suffix if suffix.lower() == own else own)
    return recording.id if recording.id.endswith(suffix) else recording.id + suffix


def part_name(name: str, number: int) -> str:
    """The name of a part of the output `name`."""
    stem, suffix = posixpath.splitext(name)
    return part_id(stem, number) + suffix


def possible_ids(name: str) -> list[str]:
    """The ids that an output or its companion may belong to, and the folders that it is in."""
    name = re.sub(rf"^{re.escape(ALIGNED)}/[^/]+/(.*)\.\w+$", r"\1", name)
    folders = [name[: slash.end()] for slash in re.finditer("/", name)]
    whole = whole_id(stem := bare_id(name))
    return [name, stem, bare_id(stem), whole, whole + name.removeprefix(stem), *folders]


class Claims:
    """The names in `root` that a job means to write, as its file system compares them."""

    def __init__(self, root: Path, manifests: Iterable[str]) -> None:
        self._root, self._ignores_case = root, (root / STATE.upper()).exists()
        self._owners, self._cut, self._needs = Spill(), DiskSet(), DiskDict()
        for name in dict.fromkeys(manifests):
            self.add({"the manifest": name})

    def add(self, names: Mapping[str, str], cut_ids: Iterable[str] = ()) -> Self:
        """`names` is by id. The `cut_ids` also take every name that a part of theirs may have."""
        folded = {id: self._folded(name) for id, name in names.items()}
        self._owners.add((key_of(name), key_of(id)) for id, name in folded.items())
        self._cut.update(folded[id] for id in cut_ids)
        folders = {name.rpartition("/")[0]: id for id, name in reversed(folded.items())}
        for folder, id in folders.items():
            parents = itertools.accumulate(folder.split("/"), "{}/{}".format)
            self._needs.update((parent, id) for parent in parents)
        return self

    def refuse_collisions(self) -> None:
        """Two outputs must not share a name, and none may have that of another's folder."""
        for name in map(text_of, self._owners.repeated()):
            raise self._collision(name, *self._ids(name)[:2])
        for name in self._needs:
            if owners := self._ids(name):
                raise self._collision(name, owners[0], self._needs[name])
        for name in map(text_of, self._owners.distinct()) if self._cut else ():
            if (whole := _whole_name(name)) != name and whole in self._cut:
                raise self._collision(name, self._ids(whole)[0], self._ids(name)[0])

    def covers(self, name: str) -> bool:
        """Whether it is one of these names or their parts, or that of a file that goes with one."""
        if self._ids(folded := self._folded(name)) or _whole_name(folded) in self._cut:
            return True
        if name.startswith(f"{ALIGNED}/"):
            return any(id in self._all_ids for id in possible_ids(name))
        return not set(possible_ids(name)).isdisjoint(self._ids(self._folded(bare_id(name))))

    @functools.cached_property
    def _all_ids(self) -> DiskSet:
        return DiskSet(text_of(id) for _, ids in self._owners.groups() for id in ids)

    def _ids(self, folded: str) -> list[str]:
        return list(map(text_of, self._owners.values(key_of(folded))))

    def _folded(self, name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold() if self._ignores_case else name

    def _collision(self, name: str, first: str, second: str) -> DsenseError:
        both = f"both {first} and {second}"
        return DsenseError(f"{self._root / name}: {both} would be written here. Rename one.")


def _whole_name(name: str) -> str:
    stem, suffix = posixpath.splitext(name)
    return whole_id(stem) + suffix


def _is_plain(id: str) -> bool:
    if "\0" in id:
        return False
    return not any(
        part in ("", ".", "..")
        or part.lower().startswith(STATES)
        or len(part.encode(errors="replace")) > _LONGEST_NAME
        for part in id.split("/")
    )
