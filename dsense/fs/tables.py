"""CSV as spreadsheets read and write it."""

import csv
import io
import itertools
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dsense.errors import DsenseError, Failure
from dsense.fs.texts import file_content, text_in

Row = tuple[int, list[str] | str]
"""The number of its first line, and its cells as they were written or else why it has none."""

_LONGEST_CELL = 1 << 24  # ample for a transcript; a quotation mark that is never closed stops here
_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}\b")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]{1,2})?|-?inf")
NO_NUMBER = {"", "nan", "na", "n/a", "#n/a", "null", "none"}
"""In lower case, the cells that stand for a missing number."""


class NoHeaderError(DsenseError):
    """A file has no header row with the required columns."""


def number_in(text: str, *, loosely: bool = False) -> float:
    """The number in a table cell, or NaN if it holds none. Digits alone give an int.

    By default, a cell is a number only if nothing is lost by that, so 007 is a name. `loosely`
    accepts the other ways in which people and spreadsheets write numbers.

    >>> number_in("-7"), number_in("007"), number_in("007", loosely=True)
    (-7, nan, 7.0)
    """
    if _NUMBER.fullmatch(text):
        return int(text) if text.lstrip("-").isdigit() else float(text)
    if loosely and "_" not in text:  # Python would read 1_12 as 112
        with suppress(ValueError):
            return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return math.nan


def csv_text(first: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Write `rows` as CSV, with the columns in `first` before any others.

    Text that a spreadsheet would run as a formula gets a leading quote.
    """
    rows = list(rows)
    columns = list(dict.fromkeys(itertools.chain(first, *rows)))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(map(_quoted, columns))
    table.writerows([_quoted(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def joined_tables(
    name: str, contents: Callable[[], Iterable[bytes]], dialect: Mapping[str, Any] | None = None
) -> Iterator[bytes]:
    """The content of one file `name` that has the rows, and all the columns, of several tables."""
    dialect = {**(dialect or {}), "skipinitialspace": False}
    _allow_long_cells()

    def opened(content: bytes) -> tuple[list[tuple[str, int]], io.StringIO]:
        header = next(csv.reader(text := io.StringIO(text_in(name, content), ""), **dialect))
        return [(cell, header[:n].count(cell)) for n, cell in enumerate(header)], text

    columns = list(dict.fromkeys(x for content in contents() for x in opened(content)[0]))
    for number, (own, rows) in enumerate(map(opened, contents())):
        table = csv.writer(text := io.StringIO(), **dialect)
        table.writerows([] if number else [[cell for cell, _ in columns]])
        if own == columns:
            text.write(rows.read())
        else:
            named = (dict(zip(own, row, strict=True)) for row in csv.reader(rows, **dialect))
            table.writerows(map(row.get, columns) for row in named)
        yield file_content(name, text.getvalue())


class Header(NamedTuple):
    """The header row. `n_titles` lines come before it. `names` has each cell's `column_name`."""

    n_titles: int
    separator: str
    raw: list[str]
    names: list[str]


def find_header(text: str, kinds: Sequence[Sequence[str]]) -> Header | None:
    """Find the first line that has all the columns of one of the `kinds`, with any separator."""
    for number, line in enumerate(text.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            raw = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
            names = list(map(column_name, raw))
            if any(set(required) <= set(names) for required in kinds):
                return Header(number, separator, raw, names)
    return None


class TableFile:
    """The `lines` of a CSV or TSV file of any size. `kinds` is as for `find_header`."""

    def __init__(self, path: Path, lines: Iterable[str], kinds: Sequence[Sequence[str]]) -> None:
        start = "".join(itertools.islice(lines, _TITLE_LINES))
        if not (header := find_header(start, kinds)):
            first = start.partition("\n")[0].strip()[:80]
            found = f"it starts with {first!r}" if start else "it is empty"
            raise NoHeaderError(
                f"{path}: no header row with the columns {' and '.join(kinds[0])}; {found}. "
                f"Give a CSV file with these columns, another manifest, an audio file or a folder."
            )
        self.path, self.header, self._lines, names = path, header, lines, header.names
        _allow_long_cells()
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise DsenseError(f"{path}: two columns are named {min(repeated)!r}. Rename one.")
        self.dialect: dict[str, Any] = {"delimiter": header.separator, "lineterminator": "\n"}
        is_plain = header.separator == "\t" and not self._has_quoting()
        plain = {"quoting": csv.QUOTE_NONE, "quotechar": None}
        self.dialect |= plain if is_plain else {"skipinitialspace": True}

    def rows(self) -> Iterator[Row]:
        """After a bad row, reading goes on at the very next line."""
        separator, n_columns = self.header.separator, len(self.header.names)
        lines, again, taken = self._from(self.header.n_titles + 1), deque[str](), list[str]()

        def feed() -> Iterator[str]:
            while line := again.popleft() if again else next(lines, ""):
                taken.append(line)
                yield line

        number = self.header.n_titles + 2
        while True:
            try:
                for raw in csv.reader(feed(), **self.dialect):
                    if len(taken) > 1 and any(
                        _swallows_a_row(x, separator, n_columns) for x in raw
                    ):
                        raise csv.Error("a quotation mark is never closed")
                    if len(raw) > n_columns and any(map(str.strip, raw[n_columns:])):
                        raise csv.Error(f"{len(raw)} cells under {n_columns} columns")
                    yield number, raw
                    number += len(taken)
                    taken.clear()
                return
            except csv.Error as error:
                yield number, str(error)
                number += 1
                again.extendleft(reversed(taken[1:]))
                taken.clear()

    def rows_by(self, column: str) -> Iterator[tuple[str, int, list[str] | str]]:
        """The `rows`, each after its tidied cell of one column."""
        at = self.header.names.index(column)
        for number, raw in self.rows():
            is_there = isinstance(raw, list) and at < len(raw)
            yield _unquoted(raw[at].strip()) if is_there else "", number, raw

    @property
    def layout(self) -> object:
        """JSON values for all that decides how a row is read."""
        return self.header.raw, self.dialect, self.with_commas

    def cells(self) -> Iterator[dict[str, str]]:
        """Those of each good row, as in `Table.rows`."""
        return filter(None, (self._tidied(x) for _, x in self.rows() if isinstance(x, list)))

    def table(self, rows: Iterable[Row]) -> "Table":
        table = Table(self, {}, {}, [])
        for number, raw in rows:
            position = f"line {number}"
            if isinstance(raw, str):
                cause = (
                    f"{self.path}, {position}: {raw}. If a cell holds {self.header.separator!r} "
                    f"or a quotation mark, put the cell in quotation marks, and write each mark "
                    f"in it twice."
                )
                table.damaged.append(Failure(position, cause))
            elif cells := self._tidied(raw):
                table.rows[position] = cells
                table.raw_rows[position] = raw[: len(self.header.names)]
        return table

    @cached_property
    def with_commas(self) -> list[str]:
        """The columns of numbers, if a spreadsheet saved them with decimal commas. It then puts
        semicolons between cells. Beside a number with a point, a comma may group thousands."""
        numeric, with_points = list(filter(None, self.header.names)), set[str]()
        if self.header.separator != ";":
            return []
        for row in self.cells():
            with_points.update(name for name in numeric if "." in row[name])
            if not (numeric := [name for name in numeric if _may_be_number(row[name])]):
                break
        return numeric if with_points.isdisjoint(numeric) else []

    def _from(self, n_skipped: int) -> Iterator[str]:
        return itertools.islice(self._lines, n_skipped, None)

    def _tidied(self, raw: list[str]) -> dict[str, str]:
        """Empty for a blank row, and for one that repeats the header."""
        names, cells = self.header.names, [_unquoted(cell.strip()) for cell in raw]
        if not any(cells) or (
            column_name(raw[0]) == names[0] and [*map(column_name, raw)] == names
        ):
            return {}
        return {x: cell for x, cell in itertools.zip_longest(names, cells, fillvalue="") if x}

    def _has_quoting(self) -> bool:
        """Spreadsheets quote the cells of a TSV file. Scripts and Common Voice do not."""
        names, n_titles = self.header.names, self.header.n_titles
        if '"' in next(self._from(n_titles)):
            return True
        if not any(line[0] == '"' or '\t"' in line for line in self._from(n_titles)):
            return False
        try:
            rows = csv.reader(self._from(n_titles), delimiter="\t", strict=True)
            lengths = {len(row) for row in rows if row}
        except csv.Error:
            return False
        if not {"path", "sentence"} <= set(names):
            return True
        # A sentence may really be in quotation marks. It was quoted if only that makes rows whole.
        plain = {line.count("\t") + 1 for line in self._from(n_titles) if line.strip()}
        return lengths == {len(names)} != plain


@dataclass(frozen=True)
class Table:
    """Some rows of a `file`. `rows` has the tidied cells by position, such as "line 3", and column.

    `damaged` has the lines that cannot be split into the header's columns.
    """

    file: TableFile
    rows: dict[str, dict[str, str]]
    raw_rows: dict[str, list[str]]  # as they were written
    damaged: list[Failure]

    @classmethod
    def parse(cls, path: Path, text: str, kinds: Sequence[Sequence[str]]) -> "Table":
        """All the rows in the `text` of the file at `path`. `kinds` is as for `find_header`."""
        file = TableFile(path, io.StringIO(text).readlines(), kinds)
        return file.table(file.rows())

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def header(self) -> Header:
        return self.file.header

    def with_points(self, row: Mapping[str, str]) -> dict[str, str]:
        """A row's cells, with a point for each decimal comma."""
        return {**row, **{name: row[name].replace(",", ".") for name in self.file.with_commas}}

    def rewritten(self, changes: Mapping[str, Mapping[str, str]]) -> bytes:
        """The file's new content. It has the rows in `changes`, which gives their new cells."""
        names = self.header.names
        changed = dict.fromkeys(name for new in changes.values() for name in new)
        added = [name for name in changed if name not in names]
        table = csv.writer(text := io.StringIO(), **self.file.dialect)
        table.writerow(self.header.raw + added)
        for position, new in changes.items():
            cells = itertools.zip_longest(names + added, self.raw_rows[position], fillvalue="")
            table.writerow(new.get(name, cell) for name, cell in cells)
        return file_content(self.path.name, text.getvalue())


def column_name(cell: str) -> str:
    """A header cell in lower case, with _ for spaces."""
    return "_".join(_unquoted(cell.strip()).lower().split())


def _allow_long_cells() -> None:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))


def _may_be_number(cell: str) -> bool:
    return cell.lower() in NO_NUMBER or bool(_NUMBER.fullmatch(cell.replace(",", ".")))


def _swallows_a_row(cell: str, separator: str, n_columns: int) -> bool:
    later_lines = cell.split("\n")[1:]
    return any(
        line.count(separator) >= n_columns - 1 and _FILE_NAME.search(line) for line in later_lines
    )


def _quoted(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value)
    return f"'{value}" if is_formula and not math.isfinite(number_in(str(value))) else value


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
