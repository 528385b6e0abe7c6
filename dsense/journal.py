"""An output folder's record of the files that dsense wrote there."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dsense.places import files_below, is_remote, remove_tree, stamps
from dsense.storage import write_text


class Receipt(NamedTuple):
    """A finished file; `key` names all that it was made from. A manifest's output also has an
    `owner`: that manifest's path, and the digest of its audio."""

    key: str
    stamp: str
    digest: str
    owner: Sequence[str] = ()


class Journal:
    """`receipts` has each name's last two, the newer first.

    An object store cannot append, so there each addition is a file of its own until the next run.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._additions = path, path.with_suffix(".d")
        self._version: object = None
        self._is_tidy, self._n_additions = True, 0
        self.receipts: dict[str, list[Receipt]] = {}
        self.refresh()

    def refresh(self) -> None:
        additions = files_below(self._additions)
        if (version := (found := stamps([self._path]), additions)) == self._version:
            return
        paths = [*found, *(self._additions / name for name in sorted(additions))]
        text = b"".join(path.read_bytes() for path in paths).decode(errors="replace")
        lines, self.receipts, self._version = text.splitlines(), {}, version
        for line in lines:
            try:
                name, *fields = json.loads(line)
                self._note(name, Receipt(*fields))
            except (TypeError, ValueError):  # a crash can cut the last line
                continue
        n_kept = sum(map(len, self.receipts.values()))
        self._is_tidy = n_kept == len(lines) and not additions and text[-1:] in ("", "\n")

    def tidy(self) -> None:
        """Call as the sole writer, before adding."""
        self.refresh()
        if not self._is_tidy:
            entries = ((name, x) for name, held in self.receipts.items() for x in held[::-1])
            write_text(self._path, _lines(entries))
            remove_tree(self._additions)
            self._is_tidy, self._n_additions = True, 0

    def add(self, entries: Sequence[tuple[str, Receipt]]) -> None:
        if is_remote(self._path):
            self._n_additions += 1
            write_text(self._additions / f"{self._n_additions:012d}", _lines(entries))
        else:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(_lines(entries))
        for name, receipt in entries:
            self._note(name, receipt)

    def _note(self, name: str, receipt: Receipt) -> None:
        self.receipts[name] = [receipt, *self.receipts.get(name, ())[:1]]


def _lines(entries: Iterable[tuple[str, Receipt]]) -> str:
    return "".join(json.dumps([name, *receipt]) + "\n" for name, receipt in entries)
