"""The one mechanism that says whether a result is up to date.

A result's key is the `digest` of its inputs' keys and its maker's version. A journal remembers the
key under which each result was made. The result is current if that equals its key today.
"""

import json
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsense.fs.content import write_text
from dsense.fs.paths import files_below, is_remote, remove_tree, stamps

Line = Sequence[Any]
"""JSON values: a result's name, its key, and whatever else is kept of it."""


class Journal:
    """A file of JSON lines that only grows while it is in use.

    `entries` has the last two lines of each name, newest first, without the name. An object store
    cannot append, so there each addition is a file of its own until the next `compact`.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._additions = path, path.with_suffix(".d")
        self.reload()

    def find(self, name: str, key: str) -> list[Any] | None:
        """What was kept of the result `name`, if it was made under `key`."""
        return next((x[1:] for x in self.entries.get(name, ()) if x[0] == key), None)

    def refresh(self) -> None:
        """Read it again, unless it is local and no process has touched it since."""
        if is_remote(self._path) or self._stamp != stamps([self._path], with_ctime=True):
            self.reload()

    def reload(self) -> None:
        self._stamp = {} if is_remote(self._path) else stamps([self._path], with_ctime=True)
        self.entries: dict[str, list[list[Any]]] = {}
        self._bytes_read, self._n_lines = 0, 0
        self.read_new_lines()
        for name in sorted(additions := files_below(self._additions)):
            self._parse((self._additions / name).read_bytes())
        self._has_additions = bool(additions)

    def read_new_lines(self) -> None:
        """Take in what other processes have appended."""
        with suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as file:
            file.seek(self._bytes_read)
            self._bytes_read += len(content := file.read())
            self._parse(content)

    def compact(self) -> None:
        """Drop old lines, if there are many. No other process may be using the journal."""
        if self._has_additions or self._n_lines > 3 * len(self.entries):
            lines = ([name, *x] for name, kept in self.entries.items() for x in kept[::-1])
            write_text(self._path, _text(lines))
            remove_tree(self._additions)
            self.reload()

    def add(self, lines: Sequence[Line]) -> None:
        """They are on the disk when this returns."""
        if not lines:
            return
        content = _text(lines).encode()
        if is_remote(self._path):
            write_text(self._additions / f"{time.time_ns()}", content.decode())
        else:
            with self._path.open("ab") as file:
                is_all_read = file.tell() == self._bytes_read
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            self._bytes_read += len(content) * is_all_read
        self._parse(content)

    def _parse(self, content: bytes) -> None:
        for text in filter(None, content.decode(errors="replace").split("\n")):
            self._n_lines += 1
            try:
                name, key, *rest = json.loads(text)
                self.entries[name] = [[key, *rest], *self.entries.get(name, ())[:1]]
            except (TypeError, ValueError):  # a crash can cut a line short
                continue


def _text(lines: Iterable[Line]) -> str:
    """It starts a new line, in case a crash has cut the last one short."""
    return "\n" + "".join(json.dumps(line) + "\n" for line in lines)
