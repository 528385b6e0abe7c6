"""Finding the audio in a folder, and naming it."""

import errno
import heapq
import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.corpus.file_kinds import LINK_SUFFIX, is_document, may_hold_audio
from dsense.errors import AudioError, DsenseError, Failure
from dsense.fs.paths import is_remote, size_in, stamps, stream_files_below
from dsense.fs.record import STATE, STATES, outputs_made_from
from dsense.fs.spill import DiskSet, chunks
from dsense.outcome import counted

ALIGNED = ".aligned"
"""The folder in OUT for the labels and references that were cut to match a segment."""

# Programs make these, so nobody expects their content to be input.
_OF_PROGRAMS = (*STATES, ALIGNED, "._", ".git", ".cache", ".ipynb_", "__MACOSX", "lost+found")
_HIDDEN = re.compile("/(?:{})[^/]*".format("|".join(map(re.escape, (".", *_OF_PROGRAMS)))))
_MOST_NAMED = 3


class AudioFolder:
    """The audio `files` below a folder, by id. `root` may also be a single file.

    The search leaves out hidden files, the files to `skip`, and the subfolders in `without`. It
    also leaves out the outputs that dsense made from this folder, because otherwise each job
    would enhance the previous job's outputs. `notes` says what the user may miss, and `rejected`
    has the places that could not be searched. `others` names the files that are not audio.

    What the search found is on the disk. Only `files`, `ids_by_name` and `counterpart` load it.
    """

    def __init__(
        self, root: Path, skip: Callable[[Path], bool] | None = None, without: Collection[str] = ()
    ) -> None:
        self.root, self.rejected, self._notes, self._skip = root, list[Failure](), list[str](), skip
        self._records, self._audio, self._left_out = set[str](), DiskSet(), DiskSet()
        self.others: Collection[str] = ()
        if root.is_file():
            self.base = root.parent
            self._audio.update([root.name])
        else:
            self.base = root
            self._search(without)

    def names(self) -> Iterator[str]:
        """Of the audio files, from `base`, in order."""
        names, skip = iter(self._audio), self._skip
        names = (x for x in names if x not in self._left_out) if self._left_out else names
        return (name for name in names if not skip(self.base / name)) if skip else names

    @property
    def has_audio(self) -> bool:
        return any(self.names())

    @cached_property
    def ids_by_name(self) -> dict[str, str]:
        return ids_of(self.names())

    @cached_property
    def files(self) -> dict[str, Path]:
        return {id: self.base / name for name, id in self.ids_by_name.items()}

    @cached_property
    def notes(self) -> list[str]:
        return self.notes_without(())

    def notes_without(self, used: Iterable[Path]) -> list[str]:
        """The notes, if some of the `others` are `used` after all."""
        known, unknown = set(used), (name for name in self.others if not is_document(name))
        odd = DiskSet(x for x in unknown if (y := self.root / x) not in known and may_hold_audio(y))
        why = (
            "They may hold audio. Unpack or convert them, or give shards as an INPUT of their own."
        )
        return self._notes + left_out(self.root, odd, "other file", why)

    def counterpart(self, recording_id: str) -> Path:
        """The file here that matches a recording of another folder or of a manifest."""
        if (exact := self.ids_by_name.get(recording_id, recording_id)) in self.files:
            return self.files[exact]
        id, (by_name, by_stem) = composed(recording_id), self._by_composed
        found = by_name.get(id) or by_stem.get(id) or by_stem.get(bare_id(id))
        if not found:
            raise AudioError(f"{self.root}: mismatched; it has no file for {recording_id}. Add it.")
        if len(found) > 1:
            raise AudioError(
                f"{found[0]} and {found[1]}: both files match {recording_id}. Remove one."
            )
        return found[0]

    def made_from(self, source: Path) -> DiskSet:
        """The names of the files here that dsense made from the audio in the folder `source`."""
        made = DiskSet()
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

    @cached_property
    def _by_composed(self) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
        """The files by name, and by stem."""
        by_name, by_stem = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
        for name, id in self.ids_by_name.items():
            by_name[composed(name)].append(self.files[id])
            by_stem[composed(_stem(name))].append(self.files[id])
        return by_name, by_stem

    def _search(self, without: Collection[str]) -> None:
        root, hidden, others, links = self.root, DiskSet(), DiskSet(), DiskSet()
        if is_remote(root):
            found = (name for name, _ in stream_files_below(root))
            listed: Iterable[str] = (name for name in found if name.split("/")[0] not in without)
        else:
            listed = self._walk(root, "", set(), without)
        for names in chunks(listed):
            audio, rest = list[str](), list[str]()
            for name in names:
                if start := _HIDDEN.search(f"/{name}"):
                    hidden.update(self._hidden(name, name[: start.end() - 1]))
                else:
                    (audio if has_audio_suffix(name) else rest).append(name)
            self._audio.update(audio)
            others.update(rest)
            links.update(x for x in audio if x.endswith(LINK_SUFFIX) and has_audio_suffix(_stem(x)))
        made = self.made_from(root)
        self.others = DiskSet(name for name in others if name not in made) if made else others
        self._left_out.update(name for name in made if name in self._audio)
        for some, noun, why in (
            (self._left_out, "earlier output", "dsense made them from this folder."),
            (hidden, "hidden name", "To include one, remove the dot from the start of its name."),
        ):
            self._notes += left_out(root, some, noun, why)
        for names in chunks(link for link in links if _stem(link) in self._audio):
            self._left_out.update(_second_names(root, names))

    def _hidden(self, name: str, start: str) -> list[str]:
        """The hidden `start` of a name, if the user may miss it. A record is noted instead."""
        folder, _, part = start.rpartition("/")
        if part in STATES:
            self._records.add(folder)
        may_be_audio = name != start or has_audio_suffix(name)
        return [start] if may_be_audio and not part.startswith(_OF_PROGRAMS) else []

    def _walk(
        self, folder: Path, prefix: str, ancestors: set[Path], without: Collection[str] = ()
    ) -> Iterator[str]:
        """The names of the files. A hidden folder is not entered, and its name ends in a slash."""
        if (real := folder.resolve()) in ancestors:  # a link back up the tree
            return
        for entry in self._entries(folder, prefix):
            if entry.name in without:
                continue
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

    def _entries(self, folder: Path, prefix: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                yield from entries
        except OSError as error:
            cause = f"{folder}: cannot be listed ({error.strerror}). Check its permissions."
            if not prefix:
                raise DsenseError(cause) from None
            self.rejected.append(Failure(prefix, cause))


def left_out(place: Path, names: Collection[str], noun: str, why: str) -> list[str]:
    """A note that counts the `names` and shows the first few. With no names, there is no note."""
    first, count = heapq.nsmallest(_MOST_NAMED, names), len(names)
    shown = ", ".join(first) + (", ..." if count > _MOST_NAMED else "")
    return [f"Left out {counted(count, noun)} in {place} ({shown}). {why}"] if count else []


def ids_of(names: Iterable[str]) -> dict[str, str]:
    """Map file names to ids. An id has no suffix, unless two files would then share it.

    >>> ids_of(["a.wav", "b.wav", "b.mp3"])
    {'a.wav': 'a', 'b.wav': 'b.wav', 'b.mp3': 'b.mp3'}
    """
    stems = {name: _stem(name) for name in names}
    counts = Counter(stems.values())
    return {name: name if counts[x] > 1 or x in stems else x for name, x in stems.items()}


def may_share_stem(name: str, earlier: Iterable[str]) -> bool:
    """Whether `name`, or one that sorts after it, can change the id of an `earlier` name."""
    return any(name.startswith(_stem(each) + ".") for each in earlier)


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


def _second_names(root: Path, links: Iterable[str]) -> set[str]:
    """In an enhanced Common Voice folder, a.flac.mp3 is the same file as a.flac."""
    pairs = [(_stem(link), link) for link in links]
    found = stamps(root / name for pair in pairs for name in pair)
    sizes = {path: size_in(stamp) for path, stamp in found.items()}
    return {link for name, link in pairs if sizes.get(root / name) == sizes.get(root / link, -1)}
