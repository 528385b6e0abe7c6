"""Finding the audio in a folder, and naming it."""

import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from pathlib import Path, PurePosixPath

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.errors import AudioError, DsenseError
from dsense.places import files_below, is_remote

_HIDDEN = (".", "__MACOSX")


class AudioFolder:
    """The audio files below a folder, hidden ones and `skip` apart; or one file.

    Ids are the `ids_of` their paths below the folder.
    """

    def __init__(self, root: Path, skip: Container[Path] = ()) -> None:
        self.root = root
        base, names = (root.parent, [root.name]) if root.is_file() else (root, _names_below(root))
        paths = ((name, base / name) for name in names)
        self._by_name = {name: x for name, x in paths if not (skip and x.resolve() in skip)}
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for name, path in self._by_name.items():
            self._by_stem[_stem(name)].append(path)
        self.ids_by_name = ids_of(sorted(self._by_name))
        self.files = {id: self._by_name[name] for name, id in self.ids_by_name.items()}

    def counterpart(self, recording_id: str) -> Path:
        """The file that goes with a recording of another folder or of a manifest."""
        if recording_id in self._by_name:
            return self._by_name[recording_id]
        found = self._by_stem.get(recording_id) or self._by_stem.get(bare_id(recording_id))
        if not found:
            raise AudioError(f"{self.root}: mismatched; it has no file for {recording_id}. Add it.")
        if len(found) > 1:
            raise AudioError(
                f"{found[0]} and {found[1]}: either could go with {recording_id}. Remove one."
            )
        return found[0]


def ids_of(names: Iterable[str]) -> dict[str, str]:
    """Each file's name less its suffix, unless two files need theirs."""
    stems = {name: _stem(name) for name in names}
    counts = Counter(stems.values())
    return {name: name if counts[x] > 1 or x in stems else x for name, x in stems.items()}


def bare_id(id: str) -> str:
    """Less its suffix, if that is an audio file's."""
    return _stem(id) if PurePosixPath(id).suffix.lower() in AUDIO_SUFFIXES else id


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _names_below(folder: Path) -> list[str]:
    if is_remote(folder):
        names = files_below(folder)
        shown = [x for x in names if not any(part.startswith(_HIDDEN) for part in x.split("/"))]
    else:
        shown = _walk(folder, "", frozenset())
    return [name for name in shown if posixpath.splitext(name)[1].lower() in AUDIO_SUFFIXES]


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> list[str]:
    real = folder.resolve()
    if real in ancestors:  # a link back up the tree
        return []
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        raise DsenseError(f"{folder}: cannot be listed ({error.strerror}).") from None
    found = []
    for entry in entries:
        if entry.is_dir():
            found += _walk(Path(entry.path), f"{prefix}{entry.name}/", ancestors | {real})
        else:
            found.append(prefix + entry.name)
    return found
