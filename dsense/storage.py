"""Writing files whole, locking folders, and naming content."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dsense.errors import DsenseError


def digest(*parts: object) -> str:
    """A short name for any JSON-like values. Stores keep these, so it must never change."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def stamp(path: Path) -> str:
    """Size and modification time: while they hold, a file is taken to be unchanged."""
    status = path.stat()
    return f"{status.st_size}@{status.st_mtime_ns}"


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a hidden file to write, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".dsense-{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with written_whole(path) as partial:
        # A file's name need not be valid Unicode.
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def sole_writer(folder: Path, lock_name: str) -> Iterator[None]:
    """Create `folder` and keep other runs out of it. The lock dies with the process."""
    lock = FileLock(folder / lock_name, blocking=False)
    try:
        (folder / lock_name).parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise DsenseError(
            f"{folder}: another dsense run is writing here. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise DsenseError(
            f"{folder}: cannot write here ({error.strerror}). Choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()
