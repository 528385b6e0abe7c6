"""A corpus of any size, as partitions that are read one at a time."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from dsense.corpus.base import Corpus, Partition
from dsense.corpus.selection import Amount, selection_note
from dsense.fs.spill import key_of

T = TypeVar("T")

PARTITION_SIZE = 1_000
"""The fewest entries in a partition but the last. The mean is twice that."""
_MOST_SIZES = 5


def cut(
    entries: Iterable[T],
    name_of: Callable[[T], str],
    belongs: Callable[[T, list[T]], bool] = lambda entry, piece: False,
) -> Iterator[list[T]]:
    """At least one list of consecutive entries. None starts where an entry `belongs` to the last.

    The names decide where the cuts fall, so a new entry changes only the partitions near it.
    """
    piece, size = list[T](), PARTITION_SIZE
    for entry in entries:
        if len(piece) >= size:
            is_full = len(piece) >= _MOST_SIZES * size and not len(piece) % size
            is_chosen = not zlib.crc32(key_of(name_of(entry))) % size
            if (is_full or is_chosen) and not belongs(entry, piece):
                yield piece
                piece = []
        piece.append(entry)
    yield piece


class _Seen(NamedTuple):
    notes: Sequence[str]
    kept: Amount
    dropped: Amount


class Listing:
    """The `partitions` of a corpus, in its order. No two of them have the same id.

    `notes` and `dropped` cover the partitions that were read or recalled so far.
    """

    def __init__(self, partitions: Sequence[Partition], *, is_selected: bool = False) -> None:
        self._given, self._is_selected, self._seen = partitions, is_selected, dict[int, _Seen]()
        numbered = enumerate(partitions)
        self.partitions = [Partition(x.key, partial(self._read, n)) for n, x in numbered]
        self.first = self._noted(0)
        self.source = self.first.source

    @classmethod
    def of(cls, corpus: "Corpus | Listing") -> "Listing":
        return corpus if isinstance(corpus, Listing) else cls([Partition("", lambda: corpus)])

    def changed(self, change: Callable[[Corpus], Corpus]) -> "Listing":
        """The listing with a `change` made to each partition as it is read."""
        partitions = [each.then(change) for each in self._given]
        return Listing(partitions, is_selected=self._is_selected)

    def whole(self) -> Corpus:
        """For a listing of one partition."""
        assert len(self.partitions) == 1
        return replace(self.first, notes=self.notes)

    @cached_property
    def has_clean(self) -> bool:
        first = self.first
        if first.recordings and not (first.has_clean or first.unpaired):
            return False
        return any(each.read().has_clean for each in self.partitions)

    @property
    def dropped(self) -> Amount:
        return sum((each.dropped for each in self._seen.values()), Amount())

    @property
    def notes(self) -> list[str]:
        notes = [note for _, each in sorted(self._seen.items()) for note in each.notes]
        kept = sum((each.kept for each in self._seen.values()), Amount())
        return notes + [selection_note(self.source, kept, self.dropped)] * self._is_selected

    def seen(self, number: int) -> list[Any]:
        """JSON values for what a partition that was read adds to the totals."""
        notes, *amounts = self._seen[number]
        return [notes, *(list(vars(each).values()) for each in amounts)]

    def recall(self, number: int, seen: Sequence[Any]) -> None:
        """Count a partition without reading it."""
        notes, kept, dropped = seen
        self._seen.setdefault(number, _Seen(notes, Amount(*kept), Amount(*dropped)))

    def _read(self, number: int) -> Corpus:
        return self._noted(number) if number else self.first

    def _noted(self, number: int) -> Corpus:
        corpus = self._given[number].read()
        kept = Amount.of(corpus.recordings if self._is_selected else ())
        self._seen[number] = _Seen(corpus.notes, kept, Amount.of(corpus.dropped))
        return corpus
