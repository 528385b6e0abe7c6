"""Finding the audio in a folder, and naming it."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.audio.locations import Location
from dsense.corpus.base import Corpus, CorpusFormat, Recording
from dsense.errors import AudioError, DsenseError
from dsense.fs.paths import files_below, is_remote
from dsense.fs.record import STATE, outputs_made_from

_HIDDEN = (".", "__MACOSX")


class PlainAudio(CorpusFormat):
    """One audio file, or a folder of them, with no manifest."""

    def recognises(self) -> bool:
        return not self.source.is_manifest

    def read(self) -> Corpus:
        files = AudioFolder(self.path, self.source.skip).files
        return Corpus(self.path, [Recording(id, Location(path)) for id, path in files.items()])


class AudioFolder:
    """The audio `files` below a folder, by id. `root` may also be a single file.

    Hidden files and the files to `skip` are left out. So are the outputs that dsense made from
    this folder, because otherwise each job would enhance the previous job's outputs.
    """

    def __init__(self, root: Path, skip: Callable[[Path], bool] | None = None) -> None:
        self.root = root
        base, names = (root.parent, [root.name]) if root.is_file() else (root, _names_below(root))
        paths = ((name, base / name) for name in names)
        self._by_name = {name: path for name, path in paths if not (skip and skip(path))}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for name, path in self._by_name.items():
            self._by_stem[_stem(name)].append(path)
        self.ids_by_name = ids_of(sorted(self._by_name))
        self.files = {id: self._by_name[name] for name, id in self.ids_by_name.items()}

    def counterpart(self, recording_id: str) -> Path:
        """The file here that matches a recording of another folder or of a manifest."""
        if recording_id in self._by_name:
            return self._by_name[recording_id]
        found = self._by_stem.get(recording_id) or self._by_stem.get(bare_id(recording_id))
        if not found:
            raise AudioError(f"{self.root}: mismatched; it has no file for {recording_id}. Add it.")
        if len(found) > 1:
            raise AudioError(
                f"{found[0]} and {found[1]}: both files match {recording_id}. Remove one."
            )
        return found[0]


def ids_of(names: Iterable[str]) -> dict[str, str]:
    """Map file names to ids. An id has no suffix, unless two files would then share it.

    >>> ids_of(["a.wav", "b.wav", "b.mp3"])
    {'a.wav': 'a', 'b.wav': 'b.wav', 'b.mp3': 'b.mp3'}
    """
    stems = {name: _stem(name) for name in names}
    counts = Counter(stems.values())
    return {name: name if counts[x] > 1 or x in stems else x for name, x in stems.items()}


def bare_id(id: str) -> str:
    """The id without its audio suffix, if it has one."""
    return _stem(id) if PurePosixPath(id).suffix.lower() in AUDIO_SUFFIXES else id


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _names_below(folder: Path) -> list[str]:
    names = files_below(folder) if is_remote(folder) else _walk(folder, "", frozenset())
    outs = {f"/{x}/".partition(f"/{STATE}/")[0][1:] for x in names if f"/{STATE}/" in f"/{x}/"}
    made = {posixpath.join(x, name) for x in outs for name in outputs_made_from(folder, folder / x)}
    return [
        name
        for name in names
        if posixpath.splitext(name)[1].lower() in AUDIO_SUFFIXES
        and name not in made
        and not any(part.startswith(_HIDDEN) for part in name.split("/"))
    ]


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> list[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return []
    try:
        with os.scandir(folder) as listing:
            entries = list(listing)
    except OSError as error:
        raise DsenseError(f"{folder}: cannot be listed ({error.strerror}).") from None
    found = []
    for entry in entries:
        if entry.name.startswith(_HIDDEN) or not entry.is_dir():
            found.append(prefix + entry.name)
        else:
            found += _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
    return found
