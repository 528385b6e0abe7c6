"""Files that are packed inside a larger one. They are read where they lie, and never unpacked."""

import functools
import io
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from dsense.errors import AudioError
from dsense.fs.paths import file_system, is_remote, stamps
from dsense.fs.texts import GZIP_START

_BLOCK_BYTES, _BLOCKS_KEPT = 4 << 20, 4  # of a file on an object store
_SEEK_POINT_BYTES = 1 << 20  # in a gzipped file
_MOST_BYTES_HELD = 16 << 20
_reading = threading.Lock()


@dataclass(frozen=True)
class PackedFile(ABC):
    """A file inside the file at `path`, for as long as that has the `stamp` of `packing_stamp`.

    `name` is its own within the shard. `suffix` is empty if nothing tells its format.
    """

    path: Path
    stamp: str
    name: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.path}#{self.name}"

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()


@dataclass(frozen=True)
class ByteRange(PackedFile):
    """`size` bytes from `start`. In a gzipped file, both count the bytes after decompression."""

    start: int
    size: int

    def open(self) -> IO[bytes]:
        window = Window(self.path, self.stamp, self.start, self.size)
        if self.size <= _MOST_BYTES_HELD:  # decoders make many small reads
            return io.BytesIO(window.read(self.size))
        return io.BufferedReader(window, _SEEK_POINT_BYTES)


class Window(io.RawIOBase):
    """A part of a file, with a position of its own. A gzipped file is seen decompressed.

    All windows on a file share one handle, so reading its parts in order reads it only once.
    """

    def __init__(self, path: Path, stamp: str, start: int = 0, size: int = 2**62) -> None:
        self._file, self._start, self._size = _shared_handle(path, stamp), start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, count: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        with _reading:
            self._file.seek(self._start + self._position)
            content = self._file.read(left if count < 0 else min(count, left))
        self._position += len(content)
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def packing_stamp(path: Path) -> str:
    if not (stamp := stamps([path], with_ctime=True).get(path)):
        raise AudioError(f"{path}: no such file. Correct the path.")
    return stamp


def open_unchanged(path: Path, stamp: str) -> IO[bytes]:
    """Open a large file, which must still have its `packing_stamp`."""
    if packing_stamp(path) != stamp:
        raise AudioError(f"{path}: changed during the run. Run the command again.")
    if not is_remote(path):
        return path.open("rb")
    system, name = file_system(path)
    caching = {"cache_type": "blockcache", "cache_options": {"maxblocks": _BLOCKS_KEPT}}
    return system.open(name, "rb", block_size=_BLOCK_BYTES, **caching)


@functools.lru_cache(maxsize=8)
def _shared_handle(path: Path, stamp: str) -> IO[bytes]:
    file = open_unchanged(path, stamp)
    if file.read(len(GZIP_START)) != GZIP_START:
        return file
    from indexed_gzip import IndexedGzipFile  # Python's gzip starts again for each seek backwards

    file.seek(0)
    return IndexedGzipFile(fileobj=file, spacing=_SEEK_POINT_BYTES, drop_handles=False)
