"""What a command's INPUT lists: a file, a folder, a folder of pairs, or a manifest."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from dsense.audio.files import AUDIO_SUFFIXES
from dsense.audio.folders import AudioFolder
from dsense.errors import AudioError, DsenseError, Failure
from dsense.tables import read_table

MANIFEST_NAME = "manifest.csv"
_OWN_COLUMNS = ("id", "noisy", "clean")
SIDES = ("noisy", "clean")


@dataclass(frozen=True)
class Recording:
    id: str
    noisy: Path
    clean: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Corpus:
    """`rejected` entries have no recording. `unpaired` ones lack a side that the others have,
    which matters only to commands that use both."""

    source: Path
    recordings: list[Recording]
    rejected: list[Failure] = field(default_factory=list)
    unpaired: list[Failure] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)

    @cached_property
    def has_clean(self) -> bool:
        return any(recording.clean for recording in self.recordings)

    def files(self) -> list[Path]:
        """Everything that belongs to the corpus, and so must never be overwritten."""
        sides = [path for each in self.recordings for path in (each.noisy, each.clean) if path]
        return [self.source, *sides, *self.other_files]

    def require_pairs(self) -> None:
        if not self.has_clean:
            raise DsenseError(
                f"{self.source}: no clean speech goes with these recordings. Give a folder that "
                f"holds noisy/ and clean/, or a manifest with a clean column; `dsense mix` makes "
                f"both."
            )


def read_corpus(
    source: Path, *, side: Literal["noisy", "clean"] = "noisy", skip: Container[Path] = ()
) -> Corpus:
    """List `source`, leaving out the files in `skip` where it is a folder.

    With `side="clean"` it is the clean speech that is wanted: audio that stands alone is taken
    to be clean, and serves as its own noisy side.
    """
    source = source.absolute()
    if not source.exists():
        raise DsenseError(f"{source}: no such file or folder. Correct the path.")
    if source.is_file() and source.suffix.lower() not in AUDIO_SUFFIXES:
        corpus = _read_manifest(source, side)
    elif halves := _paired_halves(source):
        corpus = _read_pairs(source, *(AudioFolder(half, skip) for half in halves))
    else:
        files = AudioFolder(source, skip).files.items()
        alone = [Recording(id, path, path if side == "clean" else None) for id, path in files]
        corpus = Corpus(source, alone)
    if not corpus.recordings:
        looked = f"in it and below it for {', '.join(sorted(AUDIO_SUFFIXES))} files"
        where = f"Looked {looked}." if source.is_dir() else "It has no row with an id and a file."
        raise DsenseError(f"{source}: no audio found. {where}")
    return corpus


def _paired_halves(source: Path) -> list[Path]:
    folders = [path for path in source.glob("*") if path.name.lower() in SIDES and path.is_dir()]
    halves = {folder.name.lower(): folder for folder in folders}
    return [halves[side] for side in SIDES] if len(halves) == len(SIDES) else []


def _read_pairs(source: Path, noisy: AudioFolder, clean: AudioFolder) -> Corpus:
    manifest, columns = source / MANIFEST_NAME, {}
    if manifest.is_file():
        described = _read_manifest(manifest, "noisy").recordings
        columns = {recording.noisy.resolve(): recording.columns for recording in described}
    recordings, unpaired = [], []
    for id, path in noisy.files.items():
        recording = Recording(id, path, None, columns.get(path.resolve(), {}))
        try:
            recording = replace(recording, clean=clean.counterpart(id))
        except AudioError as error:
            unpaired.append(Failure.of(id, error))
        recordings.append(recording)
    used = {recording.clean for recording in recordings}
    spare = {id: path for id, path in clean.files.items() if path not in used}
    unpaired += [
        Failure(id, f"{path}: mismatched; {noisy.root} has no file for it. Add it.")
        for id, path in spare.items()
    ]
    return Corpus(source, recordings, [], unpaired, [manifest, *spare.values()])


def _read_manifest(path: Path, side: str) -> Corpus:
    recordings, rejected, unpaired = [], [], []
    spare: list[Path] = []
    lines: dict[str, int] = {}
    for line, row in read_table(path, ("id", side)):
        id = row["id"]
        files = {name: _locate(path.parent, row[name]) for name in SIDES if row.get(name)}
        if not id or side not in files:
            cause = f"{path}, line {line}: the {side if id else 'id'} cell is empty. Fill it in."
            rejected.append(Failure(id or f"line {line}", cause))
            spare += files.values()
            continue
        if lines.setdefault(id, line) != line:
            raise DsenseError(
                f"{path}: lines {lines[id]} and {line} both have the id {id!r}. Change one."
            )
        if "clean" not in files:
            cause = f"{path}, line {line}: mismatched; the clean cell is empty. Fill it in."
            unpaired.append(Failure(id, cause))
        columns = {name: cell for name, cell in row.items() if name not in _OWN_COLUMNS}
        recordings.append(
            Recording(id, files.get("noisy", files[side]), files.get("clean"), columns)
        )
    corpus = Corpus(path, recordings, rejected, unpaired, spare)
    return corpus if corpus.has_clean else replace(corpus, unpaired=[])


def _locate(folder: Path, cell: str) -> Path:
    """A manifest saved on Windows has backslashes."""
    return folder / cell.replace("\\", "/")
