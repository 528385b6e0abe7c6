"""CSV as spreadsheets read and write it."""

import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dsense.errors import DsenseError

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}\b")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][+-][0-9]{1,2})?|-?inf")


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


def read_text(path: Path) -> str:
    """Read a UTF-8 file, which may be a .gz file. Every line ending becomes a newline."""
    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
        return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise DsenseError(
            f"{path}: not UTF-8 text. Save it as UTF-8. In a spreadsheet, choose 'CSV UTF-8'."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise DsenseError(f"{path}: cannot be read ({error}).") from None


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


@dataclass(frozen=True)
class Table:
    """A CSV or TSV file. `rows` has the tidied cells by position, such as "line 3", and column."""

    path: Path
    header: Header
    rows: dict[str, dict[str, str]]
    raw_rows: list[list[str]]  # as they were written
    dialect: Mapping[str, Any]

    @classmethod
    def parse(cls, path: Path, text: str, kinds: Sequence[Sequence[str]]) -> "Table":
        """Parse the `text` of the file at `path`. `kinds` is as for `find_header`."""
        lines = io.StringIO(text).readlines()
        if not (header := find_header(text, kinds)):
            start = f"it starts with {lines[0].strip()[:80]!r}" if lines else "it is empty"
            raise NoHeaderError(
                f"{path}: no header row with the columns {' and '.join(kinds[0])}; {start}. "
                f"Give a CSV file with these columns, another manifest, an audio file or a folder."
            )
        n_titles, separator, _, names = header
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # for hours of transcript
        if repeated := {name for name in names if name and names.count(name) > 1}:
            raise DsenseError(f"{path}: two columns are named {min(repeated)!r}. Rename one.")
        dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
        if separator == "\t" and not _has_quoting(lines[n_titles:], names):
            dialect = {"delimiter": separator, "quoting": csv.QUOTE_NONE, "quotechar": None}
        reader, line = csv.reader(lines[n_titles + 1 :], **dialect), n_titles + 2
        rows, raw_rows = {}, []
        try:
            for raw in reader:
                cells = [_unquoted(cell.strip()) for cell in raw]
                if any(cells[len(names) :]):
                    raise csv.Error(f"{len(cells)} cells under {len(names)} columns")
                if any(_swallows_a_row(cell, separator, len(names)) for cell in cells):
                    raise csv.Error("a quotation mark is never closed")
                if any(cells) and list(map(column_name, raw)) != names:
                    named = itertools.zip_longest(names, cells, fillvalue="")
                    rows[f"line {line}"] = {name: cell for name, cell in named if name}
                    raw_rows.append(raw[: len(names)])
                line = n_titles + 2 + reader.line_num
        except csv.Error as error:
            raise DsenseError(
                f"{path}, line {line}: {error}. If a cell holds {separator!r} or a quotation mark, "
                f"put the cell in quotation marks, and write each mark inside it twice."
            ) from None
        return cls(path, header, rows, raw_rows, dialect)

    def rewritten(self, changes: Callable[[Mapping[str, str]], Mapping[str, str] | None]) -> bytes:
        """The file's new content. `changes` gives a row's new cells, or None to drop the row."""
        new_rows = list(map(changes, self.rows.values()))
        names = self.header.names
        changed = dict.fromkeys(name for new in new_rows if new for name in new)
        added = [name for name in changed if name not in names]
        table = csv.writer(text := io.StringIO(), lineterminator="\n", **self.dialect)
        table.writerow(self.header.raw + added)
        for raw, new in zip(self.raw_rows, new_rows, strict=True):
            if new is not None:
                cells = itertools.zip_longest(names + added, raw, fillvalue="")
                table.writerow(new.get(name, cell) for name, cell in cells)
        return text.getvalue().encode(errors="surrogateescape")


def _has_quoting(lines: list[str], names: list[str]) -> bool:
    """Spreadsheets quote the cells of a TSV file. Scripts and Common Voice do not."""
    if '"' in lines[0]:
        return True
    if {"path", "sentence"} <= set(names) or not any(re.search(r'(^|\t)"', line) for line in lines):
        return False
    try:
        return bool(list(csv.reader(lines, delimiter="\t", strict=True)))
    except csv.Error:
        return False


def column_name(cell: str) -> str:
    """A header cell in lower case, with _ for spaces."""
    return "_".join(_unquoted(cell.strip()).lower().split())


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
