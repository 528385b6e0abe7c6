"""Collections with an item for each recording, which spill to the disk once they are large.

Each is a temporary database of SQLite's, whose file has no name and so ends with the process.
"""

import itertools
import json
import sqlite3
import threading
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import Any, TypeVar

from dsense.errors import DsenseError

T = TypeVar("T")

_KIB_IN_MEMORY, _ROWS_AT_ONCE = 16_000, 2_000


def chunks(items: Iterable[T], size: int = _ROWS_AT_ONCE) -> Iterator[list[T]]:
    """Consecutive lists of at most `size` items."""
    rest = iter(items)
    while chunk := list(itertools.islice(rest, size)):
        yield chunk


def key_of(text: str) -> bytes:
    """Bytes that sort as the text does. A file's name need not be valid Unicode."""
    return text.encode("utf-8", "surrogatepass")


def text_of(key: bytes) -> str:
    return key.decode("utf-8", "surrogatepass")


class Spill:
    """Values by key. A key may have several, which stay in the order of their adding.

    The keys are sorted at the first question, so adding is quickest before it.
    """

    def __init__(self) -> None:
        self._database, self._lock = sqlite3.connect("", check_same_thread=False), threading.Lock()
        weakref.finalize(self, self._database.close)
        self._database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{_KIB_IN_MEMORY};"
            "CREATE TABLE rows (key, value)"
        )
        self._is_sorted = False

    def add(self, pairs: Iterable[tuple[bytes, bytes | str | int | None]]) -> None:
        for chunk in chunks(pairs):
            with self._lock, _explaining():
                self._database.executemany("INSERT INTO rows VALUES (?, ?)", chunk)

    def values(self, key: bytes) -> list[Any]:
        self._sort()
        with self._lock:
            query = "SELECT value FROM rows WHERE key = ? ORDER BY rowid"
            return [value for (value,) in self._database.execute(query, (key,))]

    def distinct(self) -> Iterator[bytes]:
        """The keys, in order."""
        return map(itemgetter(0), self._rows("SELECT DISTINCT key FROM rows ORDER BY key"))

    def groups(self) -> Iterator[tuple[bytes, list[Any]]]:
        """Each key with its values, in order."""
        rows = self._rows("SELECT key, value FROM rows ORDER BY key, rowid")
        for key, group in itertools.groupby(rows, itemgetter(0)):
            yield key, [value for _, value in group]

    def repeated(self) -> Iterator[bytes]:
        """The keys that have several values, in order."""
        query = "SELECT key FROM rows GROUP BY key HAVING count(*) > 1 ORDER BY key"
        return map(itemgetter(0), self._rows(query))

    def count(self) -> int:
        """Of the distinct keys."""
        return next(self._rows("SELECT count(*) FROM (SELECT DISTINCT key FROM rows)"))[0]

    def _rows(self, query: str) -> Iterator[Any]:
        self._sort()
        for row in self._database.execute(query):  # noqa: UP028 (`yield from` would close the cursor)
            yield row

    def _sort(self) -> None:
        if not self._is_sorted:
            with self._lock, _explaining():
                self._database.execute("CREATE INDEX IF NOT EXISTS keys ON rows (key)")
            self._is_sorted = True


class DiskSet(Collection[str]):
    """Texts, which it gives back sorted."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._spill = Spill()
        self.update(texts)

    def update(self, texts: Iterable[str]) -> None:
        self._spill.add((key_of(text), None) for text in texts)

    def __contains__(self, text: object) -> bool:
        return isinstance(text, str) and bool(self._spill.values(key_of(text)))

    def __iter__(self) -> Iterator[str]:
        return map(text_of, self._spill.distinct())

    def __len__(self) -> int:
        return self._spill.count()

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None


class DiskDict(Mapping[str, Any]):
    """JSON values by text. It gives the keys back sorted, and a tuple comes back as a list."""

    def __init__(self, pairs: Iterable[tuple[str, Any]] = ()) -> None:
        self._spill = Spill()
        self.update(pairs)

    def update(self, pairs: Iterable[tuple[str, Any]]) -> None:
        self._spill.add((key_of(key), json.dumps(value)) for key, value in pairs)

    def __setitem__(self, key: str, value: Any) -> None:
        self.update([(key, value)])

    def __getitem__(self, key: str) -> Any:
        if not (values := self._spill.values(key_of(key))):
            raise KeyError(key)
        return json.loads(values[-1])

    def __iter__(self) -> Iterator[str]:
        return map(text_of, self._spill.distinct())

    def __len__(self) -> int:
        return self._spill.count()


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DsenseError(
            f"cannot write a temporary file ({error}). Set TMPDIR to a folder with more space, "
            f"and run the same command to resume."
        ) from None
