"""The one mechanism that says whether a result is up to date.

A result's key is the `digest` of its inputs' keys and its maker's version. A journal remembers the
key under which each result was made. The result is current if that equals its key today.
"""

import io
import json
import os
import re
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsense.fs.content import write_text, written_whole
from dsense.fs.paths import files_below, is_remote, remove_tree, stamps
from dsense.fs.spill import Spill, chunks, key_of, text_of

Line = Sequence[Any]
"""JSON values: a result's name, its key, and whatever else is kept of it."""

_NAME = re.compile(rb'\["([^"\\]*(?:\\.[^"\\]*)*)",')
_NAMES_REMEMBERED = 10_000  # a job asks for each name of a partition several times


class Entries(Mapping[str, list[list[Any]]]):
    """The last two lines of each name, newest first, without the name. The names are sorted.

    The lines are kept on the disk, and are parsed only when they are asked for.
    """

    def __init__(self) -> None:
        self._spill, self.n_lines, self._recent = Spill(), 0, dict[str, list[list[Any]]]()

    def __getitem__(self, name: str) -> list[list[Any]]:
        if (kept := self._recent.get(name)) is None:
            if len(self._recent) >= _NAMES_REMEMBERED:
                self._recent.clear()
            kept = self._recent[name] = _parsed(self._spill.values(key_of(name)))
        if not kept:
            raise KeyError(name)
        return kept

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.all_but(()))

    def __len__(self) -> int:
        return self._spill.count()

    def all_but(self, names: Container[str]) -> Iterator[tuple[str, list[list[Any]]]]:
        """The items of the other names."""
        for key, lines in self._spill.groups():
            if (name := text_of(key)) not in names and (kept := _parsed(lines)):
                yield name, kept

    def take(self, lines: Iterable[bytes]) -> int:
        """Returns the bytes taken. A line with no end is left, as it may still be growing."""
        n_bytes = 0
        for chunk in chunks(line for line in lines if line.endswith(b"\n")):
            named = [(_key(found[1]), x) for x in chunk if (found := _NAME.match(x))]
            self._spill.add(named)
            for key, _ in named if self._recent else ():
                self._recent.pop(text_of(key), None)
            self.n_lines += len(named)
            n_bytes += sum(map(len, chunk))
        return n_bytes


class Journal:
    """A file of JSON lines that only grows while it is in use. It is read at the first question.

    An object store cannot append, so there each addition is a file of its own until the next
    `compact`.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._additions = path, path.with_suffix(".d")
        self._entries: Entries | None = None

    @property
    def entries(self) -> Entries:
        if self._entries is None:
            self._stamp = {} if is_remote(self.path) else stamps([self.path], with_ctime=True)
            entries, self._bytes_read = Entries(), 0
            self._read_into(entries)
            for name in sorted(additions := files_below(self._additions)):
                entries.take(io.BytesIO((self._additions / name).read_bytes()))
            self._entries, self._has_additions = entries, bool(additions)
        return self._entries

    def exists(self) -> bool:
        return self.path.exists() or self._additions.exists()

    def find(self, name: str, key: str) -> list[Any] | None:
        """What was kept of the result `name`, if it was made under `key`."""
        return next((x[1:] for x in self.entries.get(name, ()) if x[0] == key), None)

    def refresh(self) -> None:
        """Read it again, unless it is local and no process has touched it since."""
        if self._entries is not None and (
            is_remote(self.path) or self._stamp != stamps([self.path], with_ctime=True)
        ):
            self._entries = None

    def read_new_lines(self) -> None:
        """Take in what other processes have appended."""
        if self._entries is not None:
            self._read_into(self._entries)

    def compact(self) -> None:
        """Drop old lines, if there are many. No other process may be using the journal."""
        entries = self.entries
        if self._has_additions or entries.n_lines > 3 * len(entries):
            lines = ([name, *x] for name, kept in entries.all_but(()) for x in kept[::-1])
            with written_whole(self.path) as partial, partial.open("wb") as file:
                file.writelines(_text(chunk).encode() for chunk in chunks(lines))
            remove_tree(self._additions)
            self._entries = None

    def add(self, lines: Sequence[Line]) -> None:
        """They are on the disk when this returns."""
        if not lines:
            return
        content = _text(lines).encode()
        if is_remote(self.path):
            write_text(self._additions / f"{time.time_ns()}", content.decode())
            if self._entries is not None:
                self._entries.take(io.BytesIO(content))
            return
        with self.path.open("ab") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        self.read_new_lines()

    def _read_into(self, entries: Entries) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self.path.open("rb") as file:
            file.seek(self._bytes_read)
            # fsspec's own way to read a line copies a whole block for each.
            lines = io.BufferedReader(file, 1 << 20) if is_remote(self.path) else file
            self._bytes_read += entries.take(lines)


def _key(name: bytes) -> bytes:
    """Of a name as JSON spells it."""
    if name.isascii() and b"\\" not in name:
        return name
    try:
        return key_of(json.loads(b'"%s"' % name))
    except ValueError:  # the line is damaged, and will not be parsed
        return b""


def _parsed(lines: Sequence[bytes]) -> list[list[Any]]:
    kept = list[list[Any]]()
    for line in reversed(lines):
        try:
            kept.append(json.loads(line.decode(errors="replace"))[1:])
        except ValueError:  # a crash can cut a line short
            continue
        if len(kept) == 2:
            break
    return kept


def _text(lines: Iterable[Line]) -> str:
    """It starts a new line, in case a crash has cut the last one short."""
    return "\n" + "".join(json.dumps(line) + "\n" for line in lines)
