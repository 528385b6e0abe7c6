"""Opening the bytes of an audio file: on a disk, on an object store, or inside a shard."""

from contextlib import AbstractContextManager
from io import FileIO
from pathlib import Path
from typing import IO

from dsense.errors import AudioError
from dsense.fs.content import guarded, open_remote
from dsense.fs.packed import PackedFile
from dsense.fs.paths import size_in, stamp

Source = Path | PackedFile


def stamp_of(source: Source) -> str:
    """A packed file checks its own stamp when it is opened."""
    return source.stamp if isinstance(source, PackedFile) else stamp(source)


def require_content(source: Source) -> str:
    """Refuse a missing or empty file, and return the stamp of any other."""
    if not (isinstance(source, PackedFile) or source.is_file()):
        raise AudioError(f"{source}: no such file. Correct the path.")
    if not size_in(found := stamp_of(source)):
        raise AudioError(f"{source}: empty (0 bytes). Replace or remove it.")
    return found


def open_stream(source: Source) -> IO[bytes]:
    """For a source that is not a local file."""
    return source.open() if isinstance(source, PackedFile) else open_remote(source)


def open_bytes(source: Source) -> AbstractContextManager[IO[bytes]]:
    return FileIO(source) if isinstance(source, Path) else guarded(open_stream(source))
