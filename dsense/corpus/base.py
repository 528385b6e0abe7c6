"""A list of recordings, whatever it was read from."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from dsense.audio.locations import Location
from dsense.errors import DsenseError, Failure
from dsense.fs.paths import is_url, joined, stamps
from dsense.fs.tables import column_name

SIDES = ("noisy", "clean")
_PATHS_TRIED = 200
# A manifest may come from anyone, and must not have us call any address that it likes.
_STORES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "file")


@dataclass(frozen=True, slots=True)
class Recording:
    id: str
    noisy: Location
    clean: Location | None = None
    columns: Mapping[str, str] = field(default_factory=dict)


class Enhanced(NamedTuple):
    """A recording's output: the file `name` below `root`."""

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


@dataclass(frozen=True)
class Rewriter:
    """`contents` maps outputs, by id, to the bytes of each of the files that `names` has, which
    together are a manifest of those outputs alone. Those `unwanted` would spoil it."""

    names: Sequence[str]
    contents: Callable[[Mapping[str, Enhanced]], Sequence[bytes]]
    unwanted: Sequence[str] = ()


@dataclass(frozen=True)
class Corpus:
    """`rejected` entries have no recording. `unpaired` ones lack a side that the others have,
    which matters only to commands that use both.
    `refused` are those of the rejected that only need their commands allowed."""

    source: Path
    recordings: list[Recording]
    rejected: list[Failure] = field(default_factory=list)
    unpaired: list[Failure] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    rewriter: Rewriter | None = None
    refused: list[Recording] = field(default_factory=list)

    @cached_property
    def has_clean(self) -> bool:
        return any(recording.clean for recording in self.recordings)

    def files(self) -> list[Path]:
        """Everything that belongs to the corpus, and so must never be overwritten."""
        sides = (side for each in self.recordings for side in (each.noisy, each.clean) if side)
        return [self.source, *(path for side in sides for path in side.files), *self.other_files]

    def require_pairs(self) -> None:
        if not self.has_clean:
            raise DsenseError(
                f"{self.source}: no clean speech goes with these recordings. Give a folder that "
                f"holds noisy/ and clean/, or a manifest with a clean column; `dsense mix` makes "
                f"both."
            )


class EntryError(DsenseError):
    """One entry of a manifest is wrong. The message has the cause and the fix, not the place."""


class Entries:
    """Collects a manifest's recordings. A place is where in it an entry is, such as "line 3"."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.recordings: list[Recording] = []
        self.rejected: list[Failure] = []
        self._places: dict[str, tuple[str, Recording]] = {}

    def add(self, place: str, recording: Recording, *, may_repeat: bool = False) -> None:
        """With `may_repeat`, entries for the same audio under the same id share one recording."""
        if recording.id not in self._places:
            self._places[recording.id] = place, recording
            self.recordings.append(recording)
            return
        earlier, first = self._places[recording.id]
        if not (may_repeat and first.noisy == recording.noisy):
            raise DsenseError(
                f"{self.path}: {earlier} and {place} both have the id {recording.id!r}. Change one."
            )

    def reject(self, place: str, id: object, cause: object) -> None:
        self.rejected.append(Failure(str(id or place), f"{self.path}, {place}: {cause}"))


def seconds_in(value: object, name: str) -> float | None:
    """A time from a cell or a JSON value; None if it is blank."""
    if value is None or value == "":
        return None
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise EntryError(f"the {name}, {value!r}, is not a number of seconds such as 2.5.")
    return seconds


def locate(text: str, base: Path) -> Path:
    """Windows writes backslashes."""
    if "\0" in text:
        raise EntryError(f"{text!r} is not the path of a file.")
    if is_url(text) and text.partition(":")[0] not in _STORES:  # and it may hold a token
        raise EntryError(f"a manifest's URL must start with one of {', '.join(_STORES)}.")
    try:
        return joined(base, text.replace("\\", "/"))
    except DsenseError as error:
        raise EntryError(str(error)) from None


def likeliest_base(bases: Sequence[Path], texts: Iterable[object]) -> Path:
    """The first from which most of the paths lead to a file. One serves a whole manifest, or a
    missing file could be taken from elsewhere."""
    paths = (text.replace("\\", "/") for text in texts if isinstance(text, str))
    some = list(
        itertools.islice(
            (x for x in paths if not (is_url(x) or Path(x).is_absolute())), _PATHS_TRIED
        )
    )
    return max(bases, key=lambda base: len(stamps(joined(base, x) for x in some)))


def toolkit_base(manifest: Path, texts: Iterable[object]) -> Path:
    """Kaldi, lhotse and NeMo take paths from where they are run, often above the file."""
    return likeliest_base([manifest.parent, Path.cwd(), *manifest.parents[1:]], texts)


def scalars(entry: Mapping[str, object], left_out: Sequence[str]) -> dict[str, str]:
    """A JSON object's plain values, as columns."""
    kept = ((key, value) for key, value in entry.items() if isinstance(value, str | int | float))
    columns = {column_name(key): str(value) for key, value in kept}
    return {key: value for key, value in columns.items() if key and key not in left_out}
