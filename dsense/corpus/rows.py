"""Manifests of one file, whose rows can be read in partitions."""

import copy
import itertools
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from dsense.corpus.base import Corpus, CorpusFormat, Enhanced, Partition
from dsense.corpus.listing import cut
from dsense.corpus.manifests import Entry, JsonLines, entry_in
from dsense.fs.content import digest
from dsense.fs.spill import DiskDict, Spill, chunks, key_of, text_of

Row = tuple[str, Any, Any]
"""JSON values: its group, its place in the file, and its content. Rows that may affect each other's
ids must have the same group. An empty group holds no rows together."""


class RowFormat(CorpusFormat):
    """Each partition has a copy of the format, which reads its rows and writes their manifest."""

    may_repeat_ids = False
    """Whether the new manifest may list several rows of one group."""
    _is_reordered = False

    @abstractmethod
    def rows(self) -> Iterable[Row]:
        """Find out what holds for the whole file, and give its rows."""

    @abstractmethod
    def context(self) -> object:
        """JSON values for all else that the rows depend on. It is asked for after them."""

    @abstractmethod
    def corpus_of(self, rows: Iterable[Row]) -> Corpus: ...

    def read(self) -> Corpus:
        return self.corpus_of(self.rows())

    def partitions(self) -> list[Partition]:
        pieces, groups = _Pieces(), Spill()
        for number, rows in enumerate(cut(self.rows(), itemgetter(0))):
            pieces.put(number, rows)
            groups.add((key_of(group), number) for group, _, _ in rows if group)
        self._is_reordered = pieces.bring_together(groups) and self.may_repeat_ids
        shared = digest(str(self.path), self.context())

        def key(number: int) -> str:
            places = [row[1] for row in pieces.get(number)] if self._is_reordered else None
            return digest(shared, pieces.keys[number], places)

        def read(number: int) -> Corpus:
            own = copy.copy(self)
            return replace(own.corpus_of(pieces.get(number)), rewriter=own)

        return [Partition(key(number), partial(read, number)) for number in pieces.keys]


class RepeatingFormat(RowFormat):
    """One whose rows may repeat a recording. If such a row had to move to another partition, the
    partitions give their entries by position, so that the new manifest has the input's order."""

    may_repeat_ids = True

    @abstractmethod
    def new_entries(self, outputs: Mapping[str, Enhanced]) -> dict[str, Any]:
        """JSON values by position, such as "line 3"."""

    @abstractmethod
    def content_of(self, entries: Mapping[str, Any]) -> bytes:
        """A manifest of the `new_entries` of any partitions."""

    @abstractmethod
    def joined(self, contents: Callable[[], Iterable[bytes]]) -> Iterable[bytes]: ...

    def write_manifest(self, outputs: Mapping[str, Enhanced]) -> dict[str, bytes]:
        entries = self.new_entries(outputs)
        content = json.dumps(entries).encode() if self._is_reordered else self.content_of(entries)
        return {self.path.name: content}

    def join_manifest(self, name: str, contents: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
        if not self._is_reordered:
            return self.joined(contents)
        pairs = (pair for content in contents() for pair in json.loads(content).items())
        entries = DiskDict((pair[0].rjust(20), pair) for pair in pairs)  # so 9 sorts before 10
        return self.joined(lambda: (self.content_of(dict(x)) for x in chunks(entries.values())))


class JsonFormat(RepeatingFormat):
    """Of a manifest whose entries have one of the `keys`. A row's content is an entry's text."""

    keys: Sequence[str]

    def recognises(self) -> bool:
        return bool(self.source.json and self.source.json.has_key(*self.keys))

    @property
    def json(self) -> JsonLines:
        assert self.source.json
        return self.source.json

    def rows_by_id(self) -> Iterator[Row]:
        """Grouped by their entries' own ids."""
        for position, text in self.json.texts():
            yield str((entry_in(text) or {}).get("id", "")), position, text

    def content_of(self, entries: Mapping[str, Entry]) -> bytes:
        return self.json.file(()).rewritten(entries.values())

    def joined(self, contents: Callable[[], Iterable[bytes]]) -> Iterable[bytes]:
        return self.json.joined(contents())


class _Pieces:
    """Lists of rows, on the disk. Their `keys` leave out the places, which an insertion shifts."""

    def __init__(self) -> None:
        self._rows, self.keys = DiskDict(), dict[int, str]()

    def put(self, number: int, rows: list[Row]) -> None:
        self._rows[str(number)] = rows
        self.keys[number] = digest([(group, content) for group, _, content in rows])

    def get(self, number: int) -> list[Row]:
        return self._rows[str(number)]

    def bring_together(self, groups: Spill) -> bool:
        """Move each row to the first piece that has its group, and say whether any moved.

        `groups` has the pieces of each."""
        homes, with_strays = DiskDict(), set[int]()
        for group in groups.repeated():
            first, *others = sorted(set(groups.values(group)))
            homes.update([(text_of(group), first)] if others else [])
            with_strays.update(others)
        strays = DiskDict()
        for number in sorted(with_strays):
            rows = [(homes.get(row[0], number), row) for row in self.get(number)]
            self.put(number, [row for home, row in rows if home == number])
            moved = ((home, n, row) for n, (home, row) in enumerate(rows) if home != number)
            strays.update((f"{home} {number:09} {n:09}", row) for home, n, row in moved)
        for home, names in itertools.groupby(strays, lambda name: int(name.split()[0])):
            self.put(home, self.get(home) + [strays[name] for name in names])
        return bool(with_strays)
