"""Naming the files that `enhance` writes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from dsense.audio.corpus import Corpus, Recording
from dsense.audio.files import AUDIO_SUFFIXES, LOSSLESS_SUFFIXES
from dsense.errors import DsenseError, Failure
from dsense.outputs import OutputFolder


@dataclass(frozen=True)
class Destination:
    """Each recording's file in `folder`, by id, and the recordings that can have none."""

    folder: OutputFolder
    names: Mapping[str, str]
    failures: Sequence[Failure]

    def refuse_collisions(self, *, ignore_case: bool) -> None:
        owners: dict[str, str] = {}
        for id, name in self.names.items():
            if (owner := owners.setdefault(name.casefold() if ignore_case else name, id)) != id:
                raise DsenseError(
                    f"{self.folder.root / name}: both {owner} and {id} would be written here. "
                    f"Rename one."
                )


def plan_outputs(
    corpus: Corpus, folder: OutputFolder, inputs: Iterable[Path], only_name: str | None = None
) -> Destination:
    """Name the outputs, and refuse any that would destroy something."""
    names, failures = {}, list(corpus.rejected)
    for recording in corpus.recordings:
        name = _output_name(recording)
        if only_name and Path(only_name).suffix.lower() != Path(name).suffix.lower():
            raise DsenseError(
                f"{only_name}: the output keeps a lossless input's format, and is otherwise FLAC. "
                f"End its name in {Path(name).suffix}."
            )
        if _stays_inside(recording.id):
            names[recording.id] = only_name or name
        else:
            cause = f"{corpus.source}: this id cannot name a file inside {folder.root}. Change it."
            failures.append(Failure(recording.id, cause))
    destination = Destination(folder, names, failures)
    destination.refuse_collisions(ignore_case=False)
    folder.check(names.values(), inputs)
    return destination


def is_audio_name(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()


def _output_name(recording: Recording) -> str:
    suffix = recording.noisy.suffix
    if suffix.lower() in AUDIO_SUFFIXES - LOSSLESS_SUFFIXES:
        suffix = ".flac"
    return recording.id if recording.id.endswith(suffix) else recording.id + suffix


def _stays_inside(id: str) -> bool:
    path = PureWindowsPath(id) if os.name == "nt" else PurePosixPath(id)
    is_plain = path.as_posix() == id and not path.anchor and "\0" not in id
    return is_plain and not any(part.startswith(("..", ".dsense")) for part in path.parts)
