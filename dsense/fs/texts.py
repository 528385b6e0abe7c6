"""Text files as people save them: in several encodings, with any line ending, perhaps gzipped."""

import codecs
import gzip
import io
import itertools
import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from dsense.errors import DsenseError
from dsense.fs.spill import Spill

T = TypeVar("T")

GZIP_START = b"\x1f\x8b"
_MOST_CHAOS = 1.0  # Russian or Japanese scores higher when it is read as Windows-1252
_BLOCK_SIZE = 1 << 20
_FIX = "save it as UTF-8. In a spreadsheet, choose 'CSV UTF-8'."


def read_text(path: Path, notes: list[str] | None = None) -> str:
    """Read a text file, which may be gzipped. Every line ending becomes a newline.

    Windows-1252 can only be guessed, so `notes` gets a line that says so.
    """
    return _decoded(path, notes, lambda file: file.read())


class Lines:
    """As `read_text`, for a file of any size. Its lines can be gone through many times.

    `start` is the text of the first ones.
    """

    def __init__(self, path: Path, notes: list[str] | None = None) -> None:
        self._blocks = _decoded(path, notes, _spilled)
        self.start = next(self._texts(), "")

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(map(io.StringIO, self._texts()))

    def text(self) -> str:
        return "".join(self._texts())

    def _texts(self) -> Iterator[str]:
        return (text for _, [text] in self._blocks.groups())


def read_lines(path: Path) -> Iterator[bytes]:
    """The lines that are not blank, of a large file that may be gzipped."""
    with _opened(path) as file:
        yield from filter(bytes.strip, file)


def file_content(name: str, text: str, errors: str = "surrogateescape") -> bytes:
    """The bytes of a UTF-8 file. They are gzipped if its `name` ends in .gz."""
    content = text.encode(errors=errors)
    return gzip.compress(content, mtime=0) if name.lower().endswith(".gz") else content


def text_in(name: str, content: bytes) -> str:
    """The opposite of `file_content`."""
    plain = gzip.decompress(content) if name.lower().endswith(".gz") else content
    return plain.decode(errors="surrogateescape")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        is_gzipped = file.read(len(GZIP_START)) == GZIP_START
        file.seek(0)
        yield gzip.GzipFile(fileobj=file) if is_gzipped else file


def _decoded(path: Path, notes: list[str] | None, read: Callable[[IO[str]], T]) -> T:
    def read_as(encoding: str) -> T:
        with _opened(path) as file:
            return read(io.TextIOWrapper(file, encoding))

    try:
        try:
            return read_as("utf-8-sig")
        except UnicodeDecodeError as error:
            with _opened(path) as file:
                start = file.read(_BLOCK_SIZE)
            near = error.object[error.start :][:_BLOCK_SIZE] if len(start) == _BLOCK_SIZE else b""
        with suppress(UnicodeDecodeError):
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                return read_as("utf-16")
            if _is_western(start + near):
                result = read_as("cp1252")
                note = (
                    f"Read {path} as Windows-1252. If its accented letters come out wrong, {_FIX}"
                )
                if notes is not None:
                    notes.append(note)
                return result
    except (OSError, EOFError, zlib.error) as error:
        raise DsenseError(f"{path}: cannot be read ({error}).") from None
    raise DsenseError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. If it is text, {_FIX}")


def _is_western(content: bytes) -> bool:
    """Excel and Notepad save Windows-1252. Among more encodings, the guess is often wrong."""
    from charset_normalizer import from_bytes  # slow to import

    options: dict[str, Any] = {"threshold": math.inf, "preemptive_behaviour": False}
    found = from_bytes(content, cp_isolation=["cp1252"], **options)
    return any(each.chaos < _MOST_CHAOS for each in found)


def _spilled(file: IO[str]) -> Spill:
    blocks = Spill()
    for number, text in enumerate(iter(lambda: file.read(_BLOCK_SIZE) + file.readline(), "")):
        blocks.add([(number.to_bytes(4), text)])
    return blocks
