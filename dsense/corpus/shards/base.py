"""A shard and its records, as every kind of shard gives them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from dsense.audio.encodings import AUDIO_SUFFIXES, LOSSLESS_SUFFIXES
from dsense.audio.locations import Location
from dsense.errors import DsenseError, Failure, is_fatal, is_system_error
from dsense.fs.packed import PackedFile
from dsense.fs.paths import stamps

KEY_LABELS = ("__key__", "id", "key")
"""The labels that may hold a record's id, the likeliest first."""

# By its name, how likely a field is to be the audio to enhance. The likeliest come first.
_RANKS = [
    re.compile(r"(.*_)?(noisy|mix|mixed|mixture|input|degraded)(_.*)?"),
    re.compile(r"|audio|recording"),
    re.compile(r"(?!(.*_)?(clean|target|ref|reference|prompt|noise|rir)(_|$)).*"),
    re.compile(r".*", re.DOTALL),
]
_CLEAN = re.compile(r"(.*_)?clean(_.*)?")


@dataclass(frozen=True)
class Record:
    """One entry of a shard. Its `id` is unique in the shard, and has no `..` or leading slash.

    `sounds` has the audio by field, and the first is the one to enhance. `labels` has the values
    that dsense can read. `blobs` has the other files, such as pickles, which are never loaded.
    `original` is whatever else a writer of the same kind of shard needs.
    """

    id: str
    sounds: Mapping[str, PackedFile]
    labels: Mapping[str, Any] = field(default_factory=dict)
    blobs: Mapping[str, PackedFile] = field(default_factory=dict)
    original: Any = None
    timed: Collection[str] = ()  # the blobs that are known to follow the audio in time

    @property
    def noisy(self) -> PackedFile:
        return next(iter(self.sounds.values()))

    @property
    def clean(self) -> PackedFile | None:
        others = list(self.sounds.items())[1:]
        return next((file for name, file in others if is_clean(name)), None)


@dataclass(frozen=True)
class Shard(ABC):
    """The file at `path`, and the `others` that hold more fields of the same records."""

    path: Path
    others: Sequence[Path] = ()

    kind: ClassVar[str]
    file_type: ClassVar[type[PackedFile]]

    @property
    @abstractmethod
    def stem(self) -> str:
        """Its name, without what all shards of its kind have in their names."""

    @property
    def files(self) -> list[Path]:
        return [self.path, *self.others]

    def stamp(self) -> str:
        return " ".join(stamps(self.files, with_ctime=True).values())

    def location(self, file: PackedFile) -> Location:
        return Location(self.path, inside=file.name)

    def records(self) -> Iterator[Record | Failure]:
        """Each in turn, or why it cannot be read. No audio is opened."""
        try:
            yield from self._records(Ids())
        except Exception as error:  # each library has its own
            yield self.damage(error)

    def damage(self, error: Exception | str, id: str = "") -> Failure:
        """The failure of one record, or of a part of the shard whose records are unknown.

        An error of the disk or the network is no damage, and may pass. So it is raised.
        """
        if isinstance(error, Exception) and (is_fatal(error) or is_system_error(error)):
            raise error
        if isinstance(error, DsenseError):
            return Failure(id or self.path.name, str(error))
        cause = f"{self.path}: damaged ({' '.join(str(error).split())}). Copy it again."
        return Failure(id or self.path.name, cause)

    @abstractmethod
    def _records(self, ids: "Ids") -> Iterator[Record | Failure]: ...


class Ids:
    """Makes ids that differ from each other, and that lead nowhere else if they are used as paths.

    >>> ids = Ids()
    >>> ids.new("../../a"), ids.new("/a"), ids.new("./b/c")
    ('a', 'a-2', 'b/c')
    """

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def new(self, key: str) -> str:
        parts = re.split(r"[/\\\0]", key.encode(errors="replace").decode())
        id = plain = "/".join(x for x in parts if x not in ("", ".", "..")) or "_"
        while id in self._uses:
            self._uses[plain] += 1
            id = f"{plain}-{self._uses[plain]}"
        self._uses[id] = 1
        return id


def audio_suffix(name: str) -> str:
    """The audio suffix of a file or a field in lower case, or nothing. A field may be just wav."""
    suffix = "." + name.rpartition(".")[2].lower()
    return suffix if suffix in AUDIO_SUFFIXES else ""


def sound_name(field: str) -> str:
    """A field's name without its format.

    >>> sound_name("wav"), sound_name("Clean.Speech.flac"), sound_name("audio")
    ('', 'clean_speech', 'audio')
    """
    name = field.rpartition(".")[0] if audio_suffix(field) else field
    return re.sub(r"[\s./-]", "_", name.lower())


def rank_of(field: str) -> int:
    """Of a record's audio fields, the one with the lowest rank is enhanced."""
    return next(n for n, each in enumerate(_RANKS) if each.fullmatch(sound_name(field)))


def is_named_as_input(field: str) -> bool:
    return rank_of(field) < 2


def is_clean(field: str) -> bool:
    return bool(_CLEAN.fullmatch(sound_name(field)))


def by_rank(sounds: Iterable[tuple[str, PackedFile]]) -> dict[str, PackedFile]:
    """The audio fields, with the one to enhance first. wav comes before mp3."""

    def is_lossy(field: str) -> bool:
        return not sound_name(field) and audio_suffix(field) not in LOSSLESS_SUFFIXES

    return dict(sorted(sounds, key=lambda sound: (rank_of(sound[0]), is_lossy(sound[0]))))


def renamed(files: Mapping[str, PackedFile], id: str) -> dict[str, PackedFile]:
    """Name each file of a record by the record's id and its field."""
    return {name: replace(file, name=f"{id}.{name}") for name, file in files.items()}
