"""Naming the files that `enhance` writes."""

import functools
import itertools
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dsense.audio.encodings import AUDIO_SUFFIXES, LOSSLESS_SUFFIXES
from dsense.audio.files import AudioFile
from dsense.corpus.base import Corpus, Recording
from dsense.corpus.parts import part_id, whole_id
from dsense.errors import DsenseError, Failure
from dsense.fs.paths import is_within
from dsense.fs.record import STATE, STATES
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


def refuse_collisions(
    root: Path, names: Mapping[str, str], manifests: Sequence[str], cut_ids: Iterable[str] = ()
) -> None:
    """Two outputs must not share a name, as the file system compares them.

    The recordings of `cut_ids` also take every name that a part of theirs may have.
    """
    ignores_case = (root / STATE.upper()).exists()

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold() if ignores_case else name

    def collision(name: str, id: str) -> DsenseError:
        both = f"both {owners[folded(name)]} and {id}"
        return DsenseError(f"{root / name}: {both} would be written here. Rename one.")

    owners = {folded(name): "the manifest" for name in manifests}
    for id, name in names.items():
        if owners.setdefault(folded(name), id) != id:
            raise collision(name, id)
    cut = {folded(names[id]) for id in cut_ids}
    for id, name in names.items():
        stem, suffix = posixpath.splitext(name)
        if (whole := whole_id(stem) + suffix) != name and folded(whole) in cut:
            owners[folded(name)] = owners[folded(whole)]
            raise collision(name, id)
        for parent in itertools.accumulate(name.split("/")[:-1], "{}/{}".format):
            if folded(parent) in owners:
                raise collision(parent, id)


def _is_plain(id: str) -> bool:
    if "\0" in id:
        return False
    return not any(
        part in ("", ".", "..")
        or part.lower().startswith(STATES)
        or len(part.encode(errors="replace")) > _LONGEST_NAME
        for part in id.split("/")
    )
