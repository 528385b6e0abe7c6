"""An output folder that remembers what dsense wrote there, so that runs resume and the user's
own files are safe."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsense.errors import DsenseError
from dsense.storage import PARTIAL_FILES, file_digest, sole_writer, stamp, write_text

_STATE = ".dsense"
_JOURNAL = f"{_STATE}/outputs.jsonl"


class Receipt(NamedTuple):
    """A finished file; `key` names all that it was made from."""

    key: str
    stamp: str
    digest: str

    @classmethod
    def of(cls, path: Path, key: str = "") -> "Receipt":
        return cls(key, stamp(path), file_digest(path))


# Noted before a file is written, so that one finished just before a crash is still ours.
_CLAIMED = Receipt("", "", "claimed")
_RELEASED = Receipt("", "", "released")


class OutputFolder:
    """Files are named by their path below `root`, with forward slashes."""

    def __init__(self, root: Path, *, overwrite: bool = False) -> None:
        self.root = root.absolute()
        self.probe_cache = self.root / _STATE / "inputs.json"
        self._overwrite = overwrite
        self._receipts = self._read_journal()

    def written(self) -> set[Path]:
        return {(self.root / name).resolve() for name in self._receipts}

    def check(self, names: Iterable[str], inputs: Iterable[Path]) -> None:
        """Refuse, before any work, to replace an input or anything else that is not ours."""
        present = {name: self.root / name for name in names if os.path.lexists(self.root / name)}
        if not present:
            return
        protected = {_file_identity(path) for path in inputs} - {None}
        for path in present.values():
            if _file_identity(path) in protected:
                raise DsenseError(
                    f"{path}: this is an input, and inputs are never overwritten. "
                    f"Choose another output folder."
                )
        foreign = [path for name, path in present.items() if not self._is_ours(name)]
        if foreign and not self._overwrite:
            others = f" (and {len(foreign) - 1} more)" if len(foreign) > 1 else ""
            raise DsenseError(
                f"{foreign[0]}{others}: dsense did not write this file, or it has been changed "
                f"since. Choose another output folder, or pass --overwrite."
            )

    @contextmanager
    def writing(self) -> Iterator[None]:
        with sole_writer(self.root, f"{_STATE}/lock"):
            self._receipts = self._read_journal()
            interrupted = [name for name, held in self._receipts.items() if held == _CLAIMED]
            for folder in {(self.root / name).parent for name in interrupted}:
                for partial in folder.glob(PARTIAL_FILES):
                    partial.unlink()
            write_text(self.root / _JOURNAL, _lines(self._receipts))
            yield

    def ignores_case(self) -> bool:
        """Whether the file system does; ask while `writing`."""
        return (self.root / _STATE.upper()).exists()

    def is_current(self, name: str, key: str) -> bool:
        return self._receipts.get(name, _CLAIMED).key == key and self._is_ours(name)

    @contextmanager
    def claim(self, names: Iterable[str]) -> Iterator[None]:
        """Reserve files for the block to write and `record`. Those that it does not are as before.

        After an exception they stay reserved, since a worker may yet finish them.
        """
        before = {name: self._receipts.get(name, _RELEASED) for name in names}
        self.record(dict.fromkeys(before, _CLAIMED))
        yield
        self.record({name: was for name, was in before.items() if self._receipts[name] == _CLAIMED})

    def record(self, receipts: Mapping[str, Receipt]) -> None:
        with (self.root / _JOURNAL).open("a", encoding="utf-8") as journal:
            journal.write(_lines(receipts))
        self._receipts.update(receipts)

    def write_text(self, name: str, text: str) -> None:
        with self.claim([name]):
            write_text(self.root / name, text)
            self.record({name: Receipt.of(self.root / name)})

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files that are still as dsense wrote them."""
        ours = [name for name in names if self._is_ours(name)]
        for name in ours:
            (self.root / name).unlink()
        self.record(dict.fromkeys(ours, _RELEASED))

    def _is_ours(self, name: str) -> bool:
        receipt, path = self._receipts.get(name), self.root / name
        if receipt is None or not path.is_file():
            return False
        # A copied folder has new modification times.
        return (
            receipt == _CLAIMED
            or receipt.stamp == stamp(path)
            or receipt.digest == file_digest(path)
        )

    def _read_journal(self) -> dict[str, Receipt]:
        journal, receipts = self.root / _JOURNAL, {}
        for line in journal.read_text(encoding="utf-8").splitlines() if journal.exists() else []:
            with suppress(json.JSONDecodeError):  # a crash can cut the last line
                name, *fields = json.loads(line)
                receipts[name] = Receipt(*fields)
        return {name: receipt for name, receipt in receipts.items() if receipt != _RELEASED}


def _lines(receipts: Mapping[str, Receipt]) -> str:
    return "".join(json.dumps([name, *receipt]) + "\n" for name, receipt in receipts.items())


def _file_identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, links included."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
