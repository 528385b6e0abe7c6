"""An output folder's records, of the files that dsense wrote there and of scores."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from dsense.places import files_below, is_remote, remove_tree, stamps
from dsense.storage import write_text

Entry = TypeVar("Entry", bound=tuple)


class Receipt(NamedTuple):
    """A finished file; `key` names all that it was made from. One of `enhance` has an `owner`:
    the path of the manifest or else the file that it came from, and the digest of its audio."""

    key: str
    stamp: str
    digest: str
    owner: Sequence[str] = ()


class Journal(Generic[Entry]):
    """`entries` has each name's last two, the newer first. They are named tuples of JSON values.

    An object store cannot append, so there each addition is a file of its own until the next run.
    """

    def __init__(self, path: Path, kind: Callable[..., Entry]) -> None:
        self._kind = kind
        self._path, self._additions = path, path.with_suffix(".d")
        self._version: object = None
        self._is_tidy, self._n_additions = True, 0
        self.entries: dict[str, list[Entry]] = {}
        self.refresh()

    def refresh(self) -> None:
        additions = files_below(self._additions)
        if (version := (found := stamps([self._path]), additions)) == self._version:
            return
        paths = [*found, *(self._additions / name for name in sorted(additions))]
        text = b"".join(path.read_bytes() for path in paths).decode(errors="replace")
        lines, self.entries, self._version = text.splitlines(), {}, version
        for line in lines:
            try:
                name, *fields = json.loads(line)
                self._note(name, self._kind(*fields))
            except (TypeError, ValueError):  # a crash can cut the last line
                continue
        n_kept = sum(map(len, self.entries.values()))
        self._is_tidy = n_kept == len(lines) and not additions and text[-1:] in ("", "\n")

    def tidy(self) -> None:
        """Call as the sole writer, before adding."""
        self.refresh()
        if not self._is_tidy:
            entries = ((name, x) for name, held in self.entries.items() for x in held[::-1])
            write_text(self._path, _lines(entries))
            remove_tree(self._additions)
            self._is_tidy, self._n_additions = True, 0

    def add(self, entries: Sequence[tuple[str, Entry]]) -> None:
        if is_remote(self._path):
            self._n_additions += 1
            write_text(self._additions / f"{self._n_additions:012d}", _lines(entries))
        else:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_lines(entries))
        for name, entry in entries:
            self._note(name, entry)

    def _note(self, name: str, entry: Entry) -> None:
        self.entries[name] = [entry, *self.entries.get(name, ())[:1]]


def _lines(entries: Iterable[tuple[str, tuple]]) -> str:
    return "".join(json.dumps([name, *entry]) + "\n" for name, entry in entries)
