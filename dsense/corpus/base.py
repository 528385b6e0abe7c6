"""A corpus, and the interface of the formats that it can be read from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dsense.audio.encodings import AUDIO_SUFFIXES
from dsense.audio.locations import Location
from dsense.corpus.folders import AudioFolder
from dsense.corpus.manifests import JsonLines
from dsense.corpus.shards.base import Shard
from dsense.errors import DsenseError, Failure
from dsense.fs.texts import Lines

SIDES = ("noisy", "clean")


@dataclass(frozen=True, slots=True)
class Recording:
    """Where one recording's audio is. `columns` holds its labels, such as speaker and text.

    `stated_seconds` is a duration that the manifest gives only as a label. It selects no audio.
    """

    id: str
    noisy: Location
    clean: Location | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    stated_seconds: float | None = field(default=None, compare=False)


class Enhanced(NamedTuple):
    """The output of one recording: the file at the relative path `name` in the folder `root`."""

    root: Path
    name: str
    rate_hz: int
    n_samples: int

    @property
    def path(self) -> str:
        return str(self.root / self.name)

    @property
    def seconds(self) -> float:
        return self.n_samples / self.rate_hz


Companion = Location | Enhanced | Path | Callable[[], str]
"""A file that goes with an output: other audio, the output itself, a file to copy, or text."""


@dataclass(frozen=True)
class Corpus:
    """The recordings that `source` lists. No audio has been opened yet."""

    source: Path
    recordings: list[Recording]
    rejected: list[Failure] = field(default_factory=list)  # entries that give no recording
    unpaired: list[Failure] = field(default_factory=list)  # the noisy or the clean side is missing
    other_files: list[Path] = field(default_factory=list)  # protected, but not enhanced
    rewriter: "CorpusFormat | None" = None  # writes the outputs' manifest; set by `read_corpus`
    refused: list[Recording] = field(default_factory=list)  # rejected for their shell commands
    notes: list[str] = field(default_factory=list)  # such as what a search left out
    dropped: list[Recording] = field(default_factory=list)  # by `--where`
    shards: list[Shard] = field(default_factory=list)  # if the source is made of shards

    @cached_property
    def has_clean(self) -> bool:
        return any(recording.clean for recording in self.recordings)

    def files(self) -> list[Path]:
        """Every file that belongs to the corpus, and so must never be overwritten."""
        recordings = self.recordings + self.dropped
        sides = (side for each in recordings for side in (each.noisy, each.clean) if side)
        files = dict.fromkeys(path for side in sides for path in side.files)
        packed = (path for shard in self.shards for path in shard.files)
        return [self.source, *files, *packed, *self.other_files]

    def require_pairs(self) -> None:
        """Raise an error unless some recordings have clean speech."""
        if not self.has_clean and self.unpaired:
            causes = " ".join(each.cause for each in [self.unpaired[0], *self.unpaired[1:][-1:]])
            raise DsenseError(f"{self.source}: no noisy file has a clean partner. {causes}")
        if not self.has_clean:
            raise DsenseError(
                f"{self.source}: these recordings have no clean speech. Give a folder that holds "
                f"noisy/ and clean/, or a manifest with a clean column. `dsense mix` makes both."
            )


class Partition(NamedTuple):
    """Some consecutive entries of a corpus. Those with the same `key` are the same, unless it is
    empty. The first partition also has the notes and failures of the corpus as a whole."""

    key: str
    read: Callable[[], Corpus]

    def then(self, change: Callable[[Corpus], Corpus]) -> "Partition":
        return Partition(self.key, lambda: change(self.read()))


@dataclass(frozen=True)
class CorpusSource:
    """An INPUT. All formats share this object, so a manifest is read and parsed only once."""

    path: Path  # absolute; it may be on an object store
    side: str = "noisy"  # which audio the command needs: "noisy", "clean" or "either"
    skip: Callable[[Path], bool] | None = None  # true for the files to leave out of a folder
    allow_commands: bool = False
    is_enhanced: bool = False  # the command writes an output for each recording, paired or not
    notes: list[str] = field(default_factory=list, compare=False)  # these reach `Corpus.notes`

    @property
    def sides(self) -> list[str]:
        """The columns that may name the audio that the command needs, the best one first."""
        return ["clean", "noisy"] if self.side == "either" else [self.side]

    @cached_property
    def folder(self) -> AudioFolder:
        """The audio files in it."""
        return AudioFolder(self.path, self.skip)

    @cached_property
    def is_file(self) -> bool:
        return self.path.is_file()

    @property
    def is_manifest(self) -> bool:
        """True for a file that does not have the suffix of an audio file."""
        return self.is_file and self.path.suffix.lower() not in AUDIO_SUFFIXES

    @cached_property
    def lines(self) -> Lines:
        """The file's lines. A binary file raises an error, so check the suffix first."""
        return Lines(self.path, self.notes)

    @cached_property
    def text(self) -> str:
        """All its `lines`, in memory."""
        return self.lines.text()

    @cached_property
    def json(self) -> JsonLines | None:
        """The JSON objects in the lines, or None if it is not a JSON manifest."""
        found = JsonLines(self.path, self.lines) if self.is_manifest else None
        return found if found and found.is_json else None


class CorpusFormat(ABC):
    """One kind of INPUT. Offer a subclass in the entry-point group `dsense.corpus_formats`.

    dsense makes one instance for each INPUT, so `read` can keep what `write_manifest` needs.

    >>> class Playlist(CorpusFormat):
    ...     def recognises(self):
    ...         return self.path.suffix == ".m3u"
    ...     def read(self):
    ...         self.manifest_names = [self.path.name]
    ...         paths = [self.path.parent / line for line in self.source.text.splitlines()]
    ...         return Corpus(self.path, [Recording(x.stem, Location(x)) for x in paths])
    ...     def write_manifest(self, outputs):
    ...         return {self.path.name: "\\n".join(x.name for x in outputs.values()).encode()}
    >>> Playlist(CorpusSource(Path("talks.m3u"))).recognises()
    True
    """

    manifest_names: Sequence[str] = ()
    """The files that `write_manifest` makes. Set this in `read`, so that dsense reserves them."""
    stale_names: Sequence[str] = ()
    """Files of this job's earlier runs that would contradict the manifest. dsense removes them."""
    tied_to_rate: Collection[str] = ()
    """The ids whose entries would be wrong at another sample rate. `--rate` makes them fail."""

    def __init__(self, source: CorpusSource) -> None:
        self.source, self.path = source, source.path

    @abstractmethod
    def recognises(self) -> bool:
        """Whether the source is in this format. It may be any file or folder, so be quick."""

    @abstractmethod
    def read(self) -> Corpus:
        """List the recordings, each with its own id. Put bad entries in `Corpus.rejected`."""

    def partitions(self) -> list[Partition]:
        """What `read` gives, in pieces that fit in memory. Each may have its own `rewriter`."""
        return [Partition("", self.read)]

    def consulted(self) -> Iterable[Path]:
        """Besides the corpus's files, those whose presence decides what `write_manifest` writes."""
        return ()

    def join_manifest(self, name: str, contents: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
        """The file `name`, from what `write_manifest` gave for each partition."""
        return contents()

    def labels(self) -> Mapping[str, Mapping[str, Any]]:
        """By recording id, what its record in a shard should hold besides its columns.

        These labels keep their names and types, and may be lists or objects.
        """
        return {}

    def companions(self, outputs: Mapping[str, Enhanced]) -> Mapping[str, Mapping[str, Companion]]:
        """Other files that the new manifest needs, by recording id and then by name in OUT.

        dsense writes them first. If one fails, its recording is left out of the manifest.
        """
        return {}

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> Mapping[str, bytes]:
        """Return the content of each file in `manifest_names`. dsense saves them in OUT.

        `outputs` has the enhanced files by recording id. Recordings that failed are not in it.
        """
        return {}
