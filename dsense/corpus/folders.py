"""Finding the audio in a folder, and naming it."""

import errno
import os
import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PurePosixPath

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.corpus.file_kinds import LINK_SUFFIX, is_document, may_hold_audio
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.paths import files_below, is_remote, size_in, stamps
from dsense.fs.record import STATE, STATES, outputs_made_from
from dsense.outcome import counted

ALIGNED = ".aligned"
"""The folder in OUT for the labels and references that were cut to match a segment."""

# Programs make these, so nobody expects their content to be input.
_OF_PROGRAMS = (*STATES, ALIGNED, "._", ".git", ".cache", ".ipynb_", "__MACOSX", "lost+found")
_MOST_NAMED = 3


class AudioFolder:
    """The audio `files` below a folder, by id. `root` may also be a single file.

    The search leaves out hidden files, the files to `skip`, and the subfolders in `without`. It
    also leaves out the `outputs` that dsense made from this folder, because otherwise each job
    would enhance the previous job's outputs. `notes` says what the user may miss, and `rejected`
    has the places that could not be searched. `others` names the files that are not audio.
    """

    def __init__(
        self, root: Path, skip: Callable[[Path], bool] | None = None, without: Collection[str] = ()
    ) -> None:
        self.root, self.rejected, self._notes = root, list[Failure](), list[str]()
        self._records, self.outputs, self.others = set[str](), set[str](), list[str]()
        is_file = root.is_file()
        base, names = (root.parent, [root.name]) if is_file else (root, self._search(without))
        paths = ((name, base / name) for name in names)
        self._by_name = {name: path for name, path in paths if not (skip and skip(path))}
        self._by_composed = defaultdict[str, list[Path]](list)
        self._by_stem = defaultdict[str, list[Path]](list)
        for name, path in self._by_name.items():
            self._by_composed[composed(name)].append(path)
            self._by_stem[composed(_stem(name))].append(path)
        self.ids_by_name = ids_of(sorted(self._by_name))
        self.files = {id: self._by_name[name] for name, id in self.ids_by_name.items()}

    @property
    def notes(self) -> list[str]:
        return self.notes_without(())

    def notes_without(self, used: Iterable[Path]) -> list[str]:
        """The notes, if some of the `others` are `used` after all."""
        known = set(used)
        odd = [x for x in self.others if (y := self.root / x) not in known and may_hold_audio(y)]
        why = (
            "They may hold audio. Unpack or convert them, or give shards as an INPUT of their own."
        )
        return self._notes + left_out(self.root, odd, "other file", why)

    def counterpart(self, recording_id: str) -> Path:
        """The file here that matches a recording of another folder or of a manifest."""
        if recording_id in self._by_name or recording_id in self.files:
            return self._by_name.get(recording_id) or self.files[recording_id]
        id = composed(recording_id)
        found = self._by_composed.get(id) or self._by_stem.get(id) or self._by_stem.get(bare_id(id))
        if not found:
            raise AudioError(f"{self.root}: mismatched; it has no file for {recording_id}. Add it.")
        if len(found) > 1:
            raise AudioError(
                f"{found[0]} and {found[1]}: both files match {recording_id}. Remove one."
            )
        return found[0]

    def made_from(self, source: Path) -> set[str]:
        """The names of the files here that dsense made from the audio in the folder `source`."""
        made = set[str]()
        for folder in sorted(self._records):
            try:
                names = outputs_made_from(source, self.root / folder)
            except PermissionError:
                self._records.remove(folder)
                place = self.root / folder
                self._notes.append(f"{place}: its {STATE} cannot be read, so all its audio counts.")
            else:
                made.update(posixpath.join(folder, name) for name in names)
        return made

    def _search(self, without: Collection[str]) -> list[str]:
        root = self.root
        listed = files_below(root) if is_remote(root) else self._walk(root, "", set(), without)
        audio, hidden, others = list[str](), set[str](), list[str]()
        for name in listed:
            parts = name.split("/")
            depth = next((n for n, part in enumerate(parts) if _is_hidden(part)), None)
            if parts[0] in without:
                continue
            if depth is None:
                (audio if has_audio_suffix(name) else others).append(name)
            elif parts[depth] in STATES:
                self._records.add("/".join(parts[:depth]))
            elif not parts[depth].startswith(_OF_PROGRAMS) and (
                parts[depth + 1 :] or has_audio_suffix(name)
            ):
                hidden.add("/".join(parts[: depth + 1]))
        made = self.made_from(root)
        self.outputs = made.intersection(audio)
        self.others = [name for name in others if name not in made]
        for names, noun, why in (
            (self.outputs, "earlier output", "dsense made them from this folder."),
            (hidden, "hidden name", "To include one, remove the dot from the start of its name."),
        ):
            self._notes += left_out(root, names, noun, why)
        second_names = _second_names(root, audio)
        return [name for name in audio if name not in self.outputs and name not in second_names]

    def _walk(
        self, folder: Path, prefix: str, ancestors: set[Path], without: Collection[str] = ()
    ) -> Iterator[str]:
        """The names of the files. A hidden folder is not entered, and its name ends in a slash."""
        if (real := folder.resolve()) in ancestors:  # a link back up the tree
            return
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if entry.name not in without]
        except OSError as error:
            cause = f"{folder}: cannot be listed ({error.strerror}). Check its permissions."
            if not prefix:
                raise DsenseError(cause) from None
            self.rejected.append(Failure(prefix, cause))
            return
        for entry in entries:
            name = prefix + entry.name
            try:
                if entry.is_symlink():
                    entry.stat()
                is_folder = entry.is_dir()
            except OSError as error:
                is_folder, is_audio = False, has_audio_suffix(name)
                # Missing audio fails later, with its partner and its labels.
                can_wait = is_audio and error.errno != errno.ELOOP
                if not (can_wait or is_document(name) or _is_hidden(entry.name)):
                    cause = f"{entry.path}: this link is broken ({error.strerror}). Repair it."
                    self.rejected.append(Failure(_stem(name) if is_audio else f"{name}/", cause))
                    continue
            if is_folder and not _is_hidden(entry.name):
                yield from self._walk(Path(entry.path), f"{name}/", ancestors | {real})
            else:
                yield f"{name}/" if is_folder else name


def left_out(place: Path, names: Collection[str], noun: str, why: str) -> list[str]:
    """A note that counts the `names` and shows the first few. With no names, there is no note."""
    shown = ", ".join(sorted(names)[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
    return [f"Left out {counted(len(names), noun)} in {place} ({shown}). {why}"] if names else []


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


def composed(name: str) -> str:
    """The form in which names are compared. macOS saves é as an e and a separate accent."""
    return unicodedata.normalize("NFC", name)


def has_audio_suffix(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in AUDIO_SUFFIXES


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _is_hidden(part: str) -> bool:
    return part.startswith((".", *_OF_PROGRAMS))


def _second_names(root: Path, names: Collection[str]) -> set[str]:
    """In an enhanced Common Voice folder, a.flac.mp3 is the same file as a.flac."""
    known = set(names)
    pairs = [(name, link) for name in names if (link := name + LINK_SUFFIX) in known]
    found = stamps(root / name for pair in pairs for name in pair)
    sizes = {path: size_in(stamp) for path, stamp in found.items()}
    return {link for name, link in pairs if sizes.get(root / name) == sizes.get(root / link, -1)}
