"""Naming the files that `enhance` writes."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dsense.audio.encodings import AUDIO_SUFFIXES, LOSSLESS_SUFFIXES
from dsense.audio.files import AudioFile
from dsense.errors import DsenseError, Failure
from dsense.journal import Receipt
from dsense.manifests.corpus import Corpus, Enhanced, Recording
from dsense.manifests.failures import FAILURES_NAME, failures_text
from dsense.outputs import OutputFolder
from dsense.places import is_within

_LONGEST_NAME = 251  # bytes, to which a suffix is added
_CONVERTED_SUFFIXES = AUDIO_SUFFIXES - LOSSLESS_SUFFIXES


@dataclass(frozen=True)
class Destination:
    """Each recording's file in `folder`, by id, and the recordings that can have none.

    Until it is `settled`, the names go by the inputs' suffixes, which do not always tell.
    `only_name` is the user's for a single file. If it `takes_over`, other INPUTs' outputs may go.
    """

    folder: OutputFolder
    corpus: Corpus
    inputs: Sequence[Path]
    only_name: str | None
    names: Mapping[str, str]
    failures: Sequence[Failure]
    takes_over: bool = False

    @classmethod
    def plan(
        cls,
        corpus: Corpus,
        folder: OutputFolder,
        inputs: Sequence[Path],
        only_name: str | None = None,
    ) -> "Destination":
        """Refuses any name that would destroy something."""

        @functools.cache
        def is_inside(parent: str) -> bool:
            return not parent or is_within(folder.root / parent, folder.root)

        names, failures = {}, list(corpus.rejected)
        for recording in corpus.recordings:
            name = only_name or _name(recording, None)
            if _is_plain(recording.id) and is_inside(name.rpartition("/")[0]):
                names[recording.id] = name
            else:
                cause = (
                    f"{corpus.source}: this id cannot name a file inside {folder.root}. Change it."
                )
                failures.append(Failure(recording.id, cause))
        destination = cls(folder, corpus, inputs, only_name, names, failures, bool(only_name))
        destination._refuse_collisions(ignore_case=False)
        folder.check([*names.values(), *destination.manifest_names], inputs)
        return destination

    @property
    def manifest_names(self) -> Sequence[str]:
        return self.corpus.rewriter.names if self.corpus.rewriter else []

    def settled(self, audio: Mapping[str, AudioFile]) -> "Destination":
        """By what the recordings turned out to be. Ask while the folder is `writing`."""
        known = (each for each in self.corpus.recordings if each.id in audio)
        names = {each.id: _name(each, audio[each.id]) for each in known}
        if self.only_name:
            for suffix in {Path(name).suffix for name in names.values()}:
                if Path(self.only_name).suffix.lower() != suffix.lower():
                    raise DsenseError(
                        f"{self.only_name}: the output keeps a lossless input's format, and is "
                        f"otherwise FLAC. End its name in {suffix}."
                    )
            return self
        self.folder.check(set(names.values()) - set(self.names.values()), self.inputs)
        settled = replace(self, names={**self.names, **names})
        settled._refuse_collisions(ignore_case=self.folder.ignores_case())
        return settled

    def claim(self, name: str, audio: AudioFile, old: Receipt | None) -> Sequence[str]:
        """The owner of a new output. Refuses to put other audio where another INPUT's is."""
        theirs, their_audio = (old and old.owner) or ("", audio.digest)
        ours = self._manifest or str(audio.path.resolve())
        if self.corpus.is_retry:  # it stands for whichever INPUT failed
            return (theirs, audio.digest) if theirs else ()
        if theirs != ours and their_audio != audio.digest:
            self._refuse(name, f"another recording's output, from {theirs}")
        return ours, audio.digest

    def check_manifest_owner(self) -> None:
        """Refuse to replace another manifest's copy, unless ours lists all that it did."""
        for name, old in self.folder.receipts(self.manifest_names).items():
            if old.owner and (theirs := old.owner[0]) != self._manifest:
                listed = self.folder.owned_by(theirs) - set(self.manifest_names)
                if listed - set(self.names.values()):
                    self._refuse(name, f"the list of other outputs, from {theirs}")

    @functools.cached_property
    def _manifest(self) -> str:
        return str(self.corpus.source.resolve()) if self.manifest_names else ""

    def _refuse(self, name: str, what: str) -> None:
        if not (self.takes_over or self.folder.overwrite):
            raise DsenseError(
                f"{self.folder.root / name}: this is {what}. Choose another output folder, or "
                f"pass --overwrite."
            )

    def write_manifest(self, finished: Mapping[str, AudioFile]) -> None:
        """Of the input's kind, for those that have an output. With none, an older one stays."""
        if finished and (rewriter := self.corpus.rewriter):
            for name in rewriter.unwanted:
                self.folder.remove_all_but([], self.inputs, name)
            outputs = {
                id: Enhanced(self.folder.root, self.names[id], x.encoding.rate_hz, x.n_samples)
                for id, x in finished.items()
            }
            for name, content in zip(rewriter.names, rewriter.contents(outputs), strict=True):
                self.folder.write_bytes(name, content, (self._manifest, ""))

    def write_failures(self, failures: Sequence[Failure]) -> Path | None:
        """Not where that file is the input, or is not ours."""
        if self.only_name or FAILURES_NAME in self.manifest_names:
            return None
        try:
            self.folder.check([FAILURES_NAME], [self.corpus.source])
        except DsenseError:
            return None
        if not failures:
            self.folder.remove_all_but([], [], FAILURES_NAME)
            return None
        self.folder.write_text(FAILURES_NAME, failures_text(self.corpus, failures))
        return self.folder.root / FAILURES_NAME

    def _refuse_collisions(self, *, ignore_case: bool) -> None:
        def folded(name: str) -> str:
            return unicodedata.normalize("NFC", name).casefold() if ignore_case else name

        owners = {folded(name): "the manifest" for name in self.manifest_names}
        for id, name in self.names.items():
            if (owner := owners.setdefault(folded(name), id)) != id:
                raise self._collision(name, owner, id)
        for id, name in self.names.items():
            for parent in _parents(name):
                if folded(parent) in owners:
                    raise self._collision(parent, owners[folded(parent)], id)

    def _collision(self, name: str, first: str, second: str) -> DsenseError:
        return DsenseError(
            f"{self.folder.root / name}: both {first} and {second} would be written here. "
            f"Rename one."
        )


def is_audio_name(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES and not path.is_dir()


def _name(recording: Recording, audio: AudioFile | None) -> str:
    suffix = ".wav" if recording.noisy.feeds else recording.noisy.path.suffix
    copy, needed = audio.encoding.of_copy(audio.n_samples) if audio else (None, None)
    if needed or suffix.lower() in _CONVERTED_SUFFIXES:
        own = f".{copy.format.lower()}" if copy else ".flac"
        suffix = needed or (
            suffix if suffix.lower() == own else own if own in AUDIO_SUFFIXES else ".wav"
        )
    return recording.id if recording.id.endswith(suffix) else recording.id + suffix


def _parents(name: str) -> Iterable[str]:
    return itertools.accumulate(name.split("/")[:-1], "{}/{}".format)


def _is_plain(id: str) -> bool:
    if "\0" in id or (os.name == "nt" and ("\\" in id or ":" in id)):
        return False
    return not any(
        part in ("", ".", "..")
        or part.lower().startswith(".dsense")
        or len(part.encode(errors="replace")) > _LONGEST_NAME
        for part in id.split("/")
    )
