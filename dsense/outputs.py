"""An output folder that remembers what dsense wrote there, so that runs resume and the user's
own files are safe."""

import fnmatch
import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from dsense.errors import DsenseError
from dsense.storage import file_digest, sole_writer, stamp, write_text

_STATE = ".dsense"
_JOURNAL = f"{_STATE}/outputs.jsonl"


class Receipt(NamedTuple):
    """A finished file; `key` names all that it was made from. A manifest's output also has an
    `owner`: that manifest's path, and the digest of its audio."""

    key: str
    stamp: str
    digest: str
    owner: Sequence[str] = ()


class Draft(NamedTuple):
    """A finished file that is not yet in its place."""

    path: Path
    receipt: Receipt

    @classmethod
    def of(cls, path: Path, key: str = "") -> "Draft":
        return cls(path, Receipt(key, stamp(path), file_digest(path)))


def draft_path(root: Path) -> Path:
    """A new file for a worker to write, on behalf of the output folder at `root`."""
    return root / _STATE / "drafts" / uuid.uuid4().hex


class OutputFolder:
    """Files are named by their path below `root`, with forward slashes.

    A file is entered in the journal before it is moved into place, and the entry before it is
    kept, so wherever a run is killed, what is there is known to be ours.
    """

    def __init__(self, root: Path, *, overwrite: bool = False) -> None:
        self.root = root.absolute()
        self.probe_cache = self.root / _STATE / "inputs.json"
        self._overwrite = overwrite
        self._receipts = self._read_journal()

    def written_within(self, source: Path) -> set[Path]:
        """Earlier outputs that a search of `source` would find, because this folder is in it."""
        if source.resolve() not in self.root.resolve().parents:
            return set()
        return {(self.root / name).resolve() for name in self._receipts}

    def check(self, names: Iterable[str], inputs: Iterable[Path]) -> None:
        """Refuse, before any work, to replace an input or anything else that is not ours."""
        present = [name for name in names if os.path.lexists(self.root / name)]
        protected = _identities(inputs) if present else set()
        for name in present:
            if _identities([self.root / name]) & protected:
                raise DsenseError(
                    f"{self.root / name}: this is an input, and inputs are never overwritten. "
                    f"Choose another output folder."
                )
        self._refuse_foreign(present)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with sole_writer(self.root, f"{_STATE}/lock"):
            self._receipts = self._read_journal()
            entries = ((name, each) for name, held in self._receipts.items() for each in held)
            write_text(self.root / _JOURNAL, "".join(_line(*entry) for entry in entries))
            drafts = draft_path(self.root).parent
            shutil.rmtree(drafts, ignore_errors=True)
            drafts.mkdir(exist_ok=True)
            yield

    def ignores_case(self) -> bool:
        """Whether the file system does; ask while `writing`."""
        return (self.root / _STATE.upper()).exists()

    def is_current(self, name: str, key: str) -> bool:
        receipt = self._receipt(name)
        return receipt is not None and receipt.key == key

    def check_owner(self, name: str, manifest: str, audio_digest: str) -> None:
        """Refuse to put other audio where another manifest's copy says that its own is."""
        receipt = None if self._overwrite else self._receipt(name)
        theirs, their_audio = receipt.owner if receipt and receipt.owner else (manifest, "")
        if theirs != manifest and their_audio != audio_digest:
            raise DsenseError(
                f"{self.root / name}: this is another recording's output, from {theirs}. Choose "
                f"another output folder, or pass --overwrite."
            )

    def publish(self, name: str, draft: Draft, owner: Sequence[str] = ()) -> None:
        receipt = draft.receipt._replace(owner=owner)
        path = self.root / name
        if os.path.lexists(path):  # it may have appeared since `check`
            self._refuse_foreign([name])
        path.parent.mkdir(parents=True, exist_ok=True)
        with (self.root / _JOURNAL).open("a", encoding="utf-8") as journal:
            journal.write(_line(name, receipt))
        self._receipts[name].append(receipt)
        draft.path.replace(path)

    def write_text(self, name: str, text: str) -> None:
        write_text(path := draft_path(self.root), text)
        self.publish(name, Draft.of(path))

    def write_bytes(self, name: str, content: bytes) -> None:
        (path := draft_path(self.root)).write_bytes(content)
        self.publish(name, Draft.of(path))

    def remove_all_but(self, names: Iterable[str], inputs: Iterable[Path], among: str) -> None:
        """Delete earlier outputs that match the pattern `among`, unless changed or now inputs."""
        others = fnmatch.filter(self._receipts.keys() - set(names), among)
        unwanted = [name for name in others if self._receipt(name)]
        protected = _identities(inputs) if unwanted else set()
        for path in (self.root / name for name in unwanted):
            if (
                self.root.resolve() in path.resolve().parents
                and not _identities([path]) & protected
            ):
                path.unlink()

    def _refuse_foreign(self, names: list[str]) -> None:
        foreign = [] if self._overwrite else [name for name in names if not self._receipt(name)]
        if foreign:
            others = f" (and {len(foreign) - 1} more)" if len(foreign) > 1 else ""
            raise DsenseError(
                f"{self.root / foreign[0]}{others}: dsense did not write this file, or it has been "
                f"changed since. Choose another output folder, or pass --overwrite."
            )

    def _receipt(self, name: str) -> Receipt | None:
        """The entry that describes the file as it is now."""
        path, receipts = self.root / name, self._receipts.get(name, [])[::-1]
        if not receipts or not path.is_file():
            return None
        if receipts[0].stamp == stamp(path):
            return receipts[0]
        content = file_digest(path)  # a copied folder has new modification times
        return next((receipt for receipt in receipts if receipt.digest == content), None)

    def _read_journal(self) -> dict[str, list[Receipt]]:
        journal, receipts = self.root / _JOURNAL, defaultdict[str, list[Receipt]](list)
        for line in journal.read_bytes().splitlines() if journal.exists() else []:
            with suppress(TypeError, ValueError):  # a crash can cut the last line
                name, *fields = json.loads(line)
                receipts[name] = [*receipts[name][-1:], Receipt(*fields)]
        return receipts


def _line(name: str, receipt: Receipt) -> str:
    return json.dumps([name, *receipt]) + "\n"


def _identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """The same for every name of a file, links included."""
    found = set()
    for path in paths:
        with suppress(OSError, ValueError):
            status = path.stat()
            found.add((status.st_dev, status.st_ino))
    return found
