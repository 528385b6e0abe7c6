"""An output folder that remembers what dsense wrote there, so that runs resume and the user's
own files are safe."""

import fnmatch
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from dsense.errors import DsenseError, is_fatal
from dsense.journal import Journal, Receipt
from dsense.locks import require_held, sole_writer
from dsense.places import (
    is_remote,
    is_within,
    make_folder,
    move,
    remove,
    remove_tree,
    stamp,
    stamps,
)
from dsense.storage import encoded, file_digest, written_whole

T = TypeVar("T")

_STATE = ".dsense"
_LOCK = f"{_STATE}/lock"
_REQUESTS_AT_ONCE = 16


class Draft(NamedTuple):
    """A finished file that is not yet in its place."""

    path: Path
    receipt: Receipt

    def under(self, key: str, owner: Sequence[str] = ()) -> "Draft":
        return Draft(self.path, self.receipt._replace(key=key, owner=owner))


def draft_path(root: Path) -> Path:
    """A new file for a worker to write, on behalf of the output folder at `root`."""
    return root / _STATE / "drafts" / uuid.uuid4().hex


def drafted(root: Path, write: Callable[[Path], T]) -> tuple[Draft, T]:
    """`write` is given a local file."""
    with written_whole(path := draft_path(root)) as partial:
        result, content = write(partial), file_digest(partial)
    return Draft(path, Receipt("", stamp(path), content)), result


class OutputFolder:
    """Files are named by their path below `root`, with forward slashes.

    A file is entered in the journal before it is moved into place, and the entry before it is
    kept, so wherever a run is killed, what is there is known to be ours.
    """

    def __init__(self, root: Path, *, overwrite: bool = False) -> None:
        self.root = root.absolute()
        self.probe_cache = self.root / _STATE / "inputs.json"
        self.kept_scores = self.root / _STATE / "scores.jsonl"
        self.lock = self.root / _LOCK
        self.overwrite = overwrite
        self._journal = Journal(self.root / _STATE / "outputs.jsonl", Receipt)

    def written_within(self, source: Path) -> set[Path]:
        """Earlier outputs that a search of `source` would find, because this folder is in it."""
        if not is_within(self.root, source):
            return set()
        return {(self.root / name).resolve() for name in self._journal.entries}

    def check(self, names: Iterable[str], inputs: Iterable[Path]) -> None:
        """Refuse, before any work, to replace an input or anything else that is not ours."""
        present = self._present(names)
        protected = set(map(_identity, inputs)) - {None} if present else set()
        for path, _ in present.values():
            if _identity(path) in protected:
                raise DsenseError(
                    f"{path}: this is an input, and inputs are never overwritten. "
                    f"Choose another output folder."
                )
        foreign = self._foreign(present)
        if foreign:
            raise self._refusal(foreign)

    def held(self) -> AbstractContextManager[None]:
        """Keeps other runs out."""
        return sole_writer(self.root, _LOCK)

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self.held():
            self._journal.tidy()
            remove_tree(drafts := draft_path(self.root).parent)
            make_folder(drafts)
            try:
                yield
            finally:
                require_held()
                remove_tree(drafts)

    def ignores_case(self) -> bool:
        """Whether the file system does; ask while `writing`."""
        return (self.root / _STATE.upper()).exists()

    def receipts(self, names: Iterable[str]) -> dict[str, Receipt]:
        """For each file that is as we wrote it, the entry that describes it."""
        found = self._present(name for name in names if name in self._journal.entries)
        return {name: x for name, each in found.items() if (x := self._receipt(name, *each))}

    def owned_by(self, source: str) -> set[str]:
        """The files that are as we wrote them, and came from `source`."""
        return {k for k, x in self.receipts(self._journal.entries).items() if source in x.owner[:1]}

    def publish(self, drafts: Mapping[str, Draft]) -> dict[str, Exception]:
        """Returns why each one that is not now in its place is not."""

        def is_free(name: str) -> None:  # something may have appeared since `check`
            with suppress(FileNotFoundError, NotADirectoryError):
                if self._foreign({name: (self.root / name, stamp(self.root / name))}):
                    raise self._refusal([name])

        require_held()
        errors = self._for_each(is_free, list(drafts))
        free = [name for name in drafts if name not in errors]
        self._journal.add([(name, drafts[name].receipt) for name in free])
        return errors | self._for_each(lambda name: move(drafts[name].path, self.root / name), free)

    def write_text(self, name: str, text: str) -> None:
        self.write_bytes(name, encoded(text))

    def write_bytes(self, name: str, content: bytes, owner: Sequence[str] = ()) -> None:
        draft, _ = drafted(self.root, lambda path: path.write_bytes(content))
        for error in self.publish({name: draft.under("", owner)}).values():
            raise error

    def remove_all_but(self, names: Iterable[str], inputs: Iterable[Path], among: str) -> None:
        """Delete earlier outputs that match the pattern `among`, unless changed or now inputs."""
        unwanted = self.receipts(fnmatch.filter(self._journal.entries.keys() - set(names), among))
        protected = set(map(_identity, inputs)) if unwanted else set()
        for path in (self.root / name for name in unwanted):
            if is_within(path, self.root) and _identity(path) not in protected:
                remove(path)

    def _for_each(self, action: Callable[[str], None], names: list[str]) -> dict[str, Exception]:
        def attempt(name: str) -> Exception | None:
            try:
                action(name)
            except Exception as error:
                if is_fatal(error):
                    raise
                return error
            return None

        if len(names) > 1 and is_remote(self.root):
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
                errors = list(threads.map(attempt, names))
        else:
            errors = list(map(attempt, names))
        return {name: error for name, error in zip(names, errors, strict=True) if error}

    def _present(self, names: Iterable[str]) -> dict[str, tuple[Path, str]]:
        """The path and stamp of each that exists."""
        paths = {self.root / name: name for name in names}
        return {paths[path]: (path, each) for path, each in stamps(paths).items()}

    def _foreign(self, present: Mapping[str, tuple[Path, str]]) -> list[str]:
        return [] if self.overwrite else [x for x in present if not self._receipt(x, *present[x])]

    def _refusal(self, foreign: list[str]) -> DsenseError:
        others = f" (and {len(foreign) - 1} more)" if len(foreign) > 1 else ""
        return DsenseError(
            f"{self.root / foreign[0]}{others}: dsense did not write this file, or it has been "
            f"changed since. Choose another output folder, or pass --overwrite."
        )

    def _receipt(self, name: str, path: Path, its_stamp: str) -> Receipt | None:
        receipts = self._journal.entries.get(name, [])
        if receipts and receipts[0].stamp == its_stamp:
            return receipts[0]
        if not receipts or not path.is_file():
            return None
        content = file_digest(path)  # a copied folder has new modification times
        return next((receipt for receipt in receipts if receipt.digest == content), None)


def _identity(path: Path) -> object:
    """The same for every name of a file, links included."""
    if is_remote(path):
        return str(path)
    try:
        status = os.stat(path)  # noqa: PTH116 (several times faster)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
