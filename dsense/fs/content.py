"""Writing files whole, reading them, and naming content."""

import errno
import hashlib
import io
import json
import os
import tempfile
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dsense.fs.paths import file_system, is_remote, make_folder, size_in, stamp

UNREADABLE = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile)
"""What reading an archive of arrays or its JSON raises, if it is not what it should be."""

MODEL_DESCRIPTION = "model.json"

_BYTES_AT_ONCE = 8 << 20
_ENCODER = json.JSONEncoder(sort_keys=True)


def digest(*parts: object) -> str:
    """A short name for any JSON-like values. Stores keep these, so it must never change."""
    return hashlib.sha256(_ENCODER.encode(parts).encode()).hexdigest()[:16]


def versions(**by_part: int) -> list[dict[str, int]]:
    """Makers' versions, to unpack into a key. Version 1 adds nothing, so released keys hold."""
    return [{part: version} for part, version in by_part.items() if version != 1]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a local file to write, which becomes `path` only if the block succeeds."""
    if is_remote(path):
        with tempfile.TemporaryDirectory(prefix="dsense-") as scratch:
            yield (partial := Path(scratch, "partial"))
            system, name = file_system(path)
            system.put_file(str(partial), name)
        return
    make_folder(path.parent)
    partial = path.with_name(f".dsense-{uuid.uuid4().hex}.partial")
    try:
        yield partial
        sync(partial)  # or a power cut could leave the name without its data
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync
            raise
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    with written_whole(path) as partial:
        partial.write_bytes(content)


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # a file's name need not be valid Unicode


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encoded(text))


def read_cache(path: Path) -> dict[str, Any]:
    """A JSON object that we can do without: empty if it is lost or damaged."""
    with suppress(OSError, ValueError):
        if isinstance(found := json.loads(path.read_text(encoding="utf-8")), dict):
            return found
    return {}


def read_arrays(path: Path) -> dict[str, NDArray]:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        return dict(archive)


class _Guarded:
    """A file for a C library, whose callbacks would turn an error into a silent end of file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: Exception | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ("read", "readinto", "write", "seek", "tell"):
            raise AttributeError(name)

        def call(*args: object) -> Any:
            try:
                return getattr(self._file, name)(*args)
            except Exception as error:
                self.error = self.error or error
                return b"" if name == "read" else 0

        return call


@contextmanager
def guarded(file: IO[bytes]) -> Iterator[Any]:
    """Closes `file`, and raises the first error that it met in place of what came of that."""
    guard = _Guarded(file)
    with file:
        try:
            yield guard
        finally:
            if guard.error:
                raise guard.error


def open_remote(path: Path) -> IO[bytes]:
    """A small file takes one request."""
    system, name = file_system(path)
    if size_in(stamp(path)) <= _BYTES_AT_ONCE:
        return io.BytesIO(system.cat_file(name))
    return system.open(name, "rb", block_size=_BYTES_AT_ONCE)
